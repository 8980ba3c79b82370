"""What a rerun does about changed settings and changed data, and which weights and files a run then stands for."""

import json
import os
import shutil

import h5py
import numpy as np
import pytest

from faults import training
from harness import ROOT, Run, Tutti
from jobs import classified, job
from test_checkpoints import checkpoint, contents, go_back_to, saved
from trained import evaluate, predict
from weights import assert_close, assert_same_bits

FORMATS = ROOT / "tests" / "formats"
AT_ONCE = "--set=train.time_limit=0.001s"


def validated_job(tutti, data=None, **sections):
    tutti.write_data(*classified(16))
    tutti.write_data(*classified(16, seed=2), name="valid.h5")
    defaults = {"train": {"epochs": 4}, "checkpoint": {"every": 2, "keep": 9}, "output": "out"}
    return job({"validation": "valid.h5"} | (data or {}), **(defaults | sections))


def changes(run):
    record = json.loads((run.output / "record.json").read_text())
    return [(entry["iteration"], entry["change"]) for entry in record["changes"]]


def rewrite(tutti, name, rows, factor=-1):
    with h5py.File(tutti.folder / name, "r+") as file:
        file["features"][rows] *= factor


def copy_stored_run(tutti, name):
    """The first release wrote it, and went on from there to `expected`, if it has that. Its files must never change."""
    shutil.copytree(FORMATS / "version-1" / name, tutti.folder, symlinks=True, dirs_exist_ok=True)


@pytest.mark.parametrize(("name", "ranks"), [("fraction", 1), ("sequences", 1), ("gradients", 2), ("replicas", 2)])
def test_an_interrupted_run_of_the_first_release_reaches_that_releases_weights(tutti, name, ranks):
    """The runs of two ranks hold Adam, a sparse table, batch norm and PowerSGD; `replicas` also an outer optimizer."""
    copy_stored_run(tutti, name)
    expected = [json.loads(line) for line in (tutti.folder / "expected/validations.jsonl").read_text().splitlines()]
    losses = [event["loss"] for event in expected]
    assert evaluate(tutti, "out", "--checkpoint=best")["loss"] == pytest.approx(losses[0], rel=1e-9)
    assert tutti("train", "job.yaml", AT_ONCE, ranks=ranks).status == 75
    run = Run(tutti("train", "job.yaml", ranks=ranks).assert_done(), tutti.folder / "out")
    assert_close(run.weights, Run(None, tutti.folder / "expected").weights, 1e-11)
    assert run.column("loss", "validation") == pytest.approx(losses, rel=1e-9)
    assert evaluate(tutti, "out")["loss"] == pytest.approx(losses[-1], rel=1e-9)
    assert changes(run) == []


def test_a_stored_streamed_run_keeps_its_order_on_ranks_that_would_get_another(tutti):
    """The program that wrote it knew no `shuffle_ranks`. Its files must never change."""
    shutil.copytree(FORMATS / "streamed-1", tutti.folder, dirs_exist_ok=True)
    result = tutti("train", "job.yaml", ranks=5, env={"OMPI_MCA_mpi_yield_when_idle": "1"}).assert_done()
    assert_close(Run(result, tutti.folder / "out").weights, Run(None, tutti.folder / "expected").weights, 1e-11)


@pytest.mark.parametrize("name", ["gradients", "replicas"])
def test_a_run_of_the_first_release_predicts_what_that_release_did(tutti, name):
    copy_stored_run(tutti, name)
    expected = json.loads((tutti.folder / "expected/predictions.json").read_text())
    found = {"interrupted": predict(tutti, "out", data=["valid.h5"])}
    tutti("train", "job.yaml", ranks=2).assert_done()
    found["finished"] = predict(tutti, "out", data=["valid.h5"])
    assert_close(found, {stage: np.array(values) for stage, values in expected.items()}, 1e-11)


@pytest.mark.parametrize(
    "change",
    [
        "optimizer.lr=0.5",
        "schedule.warmup=3",
        "sync.every=2",
        "precision=fp64",
        "train.on_nan=skip",
        "train.metric=accuracy",
        "gpu.tf32=true",
        "train.epochs=3",
    ],
)
def test_a_change_that_alters_the_result_needs_resume_and_is_recorded(tutti, change):
    config = validated_job(tutti, schedule={"type": "cosine"})
    tutti.train(config)
    go_back_to(tutti, 4)
    before, (key, value) = contents(tutti), change.split("=")
    tutti.attempt(config, "--set", change).assert_error(key, "--resume")
    assert contents(tutti) == before
    ((iteration, text),) = changes(tutti.train(config, "--set", change, "--resume"))
    assert (iteration, text.split(":")[0], text.split(" -> ")[1]) == (4, key, value)


def test_the_record_keeps_each_change_that_the_weights_went_through(tutti):
    config = validated_job(tutti, train={"epochs": 1})
    tutti.train(config)
    tutti.train(config, "--set=train.epochs=2", "--set=optimizer.lr=0.2", "--resume")
    tutti.train(config, "--set=train.epochs=3", "--set=optimizer.lr=0.3", "--resume")
    go_back_to(tutti, 4)
    assert changes(tutti.train(config, "--set=train.epochs=4", "--set=optimizer.lr=0.2", ranks=2)) == [
        (2, "optimizer.lr: 0.1 -> 0.2"),
        (2, "train.epochs: 1 -> 2"),
        (4, "train.epochs: 2 -> 4"),
        (4, "ranks: 1 -> 2"),
    ]
    tutti.attempt(config, "--resume", "--overwrite").assert_error("--resume", "--overwrite")


@pytest.mark.parametrize(
    ("rows", "changed"), [(4000, slice(77, 78)), (70_000, slice(100, 9000))], ids=["whole", "part"]
)
def test_a_rewritten_training_file_is_named(tutti, rows, changed):
    features, labels = classified(rows, (100,))
    for part in range(3):
        tutti.write_data(features.astype("f4"), labels, f"part-{part}.h5")
    config = job({"train": "part-*.h5", "shuffle": False}, train={"iterations": 9})
    assert tutti.attempt(config, AT_ONCE).status == 75
    rewrite(tutti, "part-1.h5", changed, 1)
    assert tutti.attempt(config, AT_ONCE).status == 75
    rewrite(tutti, "part-1.h5", changed)
    tutti.attempt(config, "--resume").assert_error("part-1.h5", "other values")


def test_validation_data_may_move_but_not_change_unasked(tutti):
    config = validated_job(tutti)
    run = tutti.train(config)
    rewrite(tutti, "valid.h5", slice(3, 4))
    tutti.attempt(config).assert_error("valid.h5", "finished")
    tutti("evaluate", "out").assert_error("valid.h5", "--data")
    tutti.attempt(config, "--set=train.epochs=5").assert_error("valid.h5", "--resume")
    assert "search for the best" in tutti.train(config, "--set=train.epochs=5", "--resume").result.stdout
    assert (run.output / "best-checkpoint.h5").resolve() == checkpoint(tutti, 10).resolve()
    (tutti.folder / "valid.h5").rename(tutti.folder / "moved.h5")
    tutti.train(config, "--set=train.epochs=6", "--set=data.validation=moved.h5")
    assert evaluate(tutti, "out")["data"] == ["moved.h5"]


@pytest.mark.parametrize(("name", "how"), [("train.h5", "replace"), ("train.h5", "rewrite"), ("valid.h5", "replace")])
def test_a_file_that_changes_while_it_is_streamed_stops_the_job(tutti, name, how):
    config = validated_job(tutti, {"memory": "64KiB"}, train={"epochs": 10**6}, checkpoint={})
    for seed, file in enumerate(("train.h5", "valid.h5", "new.h5")):
        tutti.write_data(*classified(4000, seed=seed), name=file)
    with training(tutti, config, 1, env={"HDF5_USE_FILE_LOCKING": "FALSE"}) as process:
        if how == "replace":
            (tutti.folder / "new.h5").replace(tutti.folder / name)
        else:
            rewrite(tutti, name, slice(100, 200))
        tutti.finish(process).assert_error(name, "changed")


def test_cached_data_is_out_of_a_writers_reach(tutti):
    config = validated_job(tutti, train={"epochs": 3000}, checkpoint=False)
    weights = tutti.train(config | {"output": "undisturbed"}).weights
    with training(tutti, config, 1) as process:
        rewrite(tutti, "train.h5", slice(None))
        assert_same_bits(Run(tutti.finish(process).assert_done(), tutti.folder / "out").weights, weights)


@pytest.mark.parametrize(("patience", "saving"), [(3, {}), (99, {"keep": 1, "keep_best": False}), (3, False)], ids=str)
def test_early_stopping_ends_with_the_best_weights(tutti, patience, saving):
    sections = {"optimizer": {"type": "adam", "lr": 0.01}, "checkpoint": saving}
    config = validated_job(tutti, train={"epochs": 60, "early_stopping": {"patience": patience}}, **sections)
    run = tutti.train(config, ranks=2)
    best = min(run.events("validation"), key=lambda event: event["loss"])
    assert best != run.events("validation")[-1]
    until_best = tutti.train(config | {"train": {"iterations": best["iteration"]}, "output": "short"}, ranks=2)
    assert_same_bits(run.weights, until_best.weights)
    assert evaluate(tutti, "out")["loss"] == pytest.approx(best["loss"], rel=1e-5)
    assert not list(run.output.rglob("*.partial"))
    if saving is not False:
        (run.output / "model.safetensors").unlink()
        np.testing.assert_allclose(predict(tutti, "out"), predict(tutti, "short"), rtol=1e-6)
        assert_same_bits(tutti.train(config).weights, until_best.weights)


def test_an_extended_run_never_offers_its_old_weights(tutti):
    config = validated_job(tutti)
    run = tutti.train(config)
    old = (run.output / "model.safetensors").read_bytes()
    assert tutti.attempt(config, "--set=train.epochs=9", AT_ONCE).status == 75
    assert not (run.output / "model.safetensors").exists()
    assert (run.output / "previous-model.safetensors").read_bytes() == old
    assert evaluate(tutti, "out")["iteration"] == saved(tutti)[-1] == 9
    tutti.train(config, "--set=train.epochs=9")
    assert [path.name for path in run.output.glob("*.safetensors")] == ["model.safetensors"]


def test_old_weights_that_the_first_release_left_in_place_are_passed_over(tutti):
    copy_stored_run(tutti, "fraction")
    shutil.copy(tutti.folder / "expected" / "model.safetensors", tutti.folder / "out")
    assert evaluate(tutti, "out")["iteration"] == 5


@pytest.mark.parametrize("entry", ["valid.h5", "val*.h5", "list.txt", {"fraction": 0.25}], ids=str)
def test_evaluate_and_report_score_the_runs_own_files_from_anywhere(tutti, entry):
    home, elsewhere = (Tutti(tutti.folder / os.fsdecode(name)) for name in (b"home [1] 50% \xe9", b"elsewhere"))
    for place in (home, elsewhere):
        place.write("list.txt", "valid.h5\n")
        config = validated_job(place, {"validation": entry}, output=str(tutti.folder / "out"))
    loss = home.train(config).column("loss", "validation")[-1]
    own = "train.h5" if isinstance(entry, dict) else "valid.h5"
    rewrite(elsewhere, own, slice(None))
    home.write_data(*classified(seed=9), name="val-later.h5")
    figures = evaluate(elsewhere, "../out", ranks=2)
    assert figures["loss"] == pytest.approx(loss, rel=1e-5)
    assert [name.rpartition("/home ")[2] for name in figures["data"]] == [f"[1] 50% \ufffd/{own}"]
    assert own in elsewhere("evaluate", "../out").assert_done().stdout
    elsewhere("report", "../out").assert_done()
    assert f'/{own}"' in (tutti.folder / "out" / "report.html").read_text()
    (home.folder / own).unlink()
    elsewhere("evaluate", "../out").assert_error(own, "--data")


def test_a_first_fill_needs_resume_and_another_fraction_is_named(tutti):
    config = validated_job(tutti, {"validation": {"fraction": 0.25}})
    tutti.train(config)
    longer = ["--set=train.epochs=5", "--resume"]
    tutti.attempt(config, *longer, "--set=data.validation.fraction=0.5").assert_error("fraction", "0.25", "0.5")
    tutti.attempt(config, longer[0], "--set=data.input.fill=0").assert_error("fill", "--resume")
    run = tutti.train(config, *longer, "--set=data.input.fill=0")
    assert any("data.input.fill" in change for _, change in changes(run))


def test_early_stopping_may_be_added_to_a_longer_run(tutti):
    config = validated_job(tutti)
    tutti.train(config)
    run = tutti.train(config, "--set=train.epochs=5", "--set=train.early_stopping.patience=9")
    assert run.column("iteration")[-1] == 10


def test_a_stored_run_that_scored_central_crops_searches_for_its_best_anew(tutti):
    """Its model also has a layer norm over one value, which only a new run is refused."""
    copy_stored_run(tutti, "crops")
    tutti("train", "job.yaml", "--set=output=new").assert_error("single feature")
    result = tutti("train", "job.yaml", "--set=train.epochs=3").assert_done()
    assert "the search for the best validation starts again" in result.stdout
    assert evaluate(tutti, "out", "--checkpoint=best")["iteration"] == 6


@pytest.mark.parametrize("metric", ["loss", "coast/loss"])
def test_an_extra_validation_set_that_was_rewritten_needs_resume(tutti, metric):
    config = validated_job(tutti, {"extra_validation": {"coast": "coast.h5"}}, train={"epochs": 4, "metric": metric})
    tutti.write_data(*classified(16, seed=3), name="coast.h5")
    tutti.train(config)
    go_back_to(tutti, 4)
    rewrite(tutti, "coast.h5", slice(7, 8))
    tutti.attempt(config).assert_error("data.extra_validation.coast", "coast.h5", "--resume")
    assert ("search for the best" in tutti.train(config, "--resume").result.stdout) == (metric != "loss")
    go_back_to(tutti, 6)
    assert "search for the best" not in tutti.train(config).result.stdout
