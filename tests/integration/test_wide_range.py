"""Convolutions on values of very different sizes, where Winograd's method rounds more than the direct one."""

import h5py
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jobs import job

SPIKE = 1e6


def test_a_spike_moves_only_its_tile_and_by_the_stated_bound(tutti):
    random = np.random.default_rng(0)
    x = random.normal(size=(8, 16, 34, 34)).astype("f4")
    for sample in range(8):
        x[sample, sample, 12 + sample // 2, 12 + sample % 4] = SPIKE
    weight = random.uniform(-1, 1, (16, 16, 3, 3)).astype("f4")
    tutti.write_data(x, np.zeros((8, 16, 32, 32), "f4"))
    model = [{"conv2d": {"channels": 16, "kernel": 3, "bias": False}}]
    init = tutti.write_weights({"0.weight": weight})
    run = tutti.train(job(model=model, loss="mse", init=init, optimizer={"type": "sgd", "lr": 1e-30}))
    tutti("predict", run.output.name, "--data", "train.h5", "--out", "y.h5").assert_done()

    exact = np.einsum("nchwij,ocij->nohw", sliding_window_view(x.astype("f8"), (3, 3), (2, 3)), weight)
    with h5py.File(tutti.folder / "y.h5") as file:
        error = abs(file["predictions"][:] - exact)
    assert error.max() < 5e-6 * SPIKE
    error[:, :, 8:16, 8:16] = 0
    assert error.max() < 1e-3
