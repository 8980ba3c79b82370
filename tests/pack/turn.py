"""One turn of one of the benchmark's contestants, in a process that a time limit can end. Prints it as JSON."""

import json
import subprocess
import sys
from pathlib import Path

import machine
import synthetic
from contestants import WARMUP_ITERATIONS, PyTorch, Tutti
from options import run_file
from workload import load_workload, placed

GPU_ITERATIONS = {
    "embedding": 500,
    "wide-table": 50,
    "resnet50": 30,
    "gpt-small": 200,
    "byte-lstm": 200,
    "resnet20": 300,
    "convnet": 1000,
    "mlp": 2000,
    "text-classifier": 500,
}
# On the CPU a turn only shows that the benchmark works.
CPU_BATCH, CPU_WARMUP, CPU_ITERATIONS, CPU_CORES = 2, 1, 2, 1


def main(workload: str, precision: str, who: str, device: str, tf32: str) -> int:
    config = placed(load_workload(run_file(workload), 1), device, precision, tf32 == "tf32")
    if device == "cuda":
        cores, warmup, iterations = len(machine.physical_cores()), WARMUP_ITERATIONS, GPU_ITERATIONS[workload]
        config = synthetic.substitute(config, Path.cwd())
    else:
        cores, warmup, iterations = CPU_CORES, CPU_WARMUP, CPU_ITERATIONS
        config["data"]["batch_size"] = CPU_BATCH
        config = synthetic.substitute(config, Path.cwd(), max_batches=16)
    contestant = Tutti(1, cores) if who == "tutti" else PyTorch(1, cores, who == "compiled")
    try:
        turn = contestant.run(config, iterations, warmup)
    except subprocess.CalledProcessError as error:
        print(f"{contestant} ended with status {error.returncode}")
        return 1
    print(json.dumps(vars(turn)))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
