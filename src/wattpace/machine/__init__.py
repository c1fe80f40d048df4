"""Topology, sensors, knobs and the restore journal. Nothing else touches hardware."""
