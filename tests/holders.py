"""Genotypes with gaps, and each container that may hold them."""

import dask.array as da
import h5py
import numpy as np
import zarr
from bed_reader import open_bed, to_bed


def as_int8(X):
    return np.nan_to_num(X, nan=-127).astype(np.int8)


def in_plink(X, folder, count_A1=True):
    to_bed(folder / "x.bed", X, count_A1=count_A1)
    return open_bed(folder / "x.bed", count_A1=count_A1)


def mapped(X, folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


def in_hdf5(X, folder):
    return h5py.File(folder / "x.h5", "w").create_dataset("X", data=X.astype(">f4"))


def in_zarr(X, folder):
    stored = zarr.open_array(
        folder / "x.zarr", mode="w", shape=X.shape, chunks=(16, 40), dtype=X.dtype
    )
    stored[:] = X
    return stored


HOLDERS = {
    "int8": lambda X, _: as_int8(X),
    "float32": lambda X, _: np.asfortranarray(X, np.float32),
    "plink": in_plink,
    "plink, other allele": lambda X, folder: in_plink(X, folder, count_A1=False),
    "memmap": mapped,
    "hdf5": in_hdf5,
    "zarr": lambda X, folder: in_zarr(as_int8(X), folder),
    "dask": lambda X, _: da.from_array(X, chunks=(25, 50)),
}


def genotypes(n, p, seed=0, gaps=0.05):
    rng = np.random.default_rng(seed)
    X = rng.binomial(2, rng.uniform(0.1, 0.5, p), (n, p)).astype(float)
    return np.where(rng.random((n, p)) < gaps, np.nan, X)
