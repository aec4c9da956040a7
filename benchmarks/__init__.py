"""Benchmarks. Run each from the repository's root: ``python -m benchmarks.<name> --help``."""
