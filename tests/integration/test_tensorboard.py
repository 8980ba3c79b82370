"""The event files, as TensorBoard's own reader sees them."""

import numpy as np
import pytest

from harness import Run
from jobs import classified, job

event_processing = "tensorboard.backend.event_processing"
REASON = "needs TensorBoard: run tests/fetch-python-tools.sh"
event_accumulator = pytest.importorskip(f"{event_processing}.event_accumulator", reason=REASON)
event_file_loader = pytest.importorskip(f"{event_processing}.event_file_loader", reason=REASON)
# This one is behind TensorBoard's pages.
plugin_accumulator = pytest.importorskip(f"{event_processing}.plugin_event_accumulator", reason=REASON)


@pytest.fixture(autouse=True)
def data(tutti):
    tutti.write_data(*classified(20))


def event_files(run):
    return sorted((run.output / "tensorboard").iterdir())


def scalars(run):
    """For each tag, all the (step, value) pairs in the files: none is purged."""
    reader = event_accumulator.EventAccumulator(str(run.output / "tensorboard"), purge_orphaned_data=False).Reload()
    return {tag: [(event.step, event.value) for event in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}


def recorded(run, field, kind="iteration"):
    return [(event["iteration"], np.float32(event[field])) for event in run.events(kind) if field in event]


def steps(points):
    return [step for step, _ in points]


def go_back_to(run, iteration):
    for path in (run.output / "checkpoints").iterdir():
        if int(path.stem.split("-")[1]) > iteration:
            path.unlink()
    (run.output / "model.safetensors").unlink()


def resumable(**sections):
    saves = {"every": 100, "keep": 9, "keep_best": False}
    return job({"validation": "train.h5"}, train={"iterations": 300}, checkpoint=saves, output="out", **sections)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_scalars_are_the_metrics(tutti, ranks):
    config = job({"validation": "train.h5"}, train={"iterations": 10}, schedule={"warmup": 5}, log={"every": 4})
    run = tutti.train(config, ranks=ranks)
    found = scalars(run)
    assert len(event_files(run)) == 1
    assert steps(found["train/loss"]) == list(range(1, 11))
    assert found["train/loss"] == recorded(run, "averaged_score")
    assert found["train/learning_rate"] == recorded(run, "lr")
    for field in ("loss", "accuracy"):
        assert found[f"validation/{field}"] == recorded(run, field, "validation")

    spans = [slice(0, 4), slice(4, 8), slice(8, 10)]
    for field in ("iteration_ms", "etl_ms", "compute_ms", "wait_ms", "transfer_ms"):
        means = [(span.stop, np.mean(run.column(field)[span])) for span in spans]
        np.testing.assert_allclose(found[f"speed/{field}"], means, rtol=1e-5, atol=1e-5)
    samples = np.sum([run.column("samples", rank=rank) for rank in range(ranks)], axis=0)
    rates = [(span.stop, 1000 * samples[span].sum() / sum(run.column("iteration_ms")[span])) for span in spans]
    np.testing.assert_allclose(found["speed/samples_per_second"], rates, rtol=1e-3)


def test_the_loss_is_thinned_even_where_windows_end_between_periods(tutti):
    run = tutti.train(job(train={"iterations": 21}, sync={"every": 3}, log={"metrics_every": 5}))
    assert steps(scalars(run)["train/loss"]) == [6, 12, 15, 21]


def test_a_resumed_run_has_each_step_once(tutti):
    run = tutti.train(resumable())
    unbroken = scalars(run)
    for iteration, jobs in ((200, 2), (200, 2), (100, 2)):
        go_back_to(run, iteration)
        with event_files(run)[-1].open("r+b") as killed:
            killed.truncate(killed.seek(0, 2) - 7)
        tutti.train(resumable())
        found = scalars(run)
        assert len(event_files(run)) == jobs
        assert {tag: steps(found[tag]) for tag in found} == {tag: steps(unbroken[tag]) for tag in unbroken}
        assert found["train/loss"] == unbroken["train/loss"]


def test_a_tensorboard_that_is_running_forgets_the_lost_steps(tutti):
    run = tutti.train(resumable())
    # A name from the future, as if the first job's node had a fast clock.
    event_files(run)[0].rename(run.output / "tensorboard" / "events.out.tfevents.9000000000.tutti")
    watcher = plugin_accumulator.EventAccumulator(str(run.output / "tensorboard")).Reload()
    go_back_to(run, 100)
    tutti.train(resumable(), "--set", "train.iterations=250")
    assert [event.step for event in watcher.Reload().Tensors("train/loss")] == list(range(1, 251))


def test_a_file_starts_with_its_version(tutti):
    (path,) = event_files(tutti.train(job()))
    assert next(event_file_loader.LegacyEventFileLoader(str(path)).Load()).file_version == "brain.Event:2"


def test_overwrite_removes_the_old_events_and_no_others(tutti):
    tutti.train(resumable())
    tutti.write("out/tensorboard/events.out.tfevents.1700000000.node7", b"")
    run = tutti.train(job(output="out"), "--overwrite")
    assert steps(scalars(run)["train/loss"]) == list(range(1, 7))
    assert [path.suffix for path in event_files(run)] == [".node7", ".tutti"]


def test_they_can_be_switched_off_and_on(tutti):
    run = Run(tutti.attempt(resumable(log={"tensorboard": False})).assert_done(), tutti.folder / "out")
    assert not (run.output / "tensorboard").exists()
    go_back_to(run, 100)
    assert steps(scalars(tutti.train(resumable()))["train/loss"]) == list(range(101, 301))
    go_back_to(run, 200)
    tutti.train(resumable(log={"tensorboard": False}))
    assert steps(scalars(run)["train/loss"]) == list(range(101, 201))


def test_a_validation_that_was_left_to_the_next_job_is_logged_once(tutti):
    config = resumable() | {"train": {"iterations": 4, "validate_every": 1}}
    first = tutti.folder / "out" / "checkpoints" / "iteration-000000001.h5"
    assert tutti.attempt(config, "--set=train.time_limit=0.001s").status == 75
    owing = first.read_bytes()
    run = tutti.train(config)
    expected = recorded(run, "loss", "validation")
    # As if a job had died after the checkpoint that follows that validation, and then as if before it.
    for content in (first.read_bytes(), owing):
        go_back_to(run, 1)
        first.write_bytes(content)
        tutti.train(config)
        assert scalars(run)["validation/loss"] == recorded(run, "loss", "validation") == expected
    assert steps(expected) == [1, 2, 3, 4]
