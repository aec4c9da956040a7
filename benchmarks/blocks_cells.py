"""The data sets of blocks.py. Only variants in the first half of X have effects."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from benchmarks import linkage

ROWS = 1000
VARIANTS = 2000
TRAITS = 4
CAUSAL = 5  # variants, each of which explains this share of a trait
CAUSAL_SHARE = 0.03
POLYGENIC_SHARE = 0.3  # that all the variants of the first half explain, where they do

SETTINGS = [
    "linkage",
    "polygenic",
    "rare, skewed",
    "rare, zeros, gaps",
    "unequal variances",
    "weights",
    "ancestry",
    "siblings",
    "siblings as groups",
    "rare, binomial",
    "ancestry, poisson",
    "multinomial",
    "stock",
    "stock, polygenic",
    "stock, polygenic, gaps",
]


class Study(NamedTuple):
    Y: Any
    X: np.ndarray
    options: dict[str, Any]  # of the model
    causal: np.ndarray
    first_null: int  # from here on, no variant has an effect or is linked to one that has


def _linked(n: int, rng: np.random.Generator) -> np.ndarray:
    return np.vstack(list(linkage.regions(n, VARIANTS, rng.integers(2**31)))).T


def _genotypes(setting: str, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if "ancestry" in setting:  # three peoples, with an Fst of 0.02
        common = rng.uniform(0.1, 0.5, VARIANTS)
        own = rng.beta(49 * common, 49 * (1 - common), (3, VARIANTS))
        return rng.binomial(2, own[groups % 3]).astype(np.int8)
    if "siblings" in setting:  # each region comes from one of each parent's two haplotypes
        haplotypes = rng.random((groups.max() + 1, 2, 2, VARIANTS)) < 0.3
        passed = rng.integers(2, size=(ROWS, 2, VARIANTS // linkage.REGION))
        passed = passed.repeat(linkage.REGION, axis=2)
        of_parents = haplotypes[groups]
        return np.where(passed, of_parents[:, :, 0], of_parents[:, :, 1]).sum(axis=1, dtype=np.int8)
    X = _linked(ROWS, rng)
    if "rare" in setting:  # every other variant has about 1 to 30 carriers
        carriers = rng.choice([1, 2, 3, 5, 10, 30], VARIANTS // 2)
        X[:, 1::2] = rng.random((ROWS, VARIANTS // 2)) < carriers / ROWS
    return X


@cache
def _stock(folder: Path) -> tuple[np.ndarray, pd.DataFrame, int]:
    """The mice's genotypes, their sex and cage, and where chromosome 9 starts."""
    from bed_reader import open_bed

    with open_bed(folder / "stock.bed") as bed:
        mice = pd.read_csv(folder / "stock.csv.gz", index_col="id").loc[bed.iid]
        return bed.read(dtype="int8"), mice, int(np.argmax(bed.chromosome == "9"))


def _unit(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-9)


def _noise(setting: str, X: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    z = rng.normal(size=(len(X), TRAITS + 1))
    if "stock" in setting or "groups" in setting:  # a cage or a home is shared
        z = np.sqrt(0.7) * z + np.sqrt(0.3) * rng.normal(size=z.shape)[groups]
    z = np.sqrt(0.7) * z[:, 1:] + np.sqrt(0.3) * z[:, :1]
    if "skewed" in setting:
        return _unit(np.exp(z))
    if "zeros" in setting:
        return _unit(np.where(z > 0.5, np.exp(z), 0.0))
    if "unequal" in setting:  # the variance follows some of the null variants
        return _unit(z * np.exp(0.5 * _unit(X[:, -1::-250][:, :TRAITS])))
    if "ancestry" in setting:  # only one trait differs between the peoples
        z[:, 0] += 0.5 * (groups % 3)
    return z


def draw(setting: str, rep: int, folder: Path) -> Study:
    rng = np.random.default_rng([rep, *setting.encode()])
    options: dict[str, Any] = {"time": False}
    if "stock" in setting:
        X, mice, first_null = _stock(folder)
        groups = pd.factorize(mice["cage"])[0]
        options |= {"groups": groups, "covariates": 1.0 * (mice[["sex"]] == "M").to_numpy()}
    else:
        groups = np.arange(ROWS) // 4
        X = _genotypes(setting, groups, rng)
        first_null = VARIANTS // 2
    if "groups" in setting:
        options["groups"] = groups
    if "weights" in setting:  # they say nothing of the noise
        options["weights"] = 10 ** rng.uniform(-1, 1, len(X))

    causal = 2 * rng.choice(first_null // 2, CAUSAL, replace=False)
    signal = np.sqrt(CAUSAL_SHARE) * _unit(X[:, causal]) @ rng.choice([-1, 1], (CAUSAL, TRAITS))
    if "polygenic" in setting or "siblings" in setting:
        polygenic = X[:, :first_null] @ rng.normal(size=(first_null, TRAITS))
        signal += np.sqrt(POLYGENIC_SHARE) * _unit(polygenic)
    Y: Any = signal + np.sqrt(0.7) * _noise(setting, X, groups, rng)
    if "gaps" in setting:
        Y[rng.random(Y.shape) < 0.1] = np.nan
        options["missing"] = "observed"
    if "binomial" in setting:
        Y, options["family"] = 1.0 * (special.ndtri(0.9) < Y), "binomial"
    if "poisson" in setting:
        Y, options["family"] = rng.poisson(np.exp(0.7 * Y)), "poisson"
    if "multinomial" in setting:
        Y, options["family"] = pd.Series(Y[:, :3].argmax(axis=1), dtype="category"), "multinomial"
    return Study(Y, X, options, causal, first_null)
