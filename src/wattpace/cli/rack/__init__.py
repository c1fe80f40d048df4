"""The `rack` commands."""
