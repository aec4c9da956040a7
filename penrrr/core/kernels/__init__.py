"""The compiled inner loops.

They are written as plain loops because numba compiles array expressions several times more slowly.
Matrices are stored transposed, a component or response to a row, so that the long axis of the
predictors is the contiguous one. A counter starts as `np.int64(0)`, and a flag is passed as a
comparison, because a literal would compile the function that receives it a second time. An
`np.uintp` index spares the test for a negative one.
"""
