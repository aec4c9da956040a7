"""The compiled inner loops. Start with `alternation`, which solves least squares.

Its three steps are `procrustes`, the paper's (3.1), then `sweep`, then `lqa`, the paper's (3.5).
They minimize a `quadratic` plus a `group_penalty`, whose formulas are in `thresholds`.

`reweighting` solves every other loss. Its steps are in `cells`, `newton` and `curvature`. Both
solvers take a `run` of problems, and extrapolate with `anderson`.

`filling` runs `alternation` on responses with gaps, whose products are in `gaps`.

`genotypes` multiplies with a packed X, in `lanes`.

`linalg`, `tiles`, `cholesky`, `lapack` and `elementary` are arithmetic.
`jit`, `callbacks` and `cache` deal with numba.

Every matrix is the paper's transposed, so that its long axis is the contiguous one. With n rows,
q responses, k columns in the working set and rank r, X is k × n, B is r × k and A is r × q.
"""
