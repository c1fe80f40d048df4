"""One budget for several servers. docs/circuit.md is the user's side.

| Pure | Does |
|---|---|
| `lease` | The protocol, at the node's end and at the head's |
| `demand` | What a node asks for |
| `allocator` | One round of the head's decisions |
| `wall` | What a metered limit leaves its nodes |
| `model` | All of those on modelled servers, for the demo and the benchmark |

`node` serves a `leased` governor, and needs the `service` extra. `head` reaches the nodes of a
`layout` through `link`s and watches its `limits`, and `run` makes a session of it. `uniform` is the
thesis's way, with one setting for all.
"""
