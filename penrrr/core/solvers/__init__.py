"""How each loss is minimized, together with a penalty, on a working set.

`squares` runs the paper's alternation, and `gapped` runs it on responses whose gaps it fills.
`reweighted` solves every other loss, as a series of weighted least-squares problems. They hand
their loops to `kernels`.
"""
