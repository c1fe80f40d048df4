"""Every write goes through `journal`. `undo` reverts it, and `guard` does so after a kill."""
