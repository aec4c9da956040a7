"""The variants of a PLINK file: their names, where they lie, and how to find them in another."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.text import listing

_NO_NAME = (".", "", "0")
_NO_ALLELE = ("0", ".")  # what PLINK writes for an allele that no row of the file has


class Variants(NamedTuple):
    """An entry for each column of a PLINK file."""

    chromosome: pd.CategoricalIndex
    position: np.ndarray  # in base pairs; 0 where it is not known
    counted: pd.CategoricalIndex  # the allele of which a genotype has 0, 1 or 2
    other: pd.CategoricalIndex

    @classmethod
    def of(cls, bed: Any) -> "Variants":
        counted, other = bed.allele_1, bed.allele_2
        if not bed.count_A1:
            counted, other = other, counted
        p = bed.sid_count
        position = np.zeros(p, int) if bed.bp_position is None else bed.bp_position.copy()
        return cls(_labels(bed.chromosome, p), position, _labels(counted, p), _labels(other, p))

    def sites(self, columns: np.ndarray) -> list[str]:
        """As "7:1500:A:G". The alleles are sorted, so it does not matter which is counted."""
        fields = [np.asarray(field[columns]).tolist() for field in self]
        return [f"{c}:{at}:{min(a, b)}:{max(a, b)}" for c, at, a, b in zip(*fields)]


def _labels(values: np.ndarray | None, count: int) -> pd.CategoricalIndex:
    """bed-reader gives None for a field that it was told not to read."""
    return pd.CategoricalIndex(["0"] * count if values is None else values.tolist())


def variant_names(sid: np.ndarray | None, variants: Variants) -> tuple[list[str], int]:
    """A name of its own for each variant, and how many are not the file's.

    A variant without a name is called by its site. One whose name repeats has its site added, and
    then its turn among the exact copies, as in "rs9:7:1500:A:G#2".
    """
    names = ["."] * len(variants.position) if sid is None else sid.tolist()
    given = pd.Index(names, dtype=object)
    renamed = np.flatnonzero(given.isin(_NO_NAME) | given.duplicated(keep=False))
    turns: dict[str, int] = {}
    for j, site in zip(renamed.tolist(), variants.sites(renamed)):
        name = site if names[j] in _NO_NAME else f"{names[j]}:{site}"
        turns[name] = turns.get(name, 0) + 1
        names[j] = name if turns[name] == 1 else f"{name}#{turns[name]}"
    return names, len(renamed)


class FoundVariants(NamedTuple):
    columns: np.ndarray  # of the new file
    swapped: np.ndarray  # boolean: where it counts the other allele


def find_variants(
    names: list[str], wanted: Variants, column_by_name: dict[str, int], held: Variants, option: str
) -> FoundVariants:
    """Where the variants ``wanted``, with these names, are among those that a new file has.

    One that is not there under its name is looked for by its site, since files differ in which
    names repeat.
    """
    columns = np.array([column_by_name.get(name, -1) for name in names], int)
    unnamed = np.flatnonzero(columns < 0)
    if len(unnamed):
        columns[unnamed] = _columns_by_site(wanted, unnamed, held)
    absent = [names[k] for k in np.flatnonzero(columns < 0)]
    if absent:
        raise InputError(
            f"{option} lacks {len(absent):,} of the {len(names):,} variants that the fit uses: "
            f"{listing(absent)}. Fit again on the variants that both files have."
        )

    counted, other = (np.asarray(each, object) for each in (wanted.counted, wanted.other))
    new_counted, new_other = (
        np.asarray(each[columns], object) for each in (held.counted, held.other)
    )
    is_same = _agree(counted, new_counted) & _agree(other, new_other)
    is_swapped = _agree(counted, new_other) & _agree(other, new_counted)
    # Both hold if the alleles are unknown. One allele that both files name then decides.
    is_swapped &= ~is_same | ((counted != new_counted) & (counted == new_other))
    differing = np.flatnonzero(~is_same & ~is_swapped)
    if len(differing):
        k = differing[0]
        raise InputError(
            f"{names[k]!r} has the alleles {new_counted[k]}/{new_other[k]} in {option}, but had "
            f"{counted[k]}/{other[k]} in the fit; {len(differing):,} of the variants differ so. "
            "If the files are of opposite strands, use plink --flip."
        )
    return FoundVariants(columns, is_swapped)


def _agree(alleles: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (alleles == others) | np.isin(alleles, _NO_ALLELE) | np.isin(others, _NO_ALLELE)


def _columns_by_site(wanted: Variants, which: np.ndarray, held: Variants) -> np.ndarray:
    """The one column of ``held`` at the site of each of these variants, or else -1."""
    near = np.flatnonzero(np.isin(held.position, wanted.position[which]) & (held.position > 0))
    column_by_site: dict[str, int] = {}
    for j, site in zip(near.tolist(), held.sites(near)):
        column_by_site[site] = -1 if site in column_by_site else j
    return np.array([column_by_site.get(site, -1) for site in wanted.sites(which)], int)
