import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def df():
    rng = np.random.default_rng(0)
    index = pd.Index([f"r{k}" for k in range(40)], name="row")
    frame = pd.DataFrame(rng.uniform(1, 5, (40, 5)), index, ["Y1", "Y2", "a", "b", "c"])
    return frame.assign(
        site=rng.permutation(list("pqrs") * 10), sex=rng.permutation(["f", "m"] * 20)
    )
