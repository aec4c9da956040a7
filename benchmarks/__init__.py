"""Benchmarks. Run each from the repository's root: ``python -m benchmarks.<name> --help``.

A peer that is not installed is left out. Two environment variables say where things are:

BENCH_PYTHON_<PACKAGE>  the interpreter for a peer with an environment of its own, such as
                        BENCH_PYTHON_ADELIE; it needs numpy, scipy and pandas too
BENCH_CACHE             the folder for the peers' fits in the accuracy tables, by default
                        benchmarks/output/cache; empty it after changing a peer. No time is cached.
"""
