"""`tutti doctor` on faults that show without timing. Its trials here are too short for the checks that go by time."""

import json
import os
import shlex
import subprocess

import numpy as np
import pytest

from faults import long_job, wait_for
from harness import command, stand_in
from jobs import CLASSES, classified, job

FIRST_CPU = str(min(os.sched_getaffinity(0)))
ONE_CORE = ("taskset", "-c", FIRST_CPU)
QUICK = ("--seconds", "0.05")
# Whether cores are idle or too few depends on the machine.
PLACEMENT = {"threads", "sharing"}


def examine(tutti, config, *flags, **launch):
    """The findings by check."""
    tutti.write_job({"output": "out"} | config)
    result = tutti("doctor", "job.yaml", "--json", *QUICK, *flags, **launch).assert_done()
    findings = json.loads(result.stdout)["findings"]
    assert all(finding.keys() == {"check", "rank", "evidence", "fix", "gain"} for finding in findings)
    return {finding["check"]: finding for finding in findings}


def beyond_placement(findings):
    return findings.keys() - PLACEMENT


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def plain(tutti):
    tutti.write_data(*classified(200))
    return job({"validation": "train.h5"})


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_sound_job_has_no_finding_and_nothing_is_written(tutti, plain, ranks):
    assert beyond_placement(examine(tutti, plain, ranks=ranks)) == set()
    assert {path.name for path in tutti.folder.iterdir()} == {"job.yaml", "train.h5", "copy-of-train.h5"}


@pytest.mark.parametrize(("precision", "check"), [("fp64", "precision"), ("fp16", "fallback")])
def test_a_slow_precision_is_named_and_its_fix_can_be_pasted(tutti, plain, precision, check):
    findings = examine(tutti, plain, "--set", f"precision={precision}")
    assert beyond_placement(findings) == {check}
    assert findings[check]["rank"] is None
    assert (
        beyond_placement(examine(tutti, plain | {"precision": precision}, *shlex.split(findings[check]["fix"])))
        == set()
    )


def test_eight_threads_on_one_core(tutti, plain):
    findings = examine(tutti, plain, wrapper=ONE_CORE, env={"OMP_NUM_THREADS": "8"})
    assert findings.keys() == {"threads"}
    assert "8 threads" in findings["threads"]["evidence"]
    assert findings["threads"]["fix"] == "export OMP_NUM_THREADS=1"


def test_two_ranks_on_one_core_are_one_finding(tutti, plain):
    findings = examine(tutti, plain, ranks=2, mpirun=["--bind-to", "none"], wrapper=ONE_CORE)
    assert findings.keys() == {"sharing"}
    assert findings["sharing"]["rank"] is None


def test_cores_that_the_binding_leaves_idle(tutti, plain):
    env = {"SLURM_JOB_CPUS_PER_NODE": "64", "TUTTI_MEASUREMENTS": "measured.json"}
    findings = examine(tutti, plain, wrapper=ONE_CORE, env=env)
    if 0 < json.loads((tutti.folder / "measured.json").read_text())["ranks"][0]["quota"] < 2:
        pytest.skip("this container's CPU quota leaves no second core")
    assert "bound" in findings["threads"]["evidence"]


def test_a_fault_on_one_rank_names_it(tutti, plain):
    if "vector level: baseline" in tutti.train(plain).result.stdout:
        pytest.skip("this CPU has only the generic kernels")
    only_rank_1 = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" = 1 ] && export TUTTI_VECTOR_LEVEL=baseline; exec "$@"', "sh"]
    assert examine(tutti, plain, ranks=2, wrapper=only_rank_1)["backend"]["rank"] == 1


def test_an_old_blis_kernel(tutti, plain):
    env = {"BLIS_ARCH_TYPE": "penryn"}
    start = tutti.train(plain, env=env).event("start")
    if start["blis_kernel"] != "penryn" or start["vector_level"] == "baseline":
        pytest.skip("this CPU has no better kernel, or not that one")
    assert "penryn" in examine(tutti, plain, env=env)["backend"]["evidence"]


def test_a_large_dense_table_in_a_container_with_an_odd_name(tutti):
    random = np.random.default_rng(0)
    tutti.write_data(random.integers(1000, size=(64, 4)), random.integers(CLASSES, size=64))
    name = 'ta"ble\\ \u00e9<'
    table = {"sequential": {"layers": [{"embedding": {"rows": 70_000, "width": 16, "name": name}}, "mean_over_time"]}}
    config = job(model=[table, {"linear": {"units": CLASSES}}])
    finding = examine(tutti, config)["architecture"]
    assert name in finding["evidence"]
    assert beyond_placement(examine(tutti, config, *shlex.split(finding["fix"]))) == set()


def test_a_plan_near_the_gpus_memory_and_ranks_that_share_it(tutti):
    tutti.write_data(*classified(8))
    config = job(model=[{"linear": {"units": 512}}, {"linear": {"units": 256}}, {"linear": {"units": CLASSES}}])
    env = stand_in(1) | {"TUTTI_MEASUREMENTS": "measured.json"}
    findings = examine(tutti, config, ranks=2, env=env)
    assert "memory" not in findings
    assert "fallback" not in findings
    assert "sharing" in findings
    planned = json.loads((tutti.folder / "measured.json").read_text())["ranks"][0]["planned_bytes"]
    assert "memory" in examine(tutti, config | {"gpu": {"memory_limit": f"{planned * 1.2:.0f}B"}}, env=env)


def test_a_gpu_that_is_not_used_and_why(tutti, plain):
    evidence = examine(tutti, plain, env={"TUTTI_CUDA_MODULE": "lost.so"})["backend"]["evidence"]
    assert "lost.so" in evidence


@pytest.mark.parametrize("shuffle", [{}, {"shuffle_window": "all"}, {"shuffle": False}])
def test_streamed_data_with_class_names_and_a_measured_mean(tutti, shuffle):
    features, labels = classified(3000)
    tutti.write_data(features, np.array([b"ant", b"bee", b"cow"])[np.sort(labels)], chunks=(16, 5), compression="gzip")
    data = {"input": {"dataset": "features", "mean": "auto"}, "memory": "32KiB"} | shuffle
    assert beyond_placement(examine(tutti, job(data, sync={"every": 100}))) == set()


def test_an_ordinary_run_ends_with_its_top_finding_and_the_doctor_leaves_it_alone(tutti, plain):
    config = plain | {"precision": "fp64", "output": "out"}
    run = tutti.train(config)
    findings = json.loads((run.output / "findings.json").read_text())["findings"]
    assert "precision" in [finding["check"] for finding in findings]
    headline, fix, _gain = run.result.stdout.splitlines()[-3:]
    assert headline.startswith(f"doctor: {findings[0]['check']}: ")
    assert fix.endswith(findings[0]["fix"])

    before = contents(run.output)
    text = tutti("doctor", "job.yaml", *QUICK).assert_done().stdout
    assert "fix:  --set precision=fp32" in text
    assert contents(run.output) == before


def test_a_running_job_has_its_findings_and_can_be_examined(tutti):
    config = long_job(tutti, precision="fp64", log={"every": 10**9})
    tutti.write_job(config)
    with tutti.start(command("train", "job.yaml"), {"OMP_NUM_THREADS": "1"}, stdout=subprocess.DEVNULL) as training:
        assert wait_for((tutti.folder / "out" / "findings.json").exists, training)
        assert "precision=fp32" in (tutti.folder / "out" / "findings.json").read_text()
        result = tutti("doctor", "job.yaml", "--json", *QUICK, env={"OMP_NUM_THREADS": "1"}).assert_done()
        assert "precision=fp32" in result.stdout
        assert training.poll() is None


def test_bad_input_is_an_error_with_nothing_on_stdout(tutti, plain):
    tutti.write_job(plain)
    for flags, fact, ranks in [
        (["--set", "data.train=lost.h5"], "lost.h5", 2),
        (["--set", "optimiser.lr=1"], "optimizer", 1),
        (["--seconds", "0"], "--seconds", 1),
        (["--seconds", "nan"], "--seconds", 1),
    ]:
        result = tutti("doctor", "job.yaml", "--json", *flags, ranks=ranks)
        result.assert_error(fact)
        assert result.stdout == ""
