"""The program as built with MPICH, beside the one with Open MPI."""

import pytest

from harness import PROGRAM, Run
from hosts import built, run_program
from jobs import classified, job
from test_launch import Sandbox
from weights import assert_same_bits

UNPACKED = PROGRAM.parent / "mpich/usr"
MPIEXEC = UNPACKED / "bin/mpiexec.hydra"
LIBRARIES = {"LD_LIBRARY_PATH": ":".join(map(str, UNPACKED.glob("lib/*-linux-*")))}


def with_mpich():
    return built("tutti_mpich")


def mpiexec(tutti, ranks, *words, env=None):
    with_mpich()
    return run_program(tutti, MPIEXEC, "-launcher", "fork", "-n", ranks, *words, env=LIBRARIES | (env or {}))


@pytest.mark.parametrize(
    ("nodes", "sync"),
    [("0,0,1", {"every": 1}), ("0,1,2", {"shard_optimizer": True}), ("0,1", {"average": "parameters", "every": 2})],
    ids=str,
)
def test_mpich_gives_open_mpis_bits(tutti, nodes, sync):
    tutti.write_data(*classified())
    config = job({"validation": "train.h5"}, optimizer={"type": "adam"}, sync=sync, train={"iterations": 4})
    ranks, env = len(nodes.split(",")), {"TUTTI_NODES": nodes, "OMP_NUM_THREADS": "1"}
    expected = tutti.train(config, ranks=ranks, env=env)
    result = mpiexec(tutti, ranks, with_mpich(), "train", "job.yaml", "--set=output=mpich", env=env)
    run = Run(result.assert_done(), tutti.folder / "mpich")
    assert run.event("start")["nodes"] == len(set(nodes.split(",")))
    assert_same_bits(run.weights, expected.weights)


def test_ranks_from_the_other_mpis_launcher_are_refused(tutti):
    assert "MPICH" in mpiexec(tutti, 2, with_mpich(), "devices").assert_done().stdout
    run_program(tutti, with_mpich(), "devices", ranks=2).assert_error("2 tasks", "the mpirun of the MPI")
    mpiexec(tutti, 2, PROGRAM, "devices").assert_error("2 tasks", "the mpirun of the MPI")


def test_the_wrapper_names_the_command_for_mpich(tmp_path):
    with_mpich()
    sandbox = Sandbox(tmp_path)
    (sandbox.folder / "mpirun").symlink_to(MPIEXEC)
    result = sandbox.run("train", "job.yaml", **LIBRARIES)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "mpiexec -n RANKS" in result.stderr
