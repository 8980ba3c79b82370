"""The Python package's `train` and `Run`, on layer lists. tests/capture has what needs PyTorch."""

import importlib
import json
import os
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import weights
from harness import HIDDEN_VARIABLES, PROGRAM, ROOT
from jobs import classified, job
from processes import is_gone, wait_until

PACKAGES = ROOT / "trainer" / "python"
ENDLESS = job(train={"iterations": 100_000_000}, output="out")
# Its output claims to be a notebook's, if the second argument says so.
SCRIPT = """
import io, json, signal, sys, tutti
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[2] == "notebook":
    sys.stdout = type("OutStream", (io.TextIOWrapper,), {"__module__": "ipykernel.iostream"})(sys.stdout.detach())
try:
    tutti.train("job.yaml", ranks=int(sys.argv[1]))
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture
def package(tutti, monkeypatch):
    for name in [name for name in os.environ if name.startswith(HIDDEN_VARIABLES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TUTTI", str(PROGRAM))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tutti.folder)
    monkeypatch.syspath_prepend(PACKAGES)
    tutti.write_data(*classified())
    return importlib.import_module("tutti")


def python(tutti, *words, path=PACKAGES, **variables):
    variables = {"PYTHONPATH": str(path), "TUTTI": str(PROGRAM), "TERM": "xterm"} | variables
    return tutti.start([sys.executable, "-c", *map(str, words)], variables, start_new_session=True)


def descendants(pid):
    children = [
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]
    return children + [grandchild for child in children for grandchild in descendants(child)]


def wait_for_steps(tutti):
    metrics = tutti.folder / "out/metrics/rank-0.jsonl"
    wait_until(lambda: metrics.exists() and b'"iteration"' in metrics.read_bytes())


def test_a_dict_trains_as_its_run_file_does_on_more_ranks_than_cores(package, tutti, capsys):
    expected = tutti.train(job())
    ranks = min(len(os.sched_getaffinity(0)) + 1, 8)
    settings = job(
        {"train": Path("train.h5"), "batch_size": np.int64(8)},
        optimizer={"type": np.str_("sgd"), "lr": np.float32(0.1), "nesterov": np.False_},
        output=Path("a folder"),
    )
    run = package.train(settings, ranks=np.int32(ranks))
    assert run.folder == tutti.folder / "a folder"
    assert run.metrics[0]["ranks"] == ranks
    assert [event["lr"] for event in run.events("iteration", rank=1)] == expected.column("lr")
    for name, values in weights.load(run.folder / "model.safetensors").items():
        assert values == pytest.approx(expected.weights[name], abs=1e-5)
    assert "done: 6 iterations" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["null", "007", "1e3", "a: [b] #c", "données 😀", '"\\n'])
def test_text_stays_text(package, tutti, name):
    os.rename("train.h5", f"{name}.h5")
    assert package.train(job({"train": f"{name}.h5"}, output=name), quiet=True).folder == tutti.folder / name


def test_a_run_file_with_changes_resumes_and_starts_again(package, tutti, capsys):
    tutti.write("-first.yaml", json.dumps(job()))
    run = package.train("-first.yaml", quiet=True)
    assert run.folder == tutti.folder / "runs/-first"
    assert capsys.readouterr().out == ""
    longer = {"train.epochs": 3, "optimizer.lr": 0.5}
    with pytest.raises(package.ProgramError, match=r"optimizer\.lr"):
        package.train("-first.yaml", set=longer)
    assert package.train("-first.yaml", set=longer, resume=True).events("start")[1]["resumed_from"] == 6
    assert len(package.train("-first.yaml", overwrite=True).events("iteration")) == 6
    assert package.train("-first.yaml", set={"output": "007"}).folder == tutti.folder / "007"


@pytest.mark.parametrize("ranks", [None, 2])
def test_an_error_is_raised_with_tuttis_message_alone(package, capsys, ranks):
    with pytest.raises(package.ProgramError) as caught:
        package.train(job(optimizer={"type": "adamm"}), ranks=ranks)
    assert str(caught.value).startswith("optimizer.type cannot be 'adamm'. Did you mean")
    assert "\n" not in str(caught.value)
    assert caught.value.status == 2
    assert "adamm" not in capsys.readouterr().err


def test_bad_arguments_are_named(package):
    for ranks in (0, 1.5, "2", True):
        with pytest.raises(ValueError, match="ranks must be"):
            package.train(job(), ranks=ranks)
    with pytest.raises(TypeError, match=r"optimizer\.betas\.1 is a set"):
        package.train(job(optimizer={"betas": [0.9, {1}]}))
    with pytest.raises(package.ProgramError, match=r"absent\.yaml"):
        package.train("absent.yaml")
    with pytest.raises(package.ProgramError, match="--hostfile takes a readable file"):
        package.train(job(), hostfile="absent")
    with pytest.raises(package.TuttiError, match="not the output folder"):
        package.Run(".")


def test_a_run_that_is_stopped_does_not_pass_for_finished(package):
    with pytest.raises(package.Interrupted):
        package.train(ENDLESS, set={"train.time_limit": "0.2s"}, quiet=True)
    run = package.Run("out")
    assert run.predict("train.h5").shape == (20, 3)
    with pytest.raises(package.TuttiError, match="has not finished"):
        run.state_dict()


def test_auto_takes_a_rank_for_each_gpu(package, tutti, monkeypatch):
    tutti.write("bin/nvidia-smi", "#!/bin/sh\nprintf 'GPU %s\\n' 0 1 2\n")
    (tutti.folder / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tutti.folder}/bin:{os.environ['PATH']}")
    assert package.train(job(), ranks="auto").metrics[0]["ranks"] in (1, 2, 4, 8)  # while they are hidden
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert package.train(job(device="cpu"), ranks="auto", overwrite=True).metrics[0]["ranks"] == 3


@pytest.mark.parametrize(("ranks", "screen"), [(1, "log"), (2, "notebook")])
def test_an_interrupt_leaves_a_checkpoint_and_no_process(tutti, ranks, screen):
    tutti.write_data(*classified())
    tutti.write_job(ENDLESS | {"log": {"every": 10**9 if screen == "notebook" else 100}})  # a bar waits for no line
    with python(tutti, SCRIPT, ranks, screen) as process:
        shown = b""
        while b"time left" not in shown and (piece := process.stdout.read1()):
            shown += piece
        started = descendants(process.pid)
        os.killpg(process.pid, signal.SIGINT)
        result = tutti.finish(process)
    assert result.status == 130, result.text
    assert len(started) >= ranks
    assert [pid for pid in started if not is_gone(pid)] == []
    assert list(tutti.folder.glob("out/checkpoints/*.h5"))
    assert "interrupted: " in result.stdout
    assert (b"\r[....." in shown) == (screen == "notebook")
    assert b"\033" not in shown


def test_the_job_checkpoints_and_ends_when_python_is_killed(tutti):
    tutti.write_data(*classified())
    tutti.write_job(ENDLESS)
    with python(tutti, SCRIPT, 2, "notebook") as process:
        wait_for_steps(tutti)
        started = descendants(process.pid)
        process.kill()
    wait_until(lambda: all(map(is_gone, started)))
    assert list(tutti.folder.glob("out/checkpoints/*.h5"))


def test_arrays_give_what_files_give_however_the_files_store_them(package, tutti):
    features, labels = classified()
    tutti.write_data(np.concatenate([features, features], axis=1).T, labels)
    stored = {"dataset": "features", "sample_axis": 1, "select": "0:5", "mean": 0.5, "std": 2}
    run = package.train(job({"input": stored, "validation": {"fraction": 0.25}}))
    expected = run.predict("train.h5")
    assert expected.shape == (20, 3)
    for data in (features, {"input": features.tolist()}, {"input": [Path("train.h5")]}):
        np.testing.assert_array_equal(run.predict(data), expected)
    np.testing.assert_allclose(run.predict(features, probabilities=True, ranks=2).sum(axis=1), 1, rtol=1e-6)
    run.predict_to("-out.h5", features, checkpoint="latest")
    with h5py.File("-out.h5") as file:
        np.testing.assert_array_equal(file["predictions"], expected)

    assert run.evaluate()["loss"] == pytest.approx(run.events("validation")[-1]["loss"], rel=1e-5)
    scores = run.evaluate({"input": features, "target": labels, "unused": labels})
    assert scores["accuracy"] == pytest.approx(np.mean(expected.argmax(axis=1) == labels))
    with pytest.raises(package.ProgramError, match=r"shape \[4\], but the model takes \[5\]"):
        run.predict(features[:, :4])
    with pytest.raises(ValueError, match="none of the run's fields, which are: input, target"):
        run.predict({"image": features})
    with pytest.raises(package.ProgramError, match="no files for the field 'target'"):
        run.evaluate({"input": features, "label": labels})
    with pytest.raises(package.TuttiError, match="no metrics of rank 5"):
        run.events(rank=5)


@pytest.mark.parametrize("first", ["logits", "predictions"])
def test_several_inputs_and_outputs_go_by_name(package, first):
    fields = {"a": {"dataset": "features"}, "b": {"dataset": "features"}, "kind": {"dataset": "labels"}}
    layers = [{"add": {"from": ["a", "b"], "name": "sum"}}, {"linear": {"units": 3, "name": first}}]
    layers.append({"linear": {"units": 1, "from": "sum", "name": "value"}})
    losses = [{"type": "cross_entropy", "output": first}, {"type": "mse", "output": "value"}]
    settings = job({"input": None, "target": None, "fields": fields}, model=layers, loss=None)
    run = package.train(settings | {"losses": [loss | {"target": "kind"} for loss in losses]})
    features, _ = classified()
    outputs = run.predict({"a": features, "b": "train.h5"})
    assert {name: values.shape for name, values in outputs.items()} == {first: (20, 3), "value": (20, 1)}
    np.testing.assert_array_equal(outputs["value"], run.predict("train.h5")["value"])
    with pytest.raises(ValueError, match="takes the fields a, b"):
        run.predict(features)


def test_a_build_folder_has_the_package_with_its_own_program(tutti):
    if not (PROGRAM.parent / "CMakeCache.txt").exists():
        pytest.skip("the program under test is not in a build folder")
    code = "import sys, tutti._program; tutti.train; print(tutti._program.program(), 'torch' in sys.modules)"
    with python(tutti, code, path=PROGRAM.parent / "python", TUTTI=None) as process:
        assert tutti.finish(process).assert_done().stdout == f"{PROGRAM} False\n"
