"""Experiment grids, their statistics, and running them on Dask."""

from wattpace.estimates import Estimate, estimate
from wattpace.studies.sweeps import grid, sweep

__all__ = ["Estimate", "estimate", "grid", "sweep"]
