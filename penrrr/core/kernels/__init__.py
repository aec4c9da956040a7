"""The compiled inner loops.

They are written as plain loops because numba compiles array expressions several times more slowly.
Matrices are stored transposed, a component or response to a row, so that the long axis of the
predictors is the contiguous one.
"""
