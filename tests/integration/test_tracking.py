"""`tutti.track`, against MLflow's own SQLite store and W&B in its offline mode."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest

from faults import training
from harness import PROGRAM, ROOT, Result, Run, Tutti
from jobs import WIDE_MLP, classified, job
from processes import wait_until

PYTHON = ROOT / "build-trackers" / "bin" / "python"
NAME = '../<b>"é"/%s'
VALIDATED = job({"validation": "train.h5"}, train={"epochs": 4}, log={"every": 2}, output="out")


def start(tutti, *words, program=PYTHON, **variables):
    """Whatever the caller's settings, nothing leaves the test's folder."""
    if not Path(program).exists():
        pytest.skip("needs the trackers' clients: run tests/fetch-trackers.sh")
    env = {name: None for name in os.environ if name.startswith(("MLFLOW_", "WANDB_", "OTEL_"))}
    env |= {"PYTHONPATH": str(ROOT / "trainer/python"), "TUTTI": str(PROGRAM), "HOME": str(tutti.folder)}
    env |= {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db", "MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    env |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "no_proxy": "127.0.0.1"}
    # Compiling the clients anew would cost each start seconds.
    env |= {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPYCACHEPREFIX": str(PYTHON.parents[1] / "bytecode")}
    return tutti.start([str(word) for word in (program, *words)], env | variables)


def python(tutti, *words, **options):
    with start(tutti, *words, **options) as process:
        return tutti.finish(process)


def mlflow_runs(tutti):
    with contextlib.closing(sqlite3.connect(tutti.folder / "mlflow.db", timeout=30)) as store:
        runs = "select run_uuid, experiments.name, runs.name, status from runs join experiments using (experiment_id)"
        for number, project, name, status in store.execute(runs).fetchall():
            run = {"project": project, "name": name, "status": status, "curves": {}}
            for field, table in (("settings", "params"), ("tags", "tags")):
                run[field] = dict(store.execute(f"select key, value from {table} where run_uuid = ?", [number]))
            points = "select key, step, value from metrics where run_uuid = ? order by step"
            for key, *point in store.execute(points, [number]):
                run["curves"].setdefault(key, []).append(point)
            yield run


def stored(tutti, tracker):
    if tracker == "mlflow":
        return list(mlflow_runs(tutti))
    return json.loads(python(tutti, Path(__file__).with_name("wandb_runs.py")).assert_done().stdout)


def validations(run, key):
    return [[event["iteration"], event[key]] for event in run.events("validation")]


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Making its tables takes seconds."""
    tutti = Tutti(tmp_path_factory.mktemp("mlflow"))
    python(tutti, "-c", "import mlflow; mlflow.MlflowClient().search_experiments()").assert_done()
    return tutti.folder / "mlflow.db"


@pytest.fixture
def store(tutti, empty_store):
    shutil.copy(empty_store, tutti.folder)


@pytest.fixture
def run(tutti):
    """Twelve iterations, with a validation after every third."""
    tutti.write_data(*classified(20))
    return tutti.train(VALIDATED)


def add_metrics_of_the_user(run):
    path = run.output / "metrics" / "rank-0.jsonl"
    events = run.events()
    for event in events:
        if event["event"] == "validation":
            event |= {
                "losses": {NAME: 7, NAME.replace("<", ">"): 8, "plain": 9},
                "metrics": {"novel": 0.5, "gone": None},
            }
    path.write_text("".join(json.dumps(event) + "\n" for event in events) + '[damaged\n{"event": "iter')


def assert_has_curves(sent, run):
    assert sent["curves"]["validation/accuracy"] == validations(run, "accuracy")
    steps = [2, 3, 4, 6, 8, 9, 10, 12]
    losses = np.split(run.column("averaged_score"), steps[:-1])
    assert sent["curves"]["train/loss"] == [
        [step, pytest.approx(x.mean())] for step, x in zip(steps, losses, strict=True)
    ]
    # The third batch of an epoch has 4 samples.
    assert sent["curves"]["speed/samples_per_second"][1] == [3, pytest.approx(4000 / run.column("iteration_ms")[2])]
    assert sent["curves"]["validation/novel"] == [[step, 0.5] for step in (3, 6, 9, 12)]


def test_mlflow_gets_a_folder_and_then_only_what_a_resumed_job_adds(tutti, store, run):
    original = shutil.copytree(run.output, tutti.folder / "original", symlinks=True)
    add_metrics_of_the_user(run)
    python(tutti, "-m", "tutti.track", "mlflow", "out", MLFLOW_EXPERIMENT_NAME="jets").assert_done()
    (sent,) = stored(tutti, "mlflow")
    assert (sent["project"], sent["name"], sent["status"]) == ("jets", "out", "FINISHED")
    assert (sent["settings"]["optimizer.lr"], sent["settings"]["model.0.linear.units"]) == ("0.1", "7")
    assert_has_curves(sent, Run(run.result, original))
    named = {key: curve[0][1] for key, curve in sent["curves"].items() if key.startswith("validation/loss.")}
    assert (sorted(named.values()), named["validation/loss.plain"]) == ([7, 8, 9], 9)

    tutti("train", "job.yaml", "--set", "train.epochs=6").assert_done()
    moved = Run(run.result, run.output.rename(tutti.folder / "moved"))
    python(tutti, "-c", "import tutti; tutti.Run('moved').track('mlflow')", MLFLOW_EXPERIMENT_NAME="jets").assert_done()
    (sent,) = stored(tutti, "mlflow")
    assert sent["curves"]["validation/loss"] == validations(moved, "loss")
    assert (sent["settings"]["train.epochs"], sent["tags"]["now.train.epochs"]) == ("4", "6")


def test_wandb_gets_each_folder_with_its_names_and_its_ending(tutti, run):
    original = shutil.copytree(run.output, tutti.folder / "original", symlinks=True)
    add_metrics_of_the_user(run)
    diverging = job(model=[{"linear": {"units": 1}}], loss="mse", optimizer={"type": "sgd", "lr": 1e30}, output="<b>é")
    assert tutti.attempt(diverging).status == 1
    python(tutti, "-m", "tutti.track", "wandb", "out", "<b>é").assert_done()
    sent = {each["name"]: each for each in stored(tutti, "wandb")}
    assert {name: each["exit_code"] for name, each in sent.items()} == {"out": 0, "<b>é": 1}
    assert (sent["out"]["project"], sent["out"]["settings"]["optimizer.lr"]) == ("tutti", 0.1)
    assert_has_curves(sent["out"], Run(run.result, original))
    assert sent["out"]["curves"][f"validation/loss/{NAME}"][0] == [3, 7]


def test_train_sends_the_new_run_and_not_the_one_that_it_overwrites(tutti, store, run):
    script = "import tutti; tutti.train('job.yaml', set={'seed': 5}, overwrite=True, track=['mlflow', 'wandb'])"
    assert "tutti: warning" not in python(tutti, "-c", script).assert_done().stderr
    for tracker in ("mlflow", "wandb"):
        (sent,) = stored(tutti, tracker)
        assert int(sent["settings"]["seed"]) == 5
        assert sent["curves"]["validation/loss"] == validations(run, "loss")


def test_follow_sends_a_job_while_it_runs_and_goes_on_after_a_requeue(tutti, store):
    tutti.write_data(*classified(200))
    config = job(model=WIDE_MLP, train={"iterations": 10**8}, log={"every": 500, "metrics_every": 50}, output="out")
    with start(tutti, "-m", "tutti.track", "mlflow", "out", "--follow") as follower:
        assert follower.stdout.readline() == b"waiting for a run in 'out'\n"
        with training(tutti, config, 1) as process:
            wait_until(lambda: any(sent["curves"] for sent in mlflow_runs(tutti)), 40)
            process.send_signal(signal.SIGUSR1)
            assert tutti.finish(process).status == 75
        run = Run(Result(0, "", ""), tutti.folder / "out")
        end = (run.event("end")["iteration"] // 500 + 2) * 500
        tutti("train", "job.yaml", "--set", f"train.iterations={end}").assert_done()
        tutti.finish(follower).assert_done()
    (sent,) = stored(tutti, "mlflow")
    steps = [step for step, _ in sent["curves"]["train/loss"]]
    assert (sent["status"], len(set(steps)), steps[-1]) == ("FINISHED", len(steps), end)
    assert set(range(500, end, 500)) <= set(steps)


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "hangs"])
def test_a_tracker_that_is_down_does_not_hold_training_up(tutti, listens):
    tutti.write_data(*classified(20))
    tutti.write_job(VALIDATED)
    script = f"import tutti.track._live; tutti.track._live.SECONDS_TO_CATCH_UP = {3 if listens else 30}\n"
    script += "print(tutti.train('job.yaml', track='mlflow', quiet=True).metrics[-1]['status'])"
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        result = python(tutti, "-c", script, MLFLOW_TRACKING_URI=f"http://127.0.0.1:{server.getsockname()[1]}")
    assert result.assert_done().stdout == "complete\n"
    assert ("within 3 s" if listens else "cannot send") in result.stderr
    assert "To catch up, run: python -m tutti.track mlflow" in result.stderr


def test_bad_input_is_refused_before_anything_is_sent_or_trained(tutti, run):
    python(tutti, "-m", "tutti.track", "wandb", "out", "absent").assert_error("absent", "run.yaml")
    assert not (tutti.folder / "wandb").exists()
    script = "import tutti; tutti.train('job.yaml', set={'output': 'new'}, track='comet')"
    assert "no tracker 'comet'. The choices are: mlflow, wandb" in python(tutti, "-c", script).stderr
    assert not (tutti.folder / "new").exists()

    (tutti.folder / "wandb").mkdir()
    bare = "import runpy, sys, yaml; sys.path = [path for path in sys.path if '-packages' not in path]\n"
    bare += "runpy.run_module('tutti.track', run_name='__main__')"
    python(tutti, "-c", bare, "wandb", "out", program=sys.executable).assert_error("pip install wandb")
