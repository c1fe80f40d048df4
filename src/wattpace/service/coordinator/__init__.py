"""The provider's side of a live rack.

`rack` keeps the schedule and runs the mechanism, from `metering`, within the privacy `budget`, on
the `ledger`. `members` are the tenants and tokens. `server` joins them to the network.
"""
