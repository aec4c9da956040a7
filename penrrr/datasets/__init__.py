"""Data to try penrrr on: a simulator, and the yeast cell-cycle data."""

from penrrr.datasets.simulation import Truth, simulate
from penrrr.datasets.yeast import fetch_yeast

__all__ = ["Truth", "fetch_yeast", "simulate"]
