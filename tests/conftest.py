import signal
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the real data sets in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def yeast(shared):
    frame = pd.read_csv(shared / "data" / "yeast.csv", index_col="gene")
    return frame.rename(columns={name: f"Y{k + 1}" for k, name in enumerate(frame.columns[:18])})


@pytest.fixture
def ctrl_c():
    """Python's own answer to Ctrl-C, which a process that was started in the background lacks."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
