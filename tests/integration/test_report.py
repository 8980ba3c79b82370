"""`tutti report`, as a browser shows it."""

import json
import random
import re
import shutil
import signal

import h5py
import numpy as np
import pytest

from faults import long_job, training, wait_for
from harness import ROOT, Tutti
from jobs import CLASSES, classified, job
from pages import HOSTILE, PAGE_DATA, number, page_data

LOSS_CHART = "#learning svg rect"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Four epochs of three iterations, on two ranks."""
    tutti = Tutti(tmp_path_factory.mktemp("report"))
    tutti.write_data(*classified(20))
    tutti.write_data(*classified(50, seed=1), name="test.h5")
    return tutti.train(job({"validation": "test.h5"}, train={"epochs": 4}, output="out"), ranks=2)


@pytest.fixture
def run(tutti, original):
    """A copy of the original is in `out`."""
    shutil.copytree(original.output.parent, tutti.folder, symlinks=True, dirs_exist_ok=True)
    return original


def metrics(tutti, rank=0):
    return tutti.folder / "out" / "metrics" / f"rank-{rank}.jsonl"


def write_metrics(tutti, rank, ranks, iterations, /, **fields):
    """A field may be a function of the iteration."""
    fields = {"samples": 4, "etl_ms": 1, "compute_ms": 5, "sync_ms": 3, "wait_ms": 2, "iteration_ms": 10} | fields
    events = [{"event": "start", "rank": rank, "ranks": ranks, "host": f"node{rank // 8}"}]
    for iteration in range(1, iterations + 1):
        values = {key: value(iteration) if callable(value) else value for key, value in fields.items()}
        events.append({"event": "iteration", "iteration": iteration, **values})
    tutti.write(metrics(tutti, rank), "".join(json.dumps(event) + "\n" for event in events))


def data_of(tutti):
    tutti("report", "out", "--no-evaluate").assert_done()
    return page_data(tutti.folder / "out" / "report.html")


def add_losses(tutti, losses_of):
    events = [json.loads(line) for line in metrics(tutti).read_text().splitlines()]
    for event in events:
        if event["event"] in {"iteration", "validation"}:
            event["losses"] = losses_of(event)
    metrics(tutti).write_text("".join(json.dumps(event) + "\n" for event in events))


def tiles(page):
    return dict(zip(page.texts(".tiles .soft"), page.texts(".tiles b"), strict=True))


def test_a_finished_run(run, show):
    page = show()
    last = run.events("validation")[-1]
    assert page.text("h1") == "out"
    scores = f"Validation loss is {last['loss']:#.4g} and accuracy is {last['accuracy']:.1%}."
    assert f"Finished 12 iterations (4 epochs). {scores}" in page.text("#verdict")
    assert {"Loss", "Accuracy", "Learning rate", "Throughput", "Confusion matrix"} <= set(page.texts("h3"))
    speed = 1000 * 80 / sum(run.column("iteration_ms"))
    assert number(tiles(page)["Samples per second"]) == pytest.approx(speed, rel=1e-3)

    title, training_loss, validation_loss = page.hover(LOSS_CHART, x=0.5)
    assert title == "Iteration 6"
    assert number(training_loss) == pytest.approx(run.column("averaged_score")[5], rel=1e-3)
    assert number(validation_loss) == pytest.approx(run.events("validation")[1]["loss"], rel=1e-3)

    assert page.texts("#speed th")[2:7] == ["ETL", "Compute", "Wait", "Transfer", "Iteration"]
    assert [row[0] for row in page.rows("#ranks")] == ["0", "1"]
    for rank, row in enumerate(page.rows("#ranks")):
        means = [np.mean(run.column(f"{name}_ms", rank=rank)) for name in ("etl", "compute", "wait", "transfer")]
        assert [number(cell) for cell in row[2:6]] == pytest.approx(means, rel=1e-3, abs=1e-3)


def test_each_named_loss_has_its_curves(run, tutti, show):
    assert [title for title in show().texts("#learning h3") if title.startswith("Loss")] == ["Loss"]

    def losses_of(event):
        value = event["iteration"] + (100 if event["event"] == "validation" else 0)
        return {"mask": value, HOSTILE: 2 * value, "unweighted": None}

    add_losses(tutti, losses_of)
    page = show()
    assert page.texts("#learning h3")[:4] == ["Loss", f"Loss: {HOSTILE}", "Loss: mask", "Accuracy"]
    for place, factor in ((2, 2), (3, 1)):
        title, *values = page.hover(f"#learning .card:nth-child({place}) svg rect", x=0.5)
        assert (title, [number(value) for value in values]) == ("Iteration 6", [6 * factor, 106 * factor])


def test_any_number_of_named_losses_gives_a_small_page(run, tutti):
    add_losses(tutti, lambda event: {f"{event['iteration']}-{index}": 1 for index in range(1000)})
    assert sum("loss/" in name for name in data_of(tutti)["curves"]) == 64


def test_each_loss_has_a_section_of_scores(run, tutti, browser):
    tutti("report", "out").assert_done()
    path = tutti.folder / "out" / "report.html"
    text = PAGE_DATA.search(path.read_text())[1]
    data = json.loads(text)
    of_classes = data["scores"]
    data["scores"] = {key: of_classes[key] for key in ("samples", "available_samples", "data")}
    data["scores"] |= {"loss": 7, "losses": {"kind": of_classes, "mass": {"loss": 2, "mse": 3}}}
    path.write_text(path.read_text().replace(text, json.dumps(data)))
    page = browser.open(path)
    assert "on 50 samples: loss 7.000." in page.text("#scores")
    assert page.texts("[id^=scores-] h2") == ["Validation of kind", "Validation of mass"]
    assert len(page.rows("#scores-0 .matrix")) == CLASSES
    assert "loss 2.000, MSE 3.000." in page.text("#scores-1")


def test_the_confusion_matrix_is_that_of_the_weights(run, show):
    features, labels = classified(50, seed=1)
    weights = run.weights
    logits = np.tanh(features @ weights["0.weight"].T + weights["0.bias"]) @ weights["2.weight"].T + weights["2.bias"]
    expected = np.zeros((CLASSES, CLASSES), int)
    np.add.at(expected, (labels, logits.argmax(1)), 1)
    page = show()
    assert [[int(cell or 0) for cell in row[1:]] for row in page.rows(".matrix")] == expected.tolist()
    count, *names = page.hover(".matrix tbody td:nth-child(3)")
    assert count.startswith(f"{expected[0, 1]} of {expected[0].sum()}")
    assert names == ["true: 0", "predicted: 1"]


def test_without_the_data_only_the_matrix_is_missing(run, tutti, show):
    (tutti.folder / "test.h5").unlink()
    # As on another machine, where the folder in which the run trained is not there either.
    record = tutti.folder / "out" / "record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"directory": str(tutti.folder / "gone")}))
    page = show()
    assert "test.h5" in page.text("#scores")
    assert {"Loss", "Accuracy", "Confusion matrix"} & set(page.texts("h3")) == {"Loss", "Accuracy"}
    assert show("out", "--no-evaluate").texts("#scores") == []


def test_dark_and_narrow_screens(run, show):
    background = "return getComputedStyle(document.body).backgroundColor.slice(4)"
    assert number(show().run(background).split(",")[0]) > 200
    page = show(scheme="dark", width=380)
    assert number(page.run(background).split(",")[0]) < 50
    assert page.run("return document.documentElement.scrollWidth") <= 380


def test_a_regression_has_errors_and_no_matrix(tutti, show):
    features, _ = classified()
    tutti.write_data(features, features[:, :3])
    run = tutti.train(job({"validation": "train.h5"}, loss="mse", output="out"))
    page = show()
    assert number(page.text("#scores").split("MSE")[1]) == pytest.approx(run.column("loss", "validation")[-1], rel=1e-3)
    assert not {"Accuracy", "Confusion matrix"} & set(page.texts("h3"))


@pytest.mark.parametrize("classes", [1000, 50_000])
def test_many_classes_give_a_small_page(tutti, show, classes):
    features, _ = classified(1200)
    tutti.write_data(features, np.arange(1200) % 600 * (classes // 600))
    model = [{"linear": {"units": classes}}]
    tutti.train(job({"validation": "train.h5"}, model=model, train={"iterations": 1}, checkpoint=False, output="out"))
    page = show()
    assert (tutti.folder / "out" / "report.html").stat().st_size < 150_000
    if classes == 1000:
        assert page.hover("canvas", x=0.2505, y=0.5005)[1:] == ["true: 500", "predicted: 250"]
    else:
        assert "most confused of 50,000 classes" in page.text("#scores")
        assert 2 <= len(page.rows(".matrix")) <= 30


def test_names_stay_text(tutti, show):
    folder = "<img src=x onerror=alert(2)>&amp;"
    features, labels = classified()
    names = [HOSTILE, "<b>bold", "ünï"]
    tutti.write_data(features, np.array([names[label] for label in labels], h5py.string_dtype()))
    tutti.train(job({"validation": "train.h5"}, output=folder))
    op = {"op": HOSTILE, "layer": HOSTILE, "kind": "", "pass": "forward", "calls": 2, "total_ms": 3, "share": 0.5}
    tutti.write(f"{folder}/profile/ops.json", json.dumps({"iterations": 2, "ops": [op], "layers": [op]}))
    finding = {"check": HOSTILE, "rank": 1, "evidence": HOSTILE, "fix": HOSTILE, "gain": 0.42}
    tutti.write(f"{folder}/findings.json", json.dumps({"findings": [finding]}))
    page = show(folder)
    assert page.text("h1") == folder
    assert sorted(row[0] for row in page.rows(".matrix")) == sorted(names)
    assert page.rows("#ops")[0][:4] == [HOSTILE, HOSTILE, "forward", "50.0%"]
    assert page.texts("#findings .card :is(h3, .badge, p, code)") == [
        f"{HOSTILE}, on rank 1",
        "about 42% faster",
        HOSTILE,
        HOSTILE,
    ]
    assert page.text("#setup pre") == (tutti.folder / folder / "run.yaml").read_bytes().decode()
    assert page.hover(".matrix tbody td")[1].removeprefix("true: ") in names
    assert (page.texts("img"), len(page.texts("script"))) == ([], 2)


def test_damaged_findings_and_profiles_are_left_out(run, tutti, show):
    tutti.write("out/findings.json", '{"findings": [{"check": "e')
    tutti.write(
        "out/profile/ops.json", '{"ops": [7, {"op": {}, "share": "x"}], "layers": ' + "[" * 9000 + "]" * 9000 + "}"
    )
    assert "findings.json cannot be read" in show().text("header")


def test_a_running_an_interrupted_a_resumed_and_a_killed_job(tutti, show):
    config = long_job(tutti, checkpoint={"every": 20, "keep_best": False})

    def has_trained_since(iteration):
        return lambda: metrics(tutti).exists() and f'"iteration":{iteration + 50},' in metrics(tutti).read_text()

    with training(tutti, config, 1) as process:
        assert wait_for(has_trained_since(0), process)
        process.send_signal(signal.SIGSTOP)  # It keeps the folder, and leaves the cores to the browser.
        try:
            page = show()
        finally:
            process.send_signal(signal.SIGCONT)
        assert re.match(r"Running: at iteration [\d,]+ of 100,000,000, with about", page.text("#verdict"))
        assert "The checkpoint at iteration" in page.text("#scores")
        process.send_signal(signal.SIGUSR1)
        assert tutti.finish(process).status == 75
    assert show().text("header .badge") == "Interrupted"

    stopped_at = data_of(tutti)["iteration"]
    with training(tutti, config, 1) as process:
        assert wait_for(has_trained_since(stopped_at), process)
        process.kill()
        process.wait()
    page = show()
    assert page.text("header .badge") == "Unfinished"
    assert "where a job resumed" in page.text("#learning")
    assert data_of(tutti)["resumed_from"] == [stopped_at]


def test_a_resume_on_fewer_ranks_shows_those(run, tutti, show):
    tutti("train", "job.yaml", "--set", "train.epochs=6").assert_done()
    page = show()
    assert [row[0] for row in page.rows("#ranks")] == ["0"]
    assert "since iteration 12" in page.text("#speed")
    assert "missing" not in page.text("header")
    assert [point[0] for point in data_of(tutti)["curves"]["averaged_score"]["points"]] == list(range(1, 19))


def test_a_run_that_diverged(tutti, show):
    features, _ = classified()
    tutti.write_data(features, features[:, :3])
    config = job(loss="mse", optimizer={"type": "sgd", "lr": 1e12}, train={"epochs": 9})
    iteration = re.search(r"at iteration (\d+)", tutti.attempt(config).stderr)[1]
    assert f"NaN or infinity, first at iteration {iteration}." in show().text("header")


def test_the_files_of_the_first_release(tutti, show):
    shutil.copytree(ROOT / "tests/formats/version-1/sequences", tutti.folder, symlinks=True, dirs_exist_ok=True)
    page = show()
    assert {"Wait", "Transfer"} <= set(page.texts("#speed th"))
    assert "accuracy 58.3%" in page.text("#scores")


def test_a_file_cut_anywhere_gives_its_whole_lines(run, tutti):
    whole = metrics(tutti).read_bytes()
    metrics(tutti, 1).unlink()
    for length in [0, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 12)]:
        metrics(tutti).write_bytes(whole[:length])
        events = [json.loads(line) for line in whole[:length].splitlines() if line.endswith(b"}")]
        data = data_of(tutti)
        steps = [event["iteration"] for event in events if event["event"] == "iteration"]
        assert [point[0] for point in data["curves"].get("score", {"points": []})["points"]] == steps
        assert (data["status"] == "complete") == (length == len(whole) - 1)
        assert not any("damaged" in note for note in data["notes"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "Finished"),
        (lambda text: b"", "the curves are rank 1's"),
        (lambda text: text.replace(b"\n", b"\n" + b"\0" * 70_000 + b"\n[\xff\n", 1), "left out: 2"),
        (lambda text: re.sub(rb'"averaged_score":[^,}]+', b'"averaged_score":NaN', text), "12 iterations met NaN"),
        (lambda text: re.sub(rb'"loss":[^,}]+', b'"loss":null', text), "loss is not a finite number"),
    ],
    ids=["cut", "empty", "garbage", "nan", "null"],
)
def test_damage_is_named(run, tutti, show, damage, message):
    metrics(tutti).write_bytes(damage(metrics(tutti).read_bytes()))
    assert message in show().text("header")


def test_missing_ranks_and_no_iterations(run, tutti, show):
    metrics(tutti, 1).unlink()
    assert "the metrics of 1 of the 2 ranks are missing" in show().text("header")
    metrics(tutti).write_bytes(b"")
    assert "no iteration yet" in show().text("header")


def test_any_values_give_a_page(run, tutti, show):
    generator = random.Random(0)
    values = [b"null", b"-1", b"0", b"1e308", b"-1e308", b"1e-320", b"1e999", b"Infinity", b'"x"', b"[{}]", b"1e15"]
    texts = [metrics(tutti, rank).read_bytes() for rank in range(2)]
    for _ in range(6):
        for rank, text in enumerate(texts):
            changed = re.sub(
                rb"(?<=:)[\d.e-]+", lambda old: generator.choice(values) if generator.random() < 0.2 else old[0], text
            )
            metrics(tutti, rank).write_bytes(changed)
        assert show("out", "--no-evaluate").texts("#setup h2") == ["Set-up"]


def test_a_long_curve_keeps_its_mean_and_its_spike(tutti):
    write_metrics(tutti, 0, 1, 20_001, score=lambda iteration: 1000 if iteration == 12_345 else 1)
    curve = data_of(tutti)["curves"]["score"]
    assert 128 <= len(curve["points"]) <= 256
    assert (curve["points"][0][0], curve["points"][-1][1]) == (1, 20_001)
    ((first, last, _, low, high),) = [point for point in curve["points"] if point[2] != 1]
    assert (first <= 12_345 <= last, low, high) == (True, 1, 1000)
    assert curve["mean"] == pytest.approx(21_000 / 20_001)


def test_thinned_metrics_give_the_means_of_all_iterations(tutti):
    tutti.write_data(*classified(20))
    run = tutti.train(job(train={"iterations": 12}, sync={"every": 2}, log={"metrics_every": 2}, output="out"), ranks=2)
    assert run.column("mean_sync_ms") != run.column("sync_ms")
    curves = data_of(tutti)["curves"]
    seconds = 2 * sum(run.column("mean_iteration_ms")) / 1000
    assert curves["samples_per_second"]["mean"] == pytest.approx(80 / seconds, rel=1e-3)


def test_512_ranks_and_their_straggler(tutti, show):
    write_metrics(tutti, 0, 512, 3000, score=1)
    for rank in range(1, 512):
        write_metrics(tutti, rank, 512, 2)
    # Too long to be read whole. Its ETL rises from 0 to 6.
    write_metrics(tutti, 300, 512, 20_000, etl_ms=lambda iteration: 6 * iteration / 20_000, sync_ms=1, wait_ms=0)
    page = show()
    assert (tutti.folder / "out" / "report.html").stat().st_size < 300_000
    rank, host, _, etl, *_ = page.rows("#ranks")[0]
    assert (rank, host, number(etl)) == ("300", "node37", pytest.approx(3, rel=0.02))
    assert "evenly spread stretches" in page.text("#speed")
    assert page.hover("#speed .stack > .card rect", x=300.5 / 512)[0] == "Rank 300 on node37"


def test_thinned_ranks_count_by_their_iterations_and_show_a_spike(tutti, show):
    def thinned(iteration):
        return 1 if iteration <= 900 else 1000

    def number_of(event):
        return event if event <= 900 else 900 + 1000 * (event - 900)

    means = {f"mean_{name}_ms": 5 for name in ("iteration", "compute", "sync", "wait")}
    means |= {"iteration": number_of, "iterations": thinned, "mean_etl_ms": lambda event: thinned(event) / 500}
    slowest = {"slowest_iteration": number_of, "slowest_compute_ms": 5}
    # A job's first iterations are slow anyway.
    write_metrics(tutti, 0, 2, 1000, **means, **slowest, slowest_etl_ms=lambda event: 9000 * (event == 1))
    write_metrics(tutti, 1, 2, 1000, **means, **slowest, slowest_etl_ms=lambda event: 700 * (event == 950))
    rank, iteration, work, _ = show().rows("#slowest-steps")[0]
    assert (rank, number(iteration), number(work)) == ("1", 50_900, 705)
    data = page_data(tutti.folder / "out" / "report.html")
    assert [rank["etl_ms"] for rank in data["ranks"]] == pytest.approx([1.982, 1.982], abs=0.001)
    assert data["curves"]["etl_ms"]["mean"] == pytest.approx(1.982, abs=0.001)
    assert sum(first > 900 for first, *_ in data["curves"]["etl_ms"]["points"]) > 90


def test_out_names_the_page_and_several_ranks_write_it_once(run, tutti):
    assert tutti("report", "out", "--out", "page.html", ranks=2).assert_done().stdout.count("wrote 'page.html'") == 1
    assert (tutti.folder / "page.html").read_text().startswith("<!DOCTYPE html>")
    assert not (tutti.folder / "out" / "report.html").exists()


def test_overwrite_removes_the_old_page(run, tutti):
    tutti("report", "out").assert_done()
    tutti("train", "job.yaml", "--overwrite").assert_done()
    assert not (tutti.folder / "out" / "report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "facts"),
    [
        (["absent"], ["absent", "not a folder"]),
        (["job.yaml"], ["job.yaml", "not a folder"]),
        (["."], ["metrics/rank-0.jsonl"]),
        (["out", "--out", "job.yaml"], ["job.yaml", ".html"]),
        (["out", "--out", "absent/page.html"], ["absent/page.html", "--out"]),
    ],
)
def test_bad_arguments_change_nothing(run, tutti, arguments, facts):
    before = {path: path.stat().st_mtime_ns for path in tutti.folder.rglob("*")}
    tutti("report", *arguments).assert_error(*facts)
    assert {path: path.stat().st_mtime_ns for path in tutti.folder.rglob("*")} == before
