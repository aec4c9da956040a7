"""What a result knows of its model, apart from the rows."""

from dataclasses import dataclass

import numpy as np

from penrrr.core.data import Data, Layout
from penrrr.core.families import Family, Likelihood
from penrrr.formula import Design, Sample


@dataclass(frozen=True)
class Record:
    design: Design
    layout: Layout
    n_dropped: int
    notes: list[str]  # from reading the data
    weighted: bool
    scaled_a: bool = True  # whether `A` is shown in the responses' units; not in version-1 files
    related: bool = False  # whether the rows of Dask data are, which their moments do not show

    @property
    def likelihood(self) -> Likelihood:
        return self.layout.likelihood or Likelihood((Family(),) * len(self.design.responses))

    @property
    def robust(self) -> np.ndarray:
        """The responses that are measurements, but are not fitted by squares."""
        return self.likelihood.each("has_units") & ~self.likelihood.gaussian

    @property
    def error_name(self) -> str:
        """What cross-validation averages."""
        if not self.likelihood.each("has_units").all():
            return "deviance"
        return "capped squared error" if self.robust.any() else "squared error"


def as_data(sample: Sample, layout: Layout) -> Data:
    """The sample without its names."""
    rows = sample.weights, sample.offset, sample.groups, sample.trials, sample.gaps
    return Data(sample.Y, sample.X, sample.U, layout, *rows)
