"""The cores to run on, and what to call the hardware."""

import os
import platform
import re
from pathlib import Path


def physical_cores() -> list[int]:
    """One CPU number for each physical core in the affinity mask, socket by socket."""
    cores: dict[tuple[int, str], int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
        if not topology.exists():  # Some sandboxes hide it.
            cores[0, str(cpu)] = cpu
            continue
        socket = int((topology / "physical_package_id").read_text())
        cores.setdefault((socket, (topology / "thread_siblings_list").read_text()), cpu)
    return [cpu for _, cpu in sorted((socket, cpu) for (socket, _), cpu in cores.items())]


def processor() -> str:
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M))
    if len(facts) < 3:
        return platform.machine()
    # Virtual machines often give a name that does not tell the generation.
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"


def memory_gib() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
