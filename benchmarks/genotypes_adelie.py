"""adelie's side of `benchmarks.genotypes`, in a process of its own, since it needs numpy 1."""

import sys
import time
from pathlib import Path

import adelie as ad
import numpy as np

from benchmarks import linkage


def main(folder: Path) -> None:
    """One path for each fold's training rows. Writing adelie's own files is off the clock."""
    given = np.load(folder / "problem.npz")
    X, simulation = linkage.in_memory(*given["shape"])
    seconds = 0.0
    for fold in np.unique(given["folds"])[::-1]:  # so that the first fold's path is the one left
        train = given["folds"] != fold
        genotypes = np.asfortranarray(X[train])
        Y = np.ascontiguousarray(simulation.Y[train])
        file = ad.io.snp_unphased(str(folder / f"{fold}.snpdat"))
        file.write(genotypes, n_threads=1)
        sds = np.array([column.std() for column in genotypes.T])

        start = time.perf_counter()
        state = ad.grpnet(
            ad.matrix.snp_unphased(file),
            ad.glm.multigaussian(Y),
            penalty=sds,  # which is the lasso on standardized columns
            lmda_path=given["lams"] / Y.shape[1],  # it divides the loss by q
            early_exit=False,
            progress_bar=False,
        )
        seconds += time.perf_counter() - start
    coef = state.betas[-1].toarray().reshape(X.shape[1], -1)
    np.savez(folder / "adelie.npz", seconds=seconds, coef=coef)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
