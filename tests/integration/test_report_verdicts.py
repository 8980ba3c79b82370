"""What the report makes of the curves: the chosen metric, the findings, and a comparison of runs."""

import json
import shutil

import numpy as np
import pytest
import yaml

from harness import ROOT
from jobs import WIDE_MLP, classified, job
from pages import HOSTILE, number, open_page, page_data

STEPS = np.arange(1, 401)
FALLING = 0.2 + 2 * np.exp(-STEPS / 80)
OVERFITTING, HIGH, DEAD = "Overfitting", "The learning rate looks too high", "The learning rate has died"


def write_run(tutti, folder="out", *, training=FALLING, validation=FALLING, rate=0.1, metrics=None, **settings):
    """Each curve has a value for each step, and every 20th is validated. `metrics` is a function of the step."""
    events = [{"event": "start", "ranks": 1}]
    for step, loss, validated, lr in zip(STEPS.tolist(), *np.broadcast_arrays(training, validation, rate), strict=True):
        events.append({"event": "iteration", "iteration": step, "averaged_score": loss, "lr": lr, "iteration_ms": 1})
        if step % 20 == 0:
            events.append({"event": "validation", "iteration": step, "loss": validated})
            events[-1] |= {"metrics": metrics(step)} if metrics else {}
    events.append({"event": "end", "status": "complete", "iteration": 400})
    tutti.write(f"{folder}/metrics/rank-0.jsonl", "".join(json.dumps(event) + "\n" for event in events))
    tutti.write(f"{folder}/run.yaml", yaml.safe_dump(settings | {"output": folder}))


def findings(tutti, folder="out"):
    tutti("report", folder, "--no-evaluate").assert_done()
    return [each["title"] for each in page_data(tutti.folder / folder / "report.html")["learning_findings"]]


def noisy(curve, seed, spread=0.3):
    return curve * np.random.default_rng(seed).lognormal(0, spread, len(STEPS))


CURVES = {
    "healthy": ({}, []),
    "a negative loss": ({"training": FALLING - 5, "validation": FALLING - 5}, []),
    "one bad validation": ({"validation": FALLING + (STEPS == 400)}, []),
    "noise near zero": (
        {"training": noisy(1e-6 + np.exp(-STEPS / 9), 0), "validation": 1e-9 * STEPS + np.exp(-STEPS / 9)},
        [],
    ),
    "a cosine": ({"rate": 1 + np.cos(np.pi * STEPS / 400)}, []),
    "a warm-up": ({"rate": (STEPS / 400) ** 6}, []),
    "a spike that heals": ({"training": FALLING + 900 * (STEPS == 50)}, []),
    "overfitting": ({"validation": FALLING + STEPS / 400}, [OVERFITTING]),
    "a climb": (
        {"training": noisy(FALLING + (STEPS / 300) ** 4, 1), "validation": FALLING + (STEPS / 300) ** 4},
        [HIGH],
    ),
    "an explosion": ({"training": 2.3 + 900 * (STEPS == 3), "validation": 2.3}, [HIGH]),
    "a rate that dies": ({"rate": 0.1 * 0.9**STEPS}, [DEAD]),
    "no rate": ({"rate": 0.0}, [DEAD]),
}


@pytest.mark.parametrize(("curves", "expected"), CURVES.values(), ids=CURVES)
def test_findings_on_made_up_curves(tutti, curves, expected):
    write_run(tutti, **curves)
    assert findings(tutti) == expected


def test_noise_alone_gives_no_finding(tutti):
    for seed in range(12):
        level = FALLING if seed % 2 else np.ones(400)
        write_run(tutti, training=noisy(level, seed, 0.5), validation=noisy(level, 100 + seed, 0.02))
        assert findings(tutti) == [], seed


def test_findings_on_real_runs(tutti):
    features, labels = classified(40)
    tutti.write_data(features, labels)
    tutti.write_data(*classified(200, seed=1), name="test.h5")
    memorising = job({"validation": "test.h5"}, model=WIDE_MLP, optimizer={"type": "adam", "lr": 0.003})
    tutti.train(memorising | {"train": {"epochs": 40}, "output": "memorises"})
    assert findings(tutti, "memorises") == [OVERFITTING]
    tutti.write_data(features, features[:, :3])
    assert tutti.attempt(job(loss="mse", optimizer={"type": "sgd", "lr": 50}, train={"epochs": 99})).status == 1
    assert findings(tutti) == [HIGH]


def test_the_page_leads_with_accuracy_if_that_is_chosen(tutti, show):
    tutti.write_data(*classified(20))
    run = tutti.train(job({"validation": "train.h5"}, train={"epochs": 3, "metric": "accuracy"}, output="out"))
    page = show("out", "--no-evaluate")
    assert f"Validation accuracy is {run.column('accuracy', 'validation')[-1]:.1%} and loss is" in page.text("#verdict")
    assert (page.texts(".tiles .soft")[0], page.texts("#learning h3")[0]) == ("Validation accuracy", "Accuracy")


@pytest.mark.parametrize(
    ("train", "best"),
    [
        ({"metric": "rmse/t2m"}, "0 at iteration 100"),
        ({"metric": f"coast/overlap/{HOSTILE}"}, "0.5000 at iteration 200"),
        ({"metric": "skill", "goal": "max"}, "0.5000 at iteration 200"),
    ],
)
def test_any_metric_can_lead_and_all_are_shown(tutti, show, train, best):
    def metrics(step):
        peak = 0.5 - abs(step - 200) / 1000
        parts = {f"rmse/t2m/lead_{lead}": 10 * lead for lead in (1, 2, 3)} | {
            f"rmse/{index}": 1 for index in range(600)
        }
        parts |= {"rmse/t2m": abs(step - 100), f"coast/overlap/{HOSTILE}": peak}
        return {"rmse": 3, "skill": peak, "coast/loss": 7, "coast/rmse": 4} | parts

    sets = {"extra_validation": {"coast": "coast.h5"}}
    write_run(tutti, metrics=metrics, train=train, data=sets)
    with open(tutti.folder / "out/run.yaml", "a") as file:
        file.write("metrics: [{type: dice, name: overlap}]\n")
    page = show("out", "--no-evaluate")
    assert page.texts(".tiles .soft")[0] == f"Validation {train['metric'].replace('rmse', 'RMSE')}"
    assert page.texts(".tiles .note")[0] == f"best: {best}"
    assert ["RMSE", "3.000", "4.000"] in page.rows("#metrics")
    assert page.hover("#metrics svg rect", x=2 / 3) == ["Lead time 2", "validation: 20.00"]


@pytest.fixture
def compare(tutti, browser):
    def comparison(*folders):
        assert "wrote 'comparison.html'" in tutti("report", *folders).assert_done().stdout
        return open_page(browser, tutti.folder / "comparison.html")

    return comparison


def test_a_sweep_is_ranked_and_its_settings_are_set_side_by_side(tutti, compare):
    features, _ = classified(40)
    tutti.write_data(features, features[:, :3])
    tutti.write_job(job({"validation": "train.h5"}, loss="mse", output="out"))
    tutti("sweep", "job.yaml", "--vary", "optimizer.lr=1e30,0.01,0.2").assert_done()
    assert [tutti("train", f"out/{index}.yaml").status for index in range(3)] == [1, 0, 0]
    page = compare(*sorted(tutti.folder.glob("out/*/")))
    results = page.rows("#results")
    assert [row[0] for row in results] == ["2-lr=0.2", "1-lr=0.01", "0-lr=1e30"]
    events = map(json.loads, (tutti.folder / "out/2-lr=0.2/metrics/rank-0.jsonl").read_text().splitlines())
    best = min(event["loss"] for event in events if event["event"] == "validation")
    assert number(results[0][1]) == pytest.approx(best, rel=5e-3)
    assert (results[2][1], results[2][-2:]) == ("–", ["Unfinished", HIGH])  # noqa: RUF001
    assert page.text("#verdict").startswith("2-lr=0.2 has the best validation loss")
    assert page.texts("#settings th") == ["Run", "optimizer.lr"]
    assert [float(row[1]) for row in page.rows("#settings")] == [0.2, 0.01, 1e30]
    assert page.texts("header .warn") == []


def test_a_comparison_keeps_names_as_text_and_warns_of_other_data(tutti, compare):
    folder = "<img src=x onerror=alert(2)>&amp;"
    chosen = {"metric": HOSTILE, "goal": "max"}
    write_run(tutti, "a", metrics=lambda step: {HOSTILE: step}, train=chosen, data={"validation": "a.h5"})
    write_run(tutti, folder, metrics=lambda step: {HOSTILE: 2 * step}, data={"validation": HOSTILE, HOSTILE: [1, 2]})
    page = compare("a", folder)
    assert page.text("#verdict").startswith(f"{folder} has the best validation {HOSTILE}: 800.0 at iteration 400")
    assert ["data.validation", HOSTILE, "a.h5"] in page.rows("#settings")
    assert "not validated on the same samples" in page.text("header")
    assert (page.texts("img"), len(page.texts("script"))) == ([], 2)


def test_many_runs_and_those_of_the_first_release(tutti, compare):
    shutil.copytree(ROOT / "tests/formats/version-1/sequences/out", tutti.folder / "old/out", symlinks=True)
    for index in range(12):
        write_run(tutti, f"{index}/out", validation=FALLING + 9 + index)
    page = compare(*[f"{index}/out" for index in range(12)], "old/out")
    assert [row[0] for row in page.rows("#results")] == ["old/out", *[f"{index}/out" for index in range(12)]]
    assert "the best 10 runs" in page.text("#learning")


def test_runs_that_cannot_be_compared(tutti):
    write_run(tutti, "a", loss={"type": "mse"})
    write_run(tutti, "b", loss={"type": "cross_entropy"})
    tutti.write("new/metrics/rank-0.jsonl", '{"event": "start"}\n')
    tutti("report", "a", "b").assert_error("cannot be compared", "mse", "cross_entropy")
    tutti("report", "a", "./a/").assert_error("the same run")
    tutti("report", "a", "new").assert_error("new", "no iteration")
    tutti("report", "a", "absent").assert_error("absent", "not a folder")
    assert sorted(path.name for path in tutti.folder.iterdir()) == ["a", "b", "new"]
