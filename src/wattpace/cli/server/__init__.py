"""The commands that govern, inspect or profile one server."""
