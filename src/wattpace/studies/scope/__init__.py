"""The evaluation of the SCOPE thesis: its chapters 3 and 6, and its claims."""
