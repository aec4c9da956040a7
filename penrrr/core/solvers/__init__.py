"""How each loss is minimized, together with a penalty, on a working set.

`squares` runs the paper's alternation. `reweighted` solves every other loss, as a series of
weighted least-squares problems. Both hand their loops to `kernels`.
"""
