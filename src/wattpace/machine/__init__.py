"""Topology, sensors, knobs, progress and restoring. Nothing else touches hardware.

This file imports nothing, which keeps the guard process small.
"""
