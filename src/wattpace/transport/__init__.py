"""HTTP with tokens and limits.

`tokens` and `client` work in the base install. `app` and `serving` need the `service` extra.
"""
