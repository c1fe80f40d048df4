"""`run`, `daemon` and `profile`, and what they record and show."""
