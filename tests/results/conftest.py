import numpy as np
import pytest

import penrrr


@pytest.fixture
def df():
    """Four responses of rank 2 in X1 to X4, a factor that matters, and three side columns."""
    frame, _ = penrrr.datasets.simulate(n=120, p=8, q=4, rank=2, p0=4, sigma2=1)
    rng = np.random.default_rng(1)
    frame["site"] = rng.choice(["east", "north", "south"], 120)
    frame["age"], frame["w"] = rng.normal(50, 10, 120), rng.uniform(0.5, 3, 120)
    frame["Y1"] += 4 * (frame["site"] == "north") + 0.1 * frame["age"]
    frame["X2"] = 10 * frame["X2"] + 5
    return frame.set_axis([f"row{i}" for i in range(120)])
