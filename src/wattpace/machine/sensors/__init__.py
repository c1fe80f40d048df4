"""Power sensors. `choice` turns the user's words into one; the other modules are the kinds."""
