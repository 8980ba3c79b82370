"""Checkpoints of ranks that keep state of their own."""

import shutil

import h5py
import numpy as np
import pytest

from harness import PROGRAM, Run
from test_averaging import LOCAL, LOW_RANK, OUTER, resumable
from test_checkpoints import checkpoint, contents, damage, go_back_to, saved
from weights import assert_same_bits

SYNC = LOCAL | OUTER | LOW_RANK


def rank_folder(tutti, iteration):
    with h5py.File(checkpoint(tutti, iteration)) as file:
        return checkpoint(tutti, iteration).with_suffix(f".h5.ranks-{file.attrs['rank_folder']:x}")


def assert_only_whole_checkpoints(tutti, iterations):
    whole = [
        path
        for iteration in iterations
        for path in (checkpoint(tutti, iteration), rank_folder(tutti, iteration) / "rank-1.h5")
    ]
    assert sorted((tutti.folder / "out" / "checkpoints").rglob("*")) == sorted(whole + [p.parent for p in whole[1::2]])


def test_the_main_file_holds_the_mean_and_only_the_first_ranks_own(tutti):
    config = resumable(tutti, LOCAL | OUTER)
    tutti.train(config, ranks=3)
    paths = [checkpoint(tutti, 6), *(rank_folder(tutti, 6) / f"rank-{rank}.h5" for rank in (1, 2))]
    own = []
    for rank, path in enumerate(paths):
        with h5py.File(path) as file:
            assert list(file["ranks"]) == [str(rank)]
            own.append(file[f"ranks/{rank}/optimizer/0.weight/exp_avg"][()])
    assert np.std(own, axis=0).max() > 1e-4
    with h5py.File(paths[0]) as file:
        np.testing.assert_allclose(file["optimizer/0.weight/exp_avg"], np.mean(own, axis=0), atol=1e-7)
    go_back_to(tutti, 6)
    run = tutti.train(config | {"sync": LOCAL | LOW_RANK}, "--resume", ranks=2)
    assert run.column("iteration") == list(range(1, 12))


def test_checkpoints_are_pruned_and_overwritten_whole(tutti):
    config = resumable(tutti, SYNC, checkpoint={"every": 3, "keep": 2})
    tutti.train(config, ranks=2)
    assert_only_whole_checkpoints(tutti, [9, 11])
    tutti.train(config, "--overwrite")
    assert sorted((tutti.folder / "out" / "checkpoints").iterdir()) == [checkpoint(tutti, 9), checkpoint(tutti, 11)]


@pytest.mark.parametrize("outer", [{}, OUTER], ids=["one file", "rank files"])
def test_a_period_that_outlasts_the_time_between_checkpoints_ends_with_one(tutti, outer):
    period = 3000
    sections = {"train": {"iterations": 7 * period}, "checkpoint": {"every": "0.000001s", "keep": 1}}
    config = resumable(tutti, LOCAL | outer | {"every": period}, log={"every": period}, **sections)
    assert period in np.diff(tutti.train(config, ranks=2).column("iteration", "checkpoint"))


def test_a_damaged_or_missing_rank_file_gives_way_to_the_checkpoint_before(tutti):
    config = resumable(tutti, SYNC, checkpoint={"every": 3, "keep": 9})
    weights = tutti.train(config, ranks=2).weights
    go_back_to(tutti, 9)
    damage(rank_folder(tutti, 9) / "rank-1.h5", "halved")
    (rank_folder(tutti, 6) / "rank-1.h5").unlink()
    run = tutti.train(config, ranks=2)
    assert "rank-1.h5' is damaged" in run.result.stderr
    assert "rank-1.h5' is missing" in run.result.stderr
    assert run.events("start")[-1]["resumed_from"] == 3
    assert_same_bits(run.weights, weights)
    for path in (tutti.folder / "out" / "checkpoints").glob("*.damaged"):
        path.unlink()
    assert_only_whole_checkpoints(tutti, [3, 6, 9, 11])


def test_a_rank_that_cannot_write_leaves_no_checkpoint_and_prunes_none(tutti, failing):
    config = resumable(tutti, SYNC, checkpoint={"every": 3, "keep": 1})
    weights = tutti.train(config | {"output": "unbroken"}, ranks=2).weights
    result = tutti.attempt(config, ranks=2, env=failing("sync", "rank-1.h5.*.partial", skip=1))
    result.assert_error("rank 1", "rank-1.h5", "Input/output error", status=1)
    assert saved(tutti) == [3]
    assert_same_bits(tutti.train(config, ranks=2).weights, weights)
    assert_only_whole_checkpoints(tutti, [11])


def test_a_main_file_that_was_copied_alone_needs_resume(tutti):
    config = resumable(tutti, SYNC)
    tutti.train(config, ranks=2)
    go_back_to(tutti, 6)
    folder = rank_folder(tutti, 6)
    shutil.rmtree(folder)
    before = contents(tutti)
    tutti.attempt(config, ranks=2).assert_error(folder.name, "--resume")
    assert contents(tutti) == before
    assert tutti.train(config, "--resume", ranks=2).events("start")[-1]["resumed_from"] == 6


def test_rank_0_stands_in_for_a_rank_that_does_not_see_the_folder(tutti):
    config = resumable(tutti, SYNC)
    weights = tutti.train(config | {"output": "shared"}, ranks=2).weights
    tutti.write_job(config)
    for name in ("job.yaml", "train.h5"):
        tutti.write(f"node/{name}", (tutti.folder / name).read_bytes())
    words = [str(PROGRAM), "train", "job.yaml"]
    apart = ["mpirun", "--oversubscribe", "-n", "1", *words, ":", "-n", "1", "--wdir", str(tutti.folder / "node")]
    for _ in range(2):
        with tutti.start([*apart, *words]) as process:
            run = Run(tutti.finish(process).assert_done(), tutti.folder / "out")
        assert_same_bits(run.weights, weights)
        assert_only_whole_checkpoints(tutti, [6, 9, 11])
        assert not (tutti.folder / "node" / "out" / "checkpoints").exists()
        go_back_to(tutti, 6)
    assert "resuming after iteration 6" in run.result.stdout
