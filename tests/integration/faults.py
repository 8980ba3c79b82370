"""Jobs that are interrupted, killed and started again, beside the same job left alone."""

import contextlib
import os
import random
import shutil
import signal
import time
from pathlib import Path

from harness import PROGRAM, Run, command
from jobs import classified, job
from weights import assert_same_bits

MODEL = [{"linear": {"units": 300}}, "batch_norm", "tanh", {"dropout": {"rate": 0.2}}] * 2 + [{"linear": {"units": 3}}]
SYNCS = [{"every": 3}, {"average": "parameters", "every": 4}, {"every": 2, "shared_memory": False}]


def long_job(tutti, iterations=100_000_000, **sections):
    tutti.write_data(*classified(203))
    defaults = {
        "model": MODEL,
        "optimizer": {"type": "adam", "lr": 0.001},
        "schedule": {"type": "cosine", "warmup": 7},
        "train": {"iterations": iterations},
        "output": "out",
    }
    return job({"validation": "train.h5", "batch_size": 16}, **(defaults | sections))


def wait_for(condition, process, seconds=50):
    """False if the process ends first."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        if process.poll() is not None:
            return False
        time.sleep(0.0002)
    return True


def rank_processes(process):
    """The ranks that `process` is or has started, by rank."""
    found = {}
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    for pid in [process.pid, *map(int, children)]:
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/exe").resolve() == PROGRAM:
                variables = dict(
                    entry.partition(b"=")[::2] for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                )
                found[int(variables.get(b"OMPI_COMM_WORLD_RANK", 0))] = pid
    return found


@contextlib.contextmanager
def training(tutti, config, ranks, *flags, env=None):
    """A job that has got as far as its first step."""
    tutti.write_job(config)
    log = tutti.folder / "log.txt"
    # Without this, mpirun gives the survivors of a killed rank a second to end.
    launch = {"mpirun": ["--mca", "odls_base_sigkill_timeout", "0"]} if ranks > 1 else {}
    words = command("train", "job.yaml", *flags, ranks=ranks, **launch)
    with log.open("wb") as output, tutti.start(words, env, stdout=output) as process:
        wait_for(lambda: b"training: " in log.read_bytes(), process)
        yield process


def history(run, ranks):
    """What the metrics say of the training, apart from times."""
    fields = ("event", "iteration", "epoch", "samples", "lr", "score", "averaged_score", "loss")
    events = [event for rank in range(ranks) for event in run.events(rank=rank)]
    return [[event.get(field) for field in fields] for event in events if event["event"] in ("iteration", "validation")]


def kill_once(tutti, config, ranks, generator, during_write):
    """Gives whether a rank was killed, and whether that left a checkpoint half written."""
    checkpoints = tutti.folder / "out" / "checkpoints"
    with training(tutti, config, ranks) as process:
        rank = 0 if during_write else generator.randrange(ranks)
        victim = rank_processes(process).get(rank) if process.poll() is None else None
        time.sleep(generator.uniform(0, 0.08))
        if during_write:
            wait_for(lambda: any(checkpoints.glob("*.partial")), process)
        if victim:
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, signal.SIGKILL)
        status = tutti.finish(process).status
    assert status in (0, -signal.SIGKILL, 128 + signal.SIGKILL), (tutti.folder / "log.txt").read_text()
    return status != 0, any(checkpoints.glob("*.partial"))


def campaign(tutti, kills, seed):
    """Kills ranks that many times, about four times a run. Gives how many kills cut a checkpoint short."""
    generator, done, torn, runs = random.Random(seed), 0, 0, 0
    while done < kills:
        ranks, sync = (2, 2, 3, 1)[runs % 4], SYNCS[runs % len(SYNCS)]
        config = long_job(tutti, 500, sync=sync, seed=runs, checkpoint={"every": 25, "keep": 2})
        runs += 1
        unbroken = tutti.train(config | {"checkpoint": False, "output": f"unbroken-{runs}"}, ranks=ranks)
        shutil.rmtree(tutti.folder / "out", ignore_errors=True)
        for _ in range(min(4, kills - done, (kills + 1) // 2)):
            killed, is_torn = kill_once(tutti, config, ranks, generator, during_write=done % 2 == 1)
            done, torn = done + killed, torn + is_torn
        run = Run(tutti.attempt(config, ranks=ranks).assert_done(), tutti.folder / "out")
        assert_same_bits(run.weights, unbroken.weights)
        assert history(run, ranks) == history(unbroken, ranks)
        assert not list(run.output.rglob("*.partial"))
    return torn
