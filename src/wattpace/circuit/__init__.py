"""Several nodes under one cap.

`node` is each machine's end, and needs the `service` extra. `remote` is one node as the governor
sees it, `nodes` makes all of them look like one machine, and `run` governs that.
"""
