"""The public names for a meter's program, as in `examples/service/meter.py`."""
