"""The model: checked, labelled data, and the call that fits it."""

from penrrr.model.model import PenalizedRRR

__all__ = ["PenalizedRRR"]
