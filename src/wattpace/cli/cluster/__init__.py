"""The commands that run a circuit: its nodes and its head."""
