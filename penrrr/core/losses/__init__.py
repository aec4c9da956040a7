"""How well coefficients fit the responses: the loss, its gradient, and the held-out error.

`squares` is least squares on complete responses. `cells` is every other loss, as a sum over cells.
"""
