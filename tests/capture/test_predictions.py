"""Modules' outputs, rollouts and tiles of captured models, against PyTorch."""

import h5py
import pytest
import torch
from torch import nn

import tutti


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def frozen_run(model, example, loss, stored, data):
    with h5py.File("a.h5", "w") as file:
        file.update({name: values.numpy() for name, values in stored.items()})
    tutti.capture(model, "model.tutti", example=example, inputs=["x"], loss=loss)
    settings = {"optimizer": {"type": "sgd", "lr": 0}, "train": {"iterations": 1}, "device": "cpu"}
    return tutti.train({"model": {"file": "model.tutti"}, "data": {"train": "a.h5", "batch_size": 2} | data} | settings)


def squared_error(model, batch):
    return nn.functional.mse_loss(model(batch["x"]), batch["y"])


class Reader(nn.Module):
    """Its modules return views and tuples, are called twice, or have their result changed in place."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3, 4)
        self.act = nn.ReLU(inplace=True)
        self.rnn = nn.GRU(4, 5, batch_first=True)
        self.pool = nn.Sequential(nn.Identity(), nn.Flatten())
        self.head = nn.Linear(10, 2)

    def forward(self, x):
        steps, _ = self.rnn(self.act(self.embed(x)))
        return self.head(self.act(self.pool(steps[:, -2:]) - 0.1))


def test_a_layer_is_what_its_module_returns():
    model, batch = Reader(), {"x": torch.randn(5, 6, 3), "y": torch.randn(5, 2)}
    run = frozen_run(model, batch, squared_error, batch, {"fields": {name: {"dataset": name} for name in batch}})
    with torch.no_grad():
        embedded = model.embed(batch["x"])
        steps = model.rnn(embedded.relu())[0]
    last = steps[:, -2:]
    wanted = {"embed": embedded, "act": embedded.relu(), "rnn": steps, "pool.0": last, "pool": last.flatten(1)}
    wanted["act:2"] = (wanted["pool"] - 0.1).relu()
    got = run.predict("a.h5", layer=list(wanted))
    torch.testing.assert_close({name: torch.from_numpy(values) for name, values in got.items()}, wanted)
    with pytest.raises(tutti.ProgramError, match="Did you mean 'embed'"):
        run.predict("a.h5", layer="embde")


def test_a_rollout_finds_the_target_of_a_captured_loss():
    model, series = nn.Sequential(nn.Flatten(), nn.Linear(6, 3)), torch.randn(7, 3)
    fields = {"x": {"dataset": "u", "steps": [-1, 0], "std": 2}, "y": {"dataset": "u", "steps": 1, "std": 4}}
    example = {"x": torch.randn(2, 2, 3), "y": torch.randn(2, 3)}
    run = frozen_run(model, example, squared_error, {"u": series}, {"fields": fields})
    frames = [series[:-1], series[1:]]
    with torch.no_grad():
        for _ in range(3):
            frames.append(4 * model(torch.stack(frames[-2:], 1) / 2))
    torch.testing.assert_close(4 * torch.from_numpy(run.predict("a.h5", rollout=3)), torch.stack(frames[2:], 1))
    torch.testing.assert_close(4 * torch.from_numpy(run.predict(torch.stack(frames[:2], 1))), frames[2])


def test_images_are_predicted_whole_from_patches():
    model, images = nn.Conv2d(2, 1, 1), torch.randn(3, 2, 9, 11)
    example = {"x": torch.randn(2, 2, 4, 4), "y": torch.randn(2, 1, 4, 4)}
    data = {"fields": {name: {"dataset": name} for name in example}, "patches": {"size": [4, 4]}}
    run = frozen_run(model, example, squared_error, {"x": images, "y": images[:, :1]}, data)
    torch.testing.assert_close(torch.from_numpy(run.predict(images)), model(images))
