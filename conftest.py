"""Shared by the tests and the docstrings' examples."""

import pytest
from matplotlib import pyplot

pyplot.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")
