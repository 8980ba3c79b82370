"""What a run leaves in its folder, and what it refuses to remove."""

import pytest

from harness import Run
from jobs import classified, job
from weights import assert_same_bits, encode

OWN_FILES = ["findings.json", "metrics/rank-0.jsonl", "model.safetensors", "record.json", "run.yaml"]
CHECKPOINT = "checkpoints/iteration-000000006.h5"


@pytest.fixture(autouse=True)
def data(tutti):
    tutti.write_data(*classified())


def contents(folder):
    """Without the event files, whose names hold the time."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.parent.name != "tensorboard"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_the_folder_is_named_after_the_run_file(tutti):
    tutti.write_job(job(checkpoint=False))
    tutti.write("nested/first.try.yaml", (tutti.folder / "job.yaml").read_bytes())
    tutti("train", "nested/first.try.yaml").assert_done()
    assert sorted(contents(tutti.folder / "runs" / "first.try")) == OWN_FILES


def test_the_written_run_file_has_every_default(tutti):
    written = tutti.train(job(optimizer={"type": "adam"})).run_file
    assert (written["seed"], written["precision"], written["checkpoint"]["every"]) == (0, "fp32", "10min")
    assert written["device"] in ("auto", "cpu")
    assert (written["data"]["shuffle"], written["data"]["prefetch"]) == (True, 8)
    assert written["model"][0]["linear"]["bias"] is True
    assert written["schedule"] == {"type": "constant", "warmup": 0}
    plain = {"average": "gradients", "every": 1, "warmup": 0, "compression": "none", "outer": False}
    assert written["sync"] == plain | {"shard_optimizer": False, "overlap": True, "shared_memory": True, "timeout": 600}
    assert written["log"] == {"every": 100, "metrics_every": "auto", "progress": "auto", "tensorboard": True}
    optimizer = written["optimizer"]
    # PyYAML takes 1e-08 for text.
    assert [float(optimizer[key]) for key in ("lr", "eps", "weight_decay")] == [0.001, 1e-8, 0]
    assert optimizer["betas"] == [0.9, 0.999]


@pytest.mark.parametrize(
    ("name", "ranks"),
    [*((name, 1) for name in (*OWN_FILES, CHECKPOINT, "profile/ops.json")), ("metrics/rank-5.jsonl", 2)],
)
def test_a_users_file_under_one_of_tuttis_names_is_never_removed(tutti, name, ranks):
    tutti.write(f"earlier/{name}", "precious")
    for flags in ([], ["--overwrite"]):
        tutti.attempt(job(output="earlier"), *flags, ranks=ranks).assert_error("earlier", name)
    assert contents(tutti.folder / "earlier") == {name: b"precious"}


def test_a_folder_with_other_files_is_used(tutti):
    tutti.write("out/notes.txt", "precious")
    assert sorted(contents(tutti.train(job(output="out")).output)) == sorted([*OWN_FILES, CHECKPOINT, "notes.txt"])


def test_overwrite_removes_a_run_and_nothing_else(tutti):
    kept = ["notes.txt", "best.safetensors", "metrics/plot.svg", "metrics/rank-notes.jsonl", "checkpoints/mine.h5"]
    kept += ["report.html", "best-checkpoint.h5", "checkpoints/iteration-3-notes.partial"]
    tutti.train(job(output="out", train={"epochs": 5}), "--profile", ranks=2)
    for name in kept:
        tutti.write(f"out/{name}", "old")
    after = contents(tutti.train(job(output="out"), "--overwrite").output)
    assert sorted(after) == sorted([*OWN_FILES, CHECKPOINT, *kept])
    assert sorted(name for name, content in after.items() if content.startswith(b"old")) == sorted(kept)


def test_another_programs_weights_in_a_runs_folder_are_not_removed(tutti):
    run = tutti.train(job(output="out"))
    tutti.write("out/model.safetensors", encode(run.weights))
    before = contents(run.output)
    tutti.attempt(job(), "--overwrite").assert_error("model.safetensors", "did not write")
    assert contents(run.output) == before


def test_no_other_command_writes_over_what_a_run_read_or_wrote(tutti):
    tutti.write_data(*classified(seed=1), name="valid.h5")
    tutti.write_data(*classified(seed=2), name="new.h5")
    tutti.train(job({"validation": "valid.h5"}, output="out"))
    tutti.write("index.html", "precious")
    tutti.write("out/report.html", "precious")
    (tutti.folder / "link").symlink_to(".")
    before = contents(tutti.folder)
    unborn = ["out/previous-model.safetensors", "out/checkpoints/iteration-000000099.h5"]
    for name in ["train.h5", "link/valid.h5", "out/metrics/rank-0.jsonl", "out/record.json", *unborn]:
        tutti("predict", "out", "--data", "new.h5", "--out", name, "--overwrite").assert_error(name, "own files")
        tutti("export", "out", "--onnx", name, "--overwrite").assert_error(name, "own files")
    tutti("report", "out", "--out", "index.html").assert_error("index.html", "no report")
    tutti("report", "out").assert_error("report.html", "no report")
    assert contents(tutti.folder) == before


@pytest.mark.parametrize(
    ("change", "fact"),
    [
        ("optimizer.lrr=1", "lrr"),
        ("data.train=absent.h5", "absent.h5"),
        ("model.2.linear.units=2", "labels"),
        ("init.weights=absent.safetensors", "absent.safetensors"),
        ("init.weights=out/model.safetensors", "model.safetensors"),
        ("init.weights=./out/../out/model.safetensors", "model.safetensors"),
        ("init.weights=link.safetensors", "safetensors"),
    ],
)
def test_overwrite_removes_nothing_when_the_run_is_refused(tutti, change, fact):
    output = tutti.train(job(output="out")).output
    (tutti.folder / "link.safetensors").symlink_to("out/model.safetensors")
    before = contents(output)
    tutti.attempt(job(), "--overwrite", "--set", change).assert_error(fact)
    assert contents(output) == before


def test_a_run_can_be_repeated_in_place(tutti):
    run = tutti.train(job(output="out"))
    before = run.weights
    result = tutti("train", "out/run.yaml", "--overwrite").assert_done()
    assert_same_bits(Run(result, run.output).weights, before)


def test_the_users_own_run_file_is_never_replaced(tutti):
    tutti.write_job(job(output="."))
    tutti.write("run.yaml", b"# precious\n" + (tutti.folder / "job.yaml").read_bytes())
    tutti("train", "run.yaml", "--overwrite").assert_error("run.yaml", "Rename")


def test_a_refused_run_removes_only_the_folders_that_it_made(tutti):
    (tutti.folder / "a" / "b").mkdir(parents=True)
    for output in ("a/b/", "a/b/c/d/"):
        tutti.attempt(job({"train": "absent.h5"}, output=output)).assert_error("absent.h5")
        assert list((tutti.folder / "a").rglob("*")) == [tutti.folder / "a" / "b"]


def test_an_output_that_is_a_file_is_refused(tutti):
    tutti.write("taken", "precious")
    tutti.attempt(job(output="taken"), "--overwrite").assert_error("taken")
    assert (tutti.folder / "taken").read_text() == "precious"


@pytest.mark.parametrize("text", ["a \"b\" \\c: #d, {e} %s 'é名'", "null", "true", "007", "~"])
def test_odd_text_stays_text(tutti, text):
    # The data file has a folder of its own because the output takes the same name.
    (tutti.folder / "data").mkdir()
    tutti.write_data(*classified(), name=f"data/{text}")
    run = tutti.train(job({"train": f"data/{text}"}, model=[{"linear": {"units": 3, "name": text}}], output=text))
    written = run.run_file
    assert (written["output"], written["data"]["train"]) == (text, f"data/{text}")
    assert written["model"][0]["linear"]["name"] == text
    assert run.weights.keys() == {f"{text}.weight", f"{text}.bias"}
    assert run.event("end")["iterations"] == 6


@pytest.mark.parametrize(
    ("ranks", "sync"), [(1, {"every": 1}), (2, {"every": 1}), (2, {"average": "parameters", "every": 7})], ids=str
)
def test_a_diverging_run_fails_and_leaves_no_weights(tutti, ranks, sync):
    tutti.write_data(classified()[0], classified(seed=1)[0])
    sections = {"model": [{"linear": {"units": 5}}], "optimizer": {"type": "sgd", "lr": 1e6}, "train": {"epochs": 50}}
    result = tutti.attempt(job(loss="mse", sync=sync, **sections), ranks=ranks)
    result.assert_error("iteration", status=1)
    run = Run(result, tutti.folder / "out")
    assert not [name for name in contents(run.output) if "safetensors" in name]
    assert run.events()[0]["event"] == "start"
