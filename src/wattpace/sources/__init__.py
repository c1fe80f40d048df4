"""Read a number from a file, a command or a URL."""
