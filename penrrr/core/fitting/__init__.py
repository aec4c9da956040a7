"""From a problem and a candidate to its fits. The folds, the returned fit and `at()` all use this.

1. `responses.prepare` settles which responses the solver sees, and in what metric.
2. `path` follows the lasso down from λ_max, which gives each fit its start.
3. `stages.solve` applies the candidate's penalty from there, and perhaps a second one.

A fit whose last stage is a ridge has no path: `ridges` solves it on principal axes. Its terms are
all of them, or those that a penalty kept, or the first of `forward` selection.
"""
