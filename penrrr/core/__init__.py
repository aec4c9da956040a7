"""The numerical core, which knows arrays and no names.

A `problem` joins the `predictors`, which read X through `matrix`, to one of the `losses`, which may
use `families`. Each loss has one of the `solvers` and one of the `reports`. `fitting` adds one of
the `penalties`, finds a start and runs the solver, and `estimate` describes the result.

The solvers' loops are in `kernels`. The paper's (3.1) and (3.5) are in `kernels/procrustes.py` and
`kernels/lqa.py`.

Matrices are the paper's transposed, so that the long axis is the contiguous one: for k columns, r
components, q responses and n rows, B is r × k, A is r × q, and residuals are q × n. Many functions
take L fits at once, along a first axis.
"""
