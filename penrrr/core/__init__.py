"""The numerical core, which knows arrays and no names.

A `problem` is `predictors` and a `loss` (`squares`, or `cell_loss` with its `families`). `path`
finds a fit's start, `solver` adds one of the `penalties`, and `estimate` reports the result. The
paper's (3.1) and (3.5) are in `kernels/procrustes.py` and `kernels/lqa.py`.
"""
