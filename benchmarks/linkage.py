"""Simulated genotypes with linkage, and traits that a few of them decide."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import signal, special

REGION = 50  # variants, which are inherited together
FOUNDERS = 200  # haplotypes of each region
LINKAGE = 0.9  # between neighbouring variants, on the scale of a latent normal
CAUSAL = 100  # variants, each in a region of its own
TRAITS = 10
RANK = 3
HERITABILITY = 0.3
CHROMOSOMES = 22


class Simulation(NamedTuple):
    Y: np.ndarray
    causal: np.ndarray  # the variants' numbers


def regions(n: int, p: int, seed: int = 0) -> Iterator[np.ndarray]:
    """int8 genotypes of n people, variants × people, one region at a time."""
    rng = np.random.default_rng(seed)
    for _ in range(p // REGION):
        noise = rng.normal(size=(REGION, FOUNDERS))
        noise[1:] *= np.sqrt(1 - LINKAGE**2)
        latent = signal.lfilter([1], [1, -LINKAGE], noise, axis=0)
        thresholds = special.ndtri(rng.uniform(0.05, 0.5, (REGION, 1)))
        haplotypes = (latent < thresholds).astype(np.int8)
        mothers, fathers = rng.integers(FOUNDERS, size=(2, n))
        yield haplotypes.take(mothers, axis=1) + haplotypes.take(fathers, axis=1)


def causal_variants(p: int) -> np.ndarray:
    rng = np.random.default_rng(1)
    chosen = np.sort(rng.choice(p // REGION, min(CAUSAL, p // REGION), replace=False))
    return chosen * REGION + rng.integers(REGION, size=len(chosen))


def traits(causal_genotypes: np.ndarray) -> np.ndarray:
    """Traits of about unit variance, from people × causal variants."""
    rng = np.random.default_rng(2)
    n, count = causal_genotypes.shape
    Z = (causal_genotypes - causal_genotypes.mean(axis=0)) / causal_genotypes.std(axis=0)
    genetic = Z @ rng.normal(size=(count, RANK)) @ rng.normal(size=(RANK, TRAITS))
    genetic *= np.sqrt(HERITABILITY / genetic.var(axis=0).mean())
    return genetic + np.sqrt(1 - HERITABILITY) * rng.normal(size=(n, TRAITS))


def in_memory(n: int, p: int) -> tuple[np.ndarray, Simulation]:
    """An int8 matrix without gaps, stored by columns as bed-reader gives it."""
    X = np.empty((n, p), np.int8, order="F")
    for k, region in enumerate(regions(n, p)):
        X[:, k * REGION : (k + 1) * REGION] = region.T
    causal = causal_variants(p)
    return X, Simulation(traits(X[:, causal]), causal)


def write_plink(bed: Path, n: int, p: int, missing: float = 0.005) -> Simulation:
    """Write the three files, with this share of the genotypes missing. 4 must divide n."""
    rng = np.random.default_rng(3)
    causal = causal_variants(p)
    causal_genotypes = []
    with bed.open("wb") as file:
        file.write(bytes([0x6C, 0x1B, 0x01]))
        for k, region in enumerate(regions(n, p)):
            causal_genotypes += list(region[causal[causal // REGION == k] % REGION])
            codes = (3 - region - (region >> 1)).view(np.uint8)  # 0, 1 and 2 are 3, 2 and 0
            codes.ravel()[rng.integers(codes.size, size=int(missing * codes.size))] = 1
            four = codes.view("<u4")
            file.write((four | four >> 6 | four >> 12 | four >> 18).astype(np.uint8).tobytes())
    people = (f"person{i} person{i} 0 0 0 -9\n" for i in range(n))
    bed.with_suffix(".fam").write_text("".join(people))
    each = -(-p // CHROMOSOMES)
    variants = (f"{j // each + 1}\trs{j}\t0\t{3000 * (j % each + 1)}\tA\tG\n" for j in range(p))
    bed.with_suffix(".bim").write_text("".join(variants))
    return Simulation(traits(np.transpose(causal_genotypes)), causal)
