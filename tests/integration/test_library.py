"""The C++ library, through the programs in tests/library and the installed examples."""

import shutil

import numpy as np
import pytest

from harness import Run, mentions
from hosts import BUILD, built, run_program, run_sanitized
from jobs import MLP, classified, job

SHAPE = (2, 3)


def host(tutti, steps, **launch):
    """The lines that the training host prints."""
    result = run_program(tutti, built("tutti_training_host"), *steps.split(), **launch).assert_done()
    return result.stdout.splitlines()


def results(lines):
    return sorted(line.removeprefix("result ") for line in lines if line.startswith("result "))


def heard(lines, rank, kind):
    rows = [line.split()[3:] for line in lines if line.startswith(f"heard {rank} {kind} ")]
    return [(*map(int, row[:3]), float.fromhex(row[3])) for row in rows]


def write_tables(tutti):
    """The same samples for the program and for the host's source."""
    for name, rows, seed in (("train", 21, 0), ("test", 5, 1)):
        features, labels = classified(rows, SHAPE, seed)
        tutti.write_data(features, labels, f"{name}.h5")
        tutti.write(f"{name}.bin", np.column_stack([features.reshape(rows, -1), labels]).tobytes())


def table_job(data=None, **sections):
    return job({"batch_size": 10} | (data or {}), model=["flatten", *MLP], **sections)


def assert_same_weights(tutti, output, expected):
    found = Run(None, tutti.folder / output).weights
    assert found.keys() == expected.weights.keys()
    for name, values in expected.weights.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name)


@pytest.mark.parametrize(("ranks", "start"), [(1, ""), (2, ""), (2, "mpi")], ids=["alone", "mpirun", "own MPI_Init"])
def test_files_and_sources_train_as_the_program_does_again_and_again(tutti, ranks, start):
    write_tables(tutti)
    field = {"dataset": "features", "transpose": [1, 0], "mean": "auto", "std": "auto", "channel_axis": 0}
    expected = tutti.train(table_job({"validation": "test.h5", "input": field}), ranks=ranks)
    sourced = "source validation data.input.dataset=null data.target=null"
    lines = host(tutti, f"{start} output=a train {sourced} output=b train source output=c train", ranks=ranks)

    assert results(lines) == [f"{rank} of {ranks}: finished {name}" for rank in range(ranks) for name in "abc"]
    for output in "abc":
        assert_same_weights(tutti, output, expected)
    for rank in range(ranks):
        events = expected.events("iteration", rank)
        told = heard(lines, rank, "iteration")
        assert [row[:3] for row in told] == 3 * [(e["iteration"], e["epoch"], e["samples"]) for e in events]
        scores = [-1 if event["score"] is None else event["score"] for event in events]
        assert [row[3] for row in told] == pytest.approx(3 * scores, rel=1e-4)
        losses = expected.column("loss", "validation")
        assert [row[3] for row in heard(lines, rank, "validation")] == pytest.approx(3 * losses, rel=1e-4)


def test_a_source_is_split_augmented_stopped_and_resumed(tutti):
    write_tables(tutti)
    data = {"validation": {"fraction": 0.2}, "augment": {"flip": "horizontal"}}
    expected = tutti.train(table_job(data, train={"epochs": 5}), ranks=2)
    lines = host(tutti, "source stop output=a train source output=a train", ranks=2)
    assert results(lines) == [f"{rank} of 2: {end} a" for rank in (0, 1) for end in ("finished", "stopped")]
    assert [row[0] for row in heard(lines, 0, "iteration")] == list(range(1, 11))
    assert_same_weights(tutti, "a", expected)


def test_every_rank_gets_the_error_and_can_train_again(tutti):
    write_tables(tutti)
    tutti.write_job(table_job())
    faults = {
        "optimizer.rate=1": ("bad input", "optimizer.rate"),
        "source leak": ("bad input", "TrainingOptions::validation", "the training source"),
        "source:empty": ("bad input", "the training source", "no samples"),
        "source:shape": ("bad input", "the training source", "[2, -3]"),
        "source:label": ("bad input", "the training source", "row 7", "99"),
        "source:unwritten": ("bad input", "the training source", "row 7", "NaN"),
        "source:throw": ("failed", "the training source", "the instrument is off"),
        "throw": ("failed", "rank 1", "listener"),
    }
    steps = " ".join(f"{fault} output=out-{index} train" for index, fault in enumerate(faults))
    found = results(host(tutti, f"{steps} source output=good train", ranks=2))
    assert found[:2] == ["0 of 2: finished good", "1 of 2: finished good"]
    assert len(found) == 2 + 2 * len(faults)
    for kind, *facts in faults.values():
        assert sum(line.startswith(kind) and all(mentions(line, fact) for fact in facts) for line in found) == 2, found


def test_the_queue_has_no_races(tutti):
    result = run_sanitized(tutti, built("tutti_queue_races"))
    assert (result.status, result.stdout, result.stderr) == (0, "passed\n", "")


def test_the_examples_build_and_run_against_the_installed_tree(tutti):
    if not (BUILD / "cmake_install.cmake").exists() or not shutil.which("cmake"):
        pytest.skip("needs CMake and the build folder")
    run_program(tutti, "cmake", "--install", BUILD, "--prefix", tutti.folder / "first").assert_done()
    prefix = (tutti.folder / "first").rename(tutti.folder / "moved")
    (examples,) = prefix.glob("share/doc/*/examples")
    assert [str(path.relative_to(prefix)) for path in prefix.rglob("*.h")] == ["include/tutti/tutti.h"]
    run_program(tutti, "cmake", "-S", examples, "-B", "examples", f"-DCMAKE_PREFIX_PATH={prefix}").assert_done()
    run_program(tutti, "cmake", "--build", "examples").assert_done()

    trained = run_program(tutti, "examples/train", examples / "spiral.yaml", ranks=2).assert_done()
    assert float(trained.stdout.split("runs/spiral has an accuracy of ")[1].split()[0]) > 0.95
    assert run_program(tutti, "examples/predict").assert_done().stdout == "arm 0\narm 1\narm 2\n"

    (library,) = prefix.rglob("libtutti.so")
    symbols = run_program(tutti, "nm", "-DC", "--defined-only", library).assert_done().stdout.splitlines()
    assert symbols
    assert [symbol for symbol in symbols if "tutti::v1::" not in symbol or "Engine" in symbol] == []
