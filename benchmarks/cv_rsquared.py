"""The summary's CV R-squared beside the winner's own and nested cross-validation's."""

import numpy as np
import pandas as pd

import penrrr
from benchmarks.common import formula, parser, table
from benchmarks.data import CONTINUOUS, Data, labelled, real


def figures(data: Data, groups: np.ndarray | None = None) -> dict[str, float]:
    options = {"groups": groups, "time": False, "n_jobs": 1, "progress": False}
    res = penrrr.fit(formula(data.q), data.frame, **options)
    facts = penrrr.compare(res).loc["fit"].iloc[:, 0]
    nested = res.cross_validate(n_jobs=1, progress=False)
    return {
        "own": 1 - facts["cv_error"] / res.record.outcome.null_error,
        "summary": facts["cv_rsquared"],
        "SE": facts["cv_rsquared_se"],
        "nested": nested.table.loc["model", "rsquared"],
        "claims a gain": float(res.record.outcome.cv_rsquared.beats_null),
    }


def simulated(n: int, effect: float, seed: int) -> Data:
    """Two responses and 50 predictors, of which three have this effect."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 50))
    Y = rng.normal(size=(n, 2)) + effect * X[:, :3].sum(axis=1, keepdims=True)
    return labelled(pd.DataFrame(np.hstack([Y, X])), 2)


def main() -> None:
    cli = parser(__doc__, data=True, sets=CONTINUOUS)
    cli.add_argument("--reps", type=int, default=40)
    args, rows = cli.parse_args(), []
    settings = {
        "noise, 20 rows": (20, 0.0, None),
        "noise, six groups of 6": (36, 0.0, np.arange(36) // 6),
        "weak signal, 60 rows": (60, 0.4, None),
    }
    for name, (n, effect, groups) in settings.items():
        each = [figures(simulated(n, effect, seed), groups) for seed in range(args.reps)]
        rows.append({"data": name} | pd.DataFrame(each).mean().to_dict())
    rows += [{"data": name} | figures(real(args.data, name)) for name in args.sets]
    table("CV R-squared", rows)


if __name__ == "__main__":
    main()
