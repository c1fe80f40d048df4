"""How fast the work is going. Jobs import `reported`, so this file imports nothing."""
