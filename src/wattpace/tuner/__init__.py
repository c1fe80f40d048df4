"""Safe online optimisation over any discrete knobs. No I/O, no hardware."""
