"""The commands that hold several servers under one cap."""
