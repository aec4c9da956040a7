"""A fitted model, and all that can be asked of it.

`Results` holds a `FitRecord`, and a `FitCache` for the answers that take time. Its methods pass
those to the functions in the other modules here, which know nothing of `Results`.
"""

from penrrr.results.functions import compare, load
from penrrr.results.results import Results

__all__ = ["Results", "compare", "load"]
