"""The loop that holds a cap, and the cap itself."""
