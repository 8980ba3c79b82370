"""A real TCP link with a speed limit: the loopback device of a network namespace of this process's own."""

import os
import subprocess
import sys

# MPI would otherwise go through shared memory.
OVER_TCP = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
INSIDE = "TUTTI_BENCH_HAS_OWN_NETWORK"


def enter_own_network() -> None:
    """Starts this program again in a new namespace, unless it is there already."""
    if INSIDE not in os.environ:
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        os.execvpe("unshare", [*unshare, sys.executable, *sys.argv], os.environ | {INSIDE: "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def connect(ranks: int, megabits: float | None) -> None:
    """From now on each rank is a node. All directions share the limit, if there is one."""
    assert INSIDE in os.environ, "this would slow down the host's own loopback device"
    os.environ.update(OVER_TCP | {"TUTTI_NODES": ",".join(map(str, range(ranks)))})
    shaping = ["tbf", "rate", f"{megabits}mbit", "burst", "256kb", "latency", "100ms"] if megabits else ["pfifo"]
    subprocess.run(["tc", "qdisc", "replace", "dev", "lo", "root", *shaping], check=True)
