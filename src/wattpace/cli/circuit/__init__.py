"""The commands that change who is on a circuit."""
