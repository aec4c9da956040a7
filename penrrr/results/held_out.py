"""What the chosen model predicts for rows that it was fitted without."""

import pandas as pd

from penrrr.record import FitRecord
from penrrr.results.fit_cache import FitCache


def response_rsquared(record: FitRecord, cache: FitCache) -> pd.Series:
    """See `Results.cv_rsquared`."""
    raise NotImplementedError
