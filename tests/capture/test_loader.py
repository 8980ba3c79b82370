"""`tutti.Loader`, as docs/loader.md describes it."""

import itertools
import json
import subprocess

import h5py
import numpy as np
import pytest
import torch

import tutti
from tutti._program import program

ROWS = 21


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.arange(ROWS)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("image", data=np.random.default_rng(0).normal(size=(ROWS, 2, 8, 8)), chunks=(2, 2, 8, 8))
        file.update({"row": rows.astype("i2"), "even": rows % 2 == 0, "kind": [b"b", b"a", b"c"] * 7})
    fields = {name: {"dataset": name} for name in ("image", "row", "even", "kind")}
    fields["image"] |= {"mean": "auto", "std": "auto"}
    return {"train": "a.h5", "fields": fields, "batch_size": 4, "augment": {"quarter_turns": "all", "noise": 0.1}}


def joined(batches):
    batches = list(batches)
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def test_batches_are_those_of_the_preview_and_stay_valid(data, tmp_path):
    (tmp_path / "run.yaml").write_text(json.dumps({"seed": 5, "data": data}))
    subprocess.run([program(), "preview", "run.yaml", "--out=samples.h5", "--epochs=9"], check=True)
    with tutti.Loader("run.yaml") as loader:
        batches = [batch for _ in range(9) for batch in loader]
    assert (len(loader), loader.samples, loader.epoch, loader.fields["kind"].classes) == (6, ROWS, 9, ["a", "b", "c"])
    assert [tensor.dtype for tensor in batches[0].values()] == [torch.float32, torch.int64, torch.bool, torch.int64]
    with h5py.File("samples.h5") as file:
        for name, tensor in joined(batches).items():
            np.testing.assert_array_equal(tensor, file[name])


def test_memory_is_used_again_once_no_view_is_left(data):
    loader = tutti.Loader(data | {"prefetch": 1})
    view = next(iter(loader))["image"][1, 0]
    before = view.clone()
    places = {batch["image"].data_ptr() for _ in range(20) for batch in loader}
    assert len(places) <= 4
    assert_same(view, before)


@pytest.mark.parametrize("storage", [{}, {"memory": "8KiB"}])
def test_ranks_divide_each_batch_and_resume_on_another_count(data, storage):
    data |= storage
    alone = tutti.Loader(data, seed=1)
    wanted = [*alone, *alone]
    first = tutti.Loader(data, seed=1, rank=1, ranks=2)
    assert_same(list(itertools.islice(first, 2))[1]["image"], wanted[1]["image"][2:])
    ranks = [tutti.Loader(data, seed=1, rank=rank, ranks=3) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(json.loads(json.dumps(first.state_dict())))
        loader.set_epoch(0)
    shares = [[*loader, *loader] for loader in ranks]
    assert_same([joined(parts) for parts in zip(*shares, strict=True)], wanted[2:])
    assert [(len(share[-1]["row"]), ranks[0].batch_samples) for share in shares] == [(1, 1), (0, 1), (0, 1)]


def test_a_state_brings_the_lanes_that_were_fitted_to_its_ranks(data):
    data |= {"memory": "8KiB", "batch_size": 5}
    ranks = [tutti.Loader(data, rank=rank, ranks=5) for rank in range(5)]
    wanted = [joined(parts) for parts in zip(*ranks, strict=True)]
    ranks[0].set_epoch(0)
    next(iter(ranks[0]))
    state = ranks[0].state_dict()
    assert state["order"]["shuffle_ranks"] == 5
    alone = tutti.Loader(data)
    alone.load_state_dict(state)
    assert_same(list(alone), wanted[1:])


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"RANK": "2", "WORLD_SIZE": "4", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, (2, 4)),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, (1, 2)),
        ({"SLURM_JOB_NODELIST": "a", "SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4", "SLURM_NTASKS": "8"}, (3, 4)),
        ({"SLURM_JOB_NODELIST": "a", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, (0, 1)),
    ],
)
def test_the_launcher_tells_the_rank(data, monkeypatch, variables, place):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    rank, ranks = place
    rows = next(iter(tutti.Loader(data | {"shuffle": False})))["row"]
    assert rows.tolist() == list(range(4 * rank // ranks, 4 * (rank + 1) // ranks))


def test_a_pass_that_was_left_is_followed_by_a_new_epoch(data):
    loader = tutti.Loader(data, drop_last=True)
    epochs = [joined(loader)["row"].tolist() for _ in range(2)]
    assert [len(set(rows)) for rows in epochs] == [20, 20] and epochs[0] != epochs[1]
    loader.set_epoch(0)
    assert next(iter(loader))["row"].tolist() == epochs[0][:4]
    state = loader.state_dict()
    assert joined(loader)["row"].tolist() == epochs[1]
    with pytest.raises(tutti.TuttiError, match="batch_size = 4"):
        tutti.Loader(data | {"batch_size": 5}).load_state_dict(state)


def test_an_interrupt_between_an_answer_and_its_use_shifts_nothing(data, monkeypatch):
    wanted, loader = list(tutti.Loader(data)), tutti.Loader(data)
    answer = loader._feed._answer

    def interrupted():
        answer()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loader._feed, "_answer", interrupted)
        next(iter(loader))
    assert_same(list(loader), wanted)


def test_the_child_ends_with_its_reader_while_it_is_busy(data):
    """It waits for requests that never come, as it might for a slow disk."""
    with open("run.yaml", "w") as file:
        json.dump({"data": data}, file)
    pipe = subprocess.PIPE
    with subprocess.Popen([program(), "feed", "run.yaml", "--shared-file=9"], stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        child.stdout.close()
        assert child.wait(60) == 0


def test_a_loader_from_before_the_job_s_ranks_were_known_is_refused(data, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = tutti.Loader(data)
    monkeypatch.setenv("WORLD_SIZE", "8")
    with pytest.raises(tutti.TuttiError, match="init_process_group"):
        iter(loader)


def test_validation_is_apart_and_not_augmented(data):
    data["validation"] = {"fraction": 0.3}
    validation = tutti.Loader(data, split="validation")
    got = joined(validation)
    assert sorted([*got["row"], *joined(tutti.Loader(data))["row"]]) == list(range(ROWS))
    next(iter(validation))
    with pytest.raises(tutti.TuttiError, match="ranks = 1"):
        tutti.Loader(data, split="validation", rank=0, ranks=2).load_state_dict(validation.state_dict())
    mean, std = (np.array(numbers)[:, None, None] for numbers in validation.fields["image"][2:4])
    with h5py.File("a.h5") as file:
        np.testing.assert_allclose(got["image"], (file["image"][()][got["row"]] - mean) / std, atol=1e-6)


def test_patches_and_masks_do_not_depend_on_the_rank_count(data):
    patched = {"fields": {"image": {"dataset": "image"}}, "patches": {"size": [3, 4], "per_sample": 2}, "augment": None}
    shares = [tutti.Loader(data | patched, rank=rank, ranks=2) for rank in range(2)]
    assert_same([joined(parts) for parts in zip(*shares, strict=True)], list(tutti.Loader(data | patched)))
    padded = tutti.Loader(data | {"fields": {"image": {"dataset": "image", "pad_to": 3}}, "augment": None})
    assert_same(next(iter(padded))["image_mask"], torch.tensor([[True, True, False]] * 4))


def test_bad_data_raises_tuttis_message(data):
    with pytest.raises(tutti.ProgramError, match=r"^unknown key .batch_sise."):
        tutti.Loader(data | {"batch_sise": 1})
    with h5py.File("a.h5", "r+") as file:
        file["image"][ROWS - 1] = np.nan
    loader = tutti.Loader(data | {"fields": {"image": {"dataset": "image"}}, "memory": "4KiB", "shuffle": False})
    with pytest.raises(tutti.ProgramError, match=f"a.h5.*row {ROWS - 1}") as caught:
        list(loader)
    assert caught.value.status == 2
