"""The SCOPE thesis's way, under its policies: one tuner chooses one setting for all nodes.

`node` is each machine's end. `remote` is one node as the governor sees it, `nodes` makes all of
them look like one machine, and `run` governs that.
"""
