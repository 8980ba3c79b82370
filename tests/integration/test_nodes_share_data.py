"""What a job asks of the file system does not grow with its nodes."""

import os
import shutil
import subprocess

import h5py
import numpy as np
import pytest

from harness import PROGRAM, ROOT, Run
from jobs import classified, job
from weights import assert_close

FILES = 24
ROWS = 20
SHARDS = {"train": "shards/part-*.h5", "batch_size": 24}


def write_shards(tutti, folder="shards", width=64, **storage):
    (tutti.folder / folder).mkdir(parents=True)
    for number in range(FILES):
        tutti.write_data(*classified(ROWS, (width,), seed=number), f"{folder}/part-{number}.h5", **storage)


def nodes(*numbers):
    return {"TUTTI_NODES": ",".join(map(str, numbers)), "OMPI_MCA_mpi_yield_when_idle": "1"}


def on_two_nodes(tutti, config):
    """The second sees the folder `node`."""
    tutti.write_job(config | {"output": "out"})
    words = [str(PROGRAM), "train", str(tutti.folder / "job.yaml")]
    second = ["-n", "1", "--wdir", str(tutti.folder / "node"), *words]
    with tutti.start(["mpirun", "--oversubscribe", "-n", "1", *words, ":", *second], nodes(0, 1)) as process:
        return tutti.finish(process)


def test_a_cache_that_takes_several_rounds_reaches_all_nodes_whole(tutti):
    write_shards(tutti, width=5003)
    config = job(SHARDS, model=[{"linear": {"units": 3}}], precision="fp64", train={"epochs": 1})
    assert_close(tutti.train(config, ranks=4, env=nodes(0, 1, 1, 2)).weights, tutti.train(config).weights, 1e-9)


def test_the_job_surveys_and_caches_each_file_once(tutti):
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", ROOT / "tests" / "scale" / "counting_calls.c"]
    subprocess.run([*compiler, "-o", tutti.folder / "counting.so", "-ldl"], check=True)
    write_shards(tutti)
    with h5py.File(tutti.folder / "names.h5", "w") as file:
        file["labels"] = np.repeat([b"c", b"a", b"b"], FILES * ROWS // 3)  # each rank finds other names
    files = {"train": {"input": SHARDS["train"], "target": "names.h5"}, "validation": {"fraction": 0.1}}

    def counted(*numbers):
        launch = {"ranks": len(numbers), "env": nodes(*numbers), "wrapper": ["env", "LD_PRELOAD=./counting.so"]}
        run = tutti.train(job(SHARDS | files, precision="fp64"), **launch)
        return run, sum(np.fromfile(tutti.folder / f"counts-{rank}", np.int64) for rank in range(len(numbers)))

    alone, (opens, look_ups, listings, read) = counted(0)
    assert opens >= FILES and look_ups >= FILES and listings >= 1 and read >= FILES * ROWS * 64 * 8
    # A node's ranks are no neighbours, and only one node has shared memory.
    spread, counts = counted(0, 1, 0, 2)
    assert (counts <= [opens, look_ups + 4, listings, read]).all(), counts
    assert spread.run_file["data"]["target"]["classes"] == ["a", "b", "c"]
    assert_close(spread.weights, alone.weights, 1e-10)
    assert spread.column("loss", "validation") == pytest.approx(alone.column("loss", "validation"))


def test_a_node_may_have_copies_that_are_stored_in_another_way(tutti):
    write_shards(tutti)
    write_shards(tutti, "node/shards", chunks=(1, 64), compression="gzip")
    config = job(SHARDS, precision="fp64")
    spread = Run(on_two_nodes(tutti, config).assert_done(), tutti.folder / "out")
    assert_close(spread.weights, tutti.train(config).weights, 1e-10)


def test_one_copy_among_shared_files_is_refused(tutti):
    write_shards(tutti)
    shutil.copytree(tutti.folder / "shards", tutti.folder / "node" / "shards", copy_function=os.symlink)
    (tutti.folder / "node" / "shards" / "part-5.h5").unlink()
    tutti.write_data(*classified(ROWS, (64,), seed=99), "node/shards/part-5.h5")
    on_two_nodes(tutti, job(SHARDS | {"memory": "64KiB"})).assert_error("part-5.h5", "another node")


@pytest.mark.parametrize("file_system", ["fuse", "nfs"])
def test_nodes_need_not_agree_on_what_stat_says_of_a_shared_file(tutti, file_system):
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", ROOT / "tests" / "integration" / "network_client.c"]
    subprocess.run([*compiler, "-o", tutti.folder / "client.so", "-ldl"], check=True)
    write_shards(tutti)
    config = job(SHARDS, precision="fp64")
    wrapper = ["env", f"CLIENT_OF={file_system}", "LD_PRELOAD=./client.so"]
    spread = tutti.train(config, ranks=2, env=nodes(0, 1), wrapper=wrapper)
    assert_close(spread.weights, tutti.train(config).weights, 1e-10)


def test_a_file_in_both_splits_is_found_whichever_node_surveys_it(tutti):
    write_shards(tutti)
    (tutti.folder / "link.h5").symlink_to(f"shards/part-{FILES - 1}.h5")
    tutti.attempt(job(SHARDS | {"validation": "link.h5"}), ranks=2, env=nodes(0, 1)).assert_error("link.h5", "too")


def test_lanes_that_are_fitted_to_the_ranks_last_through_a_resume_on_fewer(tutti):
    write_shards(tutti, chunks=(5, 64))
    config = job(SHARDS | {"memory": "64KiB"}, precision="fp64", output="out")
    first = tutti.train(config, "--set", "train.epochs=1", ranks=6, env=nodes(*range(6)))
    assert first.run_file["data"]["shuffle_ranks"] == 6
    assert "decode" not in first.result.stdout
    resumed = tutti.train(config)
    result = tutti("train", "out/run.yaml", "--set", "output=again").assert_done()
    assert "resuming" in resumed.result.stdout
    assert resumed.run_file["data"]["shuffle_ranks"] == 6
    assert_close(resumed.weights, Run(result, tutti.folder / "again").weights, 1e-10)
    tutti("train", "out/run.yaml", "--set", "data.shuffle_lanes=2").assert_error("shuffle_ranks", "shuffle_lanes")
