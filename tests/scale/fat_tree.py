"""Runs one step of a job under SimGrid's SMPI, and asks `tutti scaling` about the same job."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

TUTTI = Path(os.environ.get("TUTTI") or Path(__file__).resolve().parents[2] / "build/tutti")
PROGRAM = TUTTI.parent / "tests/tutti_simulated_step.so"

# Two levels of switches with 64 ports: 32 nodes under each leaf, and a link from each leaf to each of 32 spines.
NODES_A_LEAF = 32
LINK_MICROSECONDS = 0.5
LONGEST_PATH = 4

SETTINGS = {
    # Flows share a link's whole bandwidth fairly. SMPI's default has the corrections of TCP on Gigabit Ethernet.
    "network/model": "CM02",
    "network/crosstraffic": "0",
    "network/TCP-gamma": "0",
    "smpi/simulate-computation": "no",
    "smpi/privatization": "no",
    "smpi/allreduce": "rdb",
    "smpi/wtime": "0",
    "contexts/stack-size": "1024",
}


@dataclass(frozen=True)
class Job:
    run_file: Path
    ranks: int
    ranks_per_node: int
    gigabits: float


def platform(nodes: int, gigabits: float) -> str:
    leaves = max(2, -(-nodes // NODES_A_LEAF))
    return f"""<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="tree" prefix="node" suffix="" radical="0-{leaves * NODES_A_LEAF - 1}" speed="1Gf"
           bw="{gigabits}Gbps" lat="{LINK_MICROSECONDS}us" sharing_policy="SPLITDUPLEX"
           loopback_bw="100GBps" loopback_lat="0.2us"
           topology="FAT_TREE" topo_parameters="2;{NODES_A_LEAF},{leaves};1,{NODES_A_LEAF};1,1"/>
</platform>
"""


def last_json(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.splitlines()[-1]


def predict(job: Job, step_ms: float) -> tuple[dict[str, float], float]:
    """The row of `tutti scaling`, and the bytes that it saw a core add in a second."""
    flags = {
        "--bandwidth": job.gigabits,
        "--latency": LONGEST_PATH * LINK_MICROSECONDS,
        "--ranks-per-node": job.ranks_per_node,
        "--step-ms": step_ms,
    }
    command = [str(TUTTI), "scaling", str(job.run_file), "--json", *(f"{key}={value}" for key, value in flags.items())]
    table = json.loads(last_json(command))
    return next(row for row in table["predictions"] if row["ranks"] == job.ranks), table["added_bytes_per_second"]


def simulate(job: Job, profile: Path, speed_up: float, add_rate: float) -> dict[str, float]:
    tree, hosts = job.run_file.with_name("tree.xml"), job.run_file.with_name("hosts")
    tree.write_text(platform(job.ranks // job.ranks_per_node, job.gigabits))
    hosts.write_text("".join(f"node{rank // job.ranks_per_node}\n" for rank in range(job.ranks)))
    launch = ["smpirun", "-np", job.ranks, "-platform", tree, "-hostfile", hosts, "--log=root.threshold:error"]
    settings = [f"--cfg={key}:{value}" for key, value in SETTINGS.items()]
    arguments = [job.run_file, profile, speed_up, job.ranks_per_node, add_rate]
    result: dict[str, float] = json.loads(last_json(list(map(str, [*launch, *settings, PROGRAM, *arguments]))))
    return result
