"""`tutti sweep`. test_slurm.py submits one."""

import itertools

import pytest
import yaml

from harness import ROOT
from jobs import classified, job


def files_in(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_each_combination_trains_as_set_would_have_it(tutti):
    tutti.write_data(*classified())
    config = job(model=[{"linear": {"units": 4}}, {"relu": None}, {"linear": {"units": 3}}], output="it's 007")
    tutti.write_job(config)
    optimizers = ["{type: sgd, lr: 0.5}", "{type: adam, betas: [0.8, 0.9]}"]
    flags = ["--vary", "seed=3,4,5", "--vary", f"optimizer={','.join(optimizers)}", "--set", "train.epochs=1"]
    printed = tutti("sweep", "job.yaml", *flags).assert_done().stdout
    assert "sbatch --array=0-5 launch/slurm/cpu.sbatch 'it'\\''s 007'" in printed
    tasks = [yaml.safe_load((tutti.folder / f"it's 007/{index}.yaml").read_text()) for index in range(6)]
    expected = list(itertools.product([3, 4, 5], map(yaml.safe_load, optimizers)))
    assert [(task["seed"], task["optimizer"]) for task in tasks] == expected
    assert tasks[2]["output"] == "it's 007/2-seed=4-optimizer=type_sgd_lr_0.5"

    tutti("train", "it's 007/3.yaml").assert_done()
    alone = tutti.train(config | {"seed": 4, "optimizer": expected[3][1], "train": {"epochs": 1}, "output": "alone"})
    swept = tutti.folder / tasks[3]["output"] / "model.safetensors"
    assert swept.read_bytes() == (alone.output / "model.safetensors").read_bytes()


def test_a_sweep_grows_but_never_changes_what_a_queued_task_will_read(tutti):
    sweep = ["sweep", ROOT / "configs/resnet20.yaml", "--set", "output=out", "--vary"]
    tutti(*sweep, "seed=1,2").assert_done()
    before = files_in(tutti.folder / "out")
    tutti(*sweep, "seed=1,3,4").assert_error("out/1.yaml", "another sweep")
    assert files_in(tutti.folder / "out") == before
    tutti(*sweep, "seed=1,2,3").assert_done()
    assert files_in(tutti.folder / "out").keys() == {*before, "2.yaml"}
    assert tutti("sweep", "out/2.yaml", "--vary", "seed=5,6").assert_done().stdout.count("trains into") == 2


@pytest.mark.parametrize(
    ("variations", "facts"),
    [
        (["optimizer.rl=1,2"], ["rl", "Did you mean"]),
        (["optimizer.lr=0.1,-1"], ["optimizer.lr", "-1"]),
        (["optimizer.lr=[0.1,0.2]"], ["two values"]),
        (["seed=1,1"], ["twice"]),
        (["seed"], ["KEY=A,B"]),
        (["output=a,b"], ["folder of its own"]),
        (["optimizer.lr=1,2", "optimizer={type: sgd},{type: adam}"], ["both", "optimizer.lr"]),
        ([f"{key}={','.join(map(str, range(1, 41)))}" for key in ("seed", "train.epochs")], ["1000"]),
    ],
)
def test_a_mistake_in_any_run_writes_nothing(tutti, variations, facts):
    tutti.write_job(job(output="out"))
    tutti("sweep", "job.yaml", *[f"--vary={each}" for each in variations]).assert_error(*facts)
    assert not (tutti.folder / "out").exists()
