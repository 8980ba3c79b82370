"""Under `ulimit -v` the loader takes less, and the results stay the same."""

import h5py
import numpy as np
import pytest

from jobs import job
from trained import evaluate
from weights import assert_same_bits

LIMIT = ["prlimit", f"--as={600 << 20}"]
ROWS = 2500


@pytest.mark.parametrize(("memory", "threads", "prefetch"), [("4GiB", 4, 8), ("600MiB", 64, 8), ("4GiB", 4, 35)])
def test_data_beyond_the_address_space(tutti, memory, threads, prefetch):
    with h5py.File(tutti.folder / "train.h5", "w") as file:
        file.create_dataset("features", (ROWS, 2**16), "f4", chunks=(4, 2**16), fillvalue=1)
        file["labels"] = np.arange(ROWS) % 3
    data = {"memory": memory, "threads": threads, "prefetch": prefetch, "validation": {"fraction": 0.01}}
    config = job(data, model=[{"linear": {"units": 3}}], optimizer={"type": "sgd", "lr": 1e-6}, train={"iterations": 3})
    launch = {"wrapper": LIMIT, "env": {"OMP_NUM_THREADS": "2"}}
    run = tutti.train(config, **launch)
    assert_same_bits(run.weights, tutti.train(config, env=launch["env"]).weights)
    assert evaluate(tutti, run.output, "--data", "train.h5", **launch)["samples"] == ROWS
