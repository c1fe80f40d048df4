"""The tenant's side of a live rack.

`agent` follows the coordinator, reads one of the `signals`, asks the `decider`, and throws one of
the `switches`. It sends the coordinator its token and its server's name, and nothing else.
"""
