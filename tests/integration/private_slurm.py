"""A real Slurm of two nodes, in namespaces of its own: it has loopback only, and no process outlives it."""

import contextlib
import os
import re
import subprocess

import pytest

from harness import HIDDEN_VARIABLES, PROGRAM
from processes import wait_until

UNPACKED = PROGRAM.parent / "slurm"
NAMESPACES = ["--net", "--mount", "--uts", "--ipc"]
NODES = ("n1", "n2")
# Each node claims two sockets and two GPUs, on whatever cores this machine has.
CONFIGURATION = """
ClusterName=private
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
PluginDir={plugins}
AuthInfo=socket=/run/munge.socket,cred_expire=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/%n/spool
TmpFS=/run/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/%n/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu
NodeName=DEFAULT Sockets=2 CoresPerSocket=1 ThreadsPerCore=1 Gres=gpu:2
NodeName=n1 NodeAddr=127.0.0.11 Port=7001
NodeName=n2 NodeAddr=127.0.0.12 Port=7002
PartitionName=all Nodes=ALL Default=YES
"""
START_NODE = """unshare --uts sh -c 'hostname $0 && exec slurmd -D -N $0 -d "$(command -v slurmstepd)"'"""
# A node's processes are those that have its host name. Stopped first, they cannot tell anyone of each other's end.
# Some end or fork by themselves meanwhile, so it goes on until none is left.
KILL_NODE = """
own=$(readlink "/proc/$(cat "/run/$0/slurmd.pid")/ns/uts") || exit 1
while victims=; do
  for process in /proc/[0-9]*; do
    if [ "$(readlink "$process/ns/uts")" = "$own" ]; then victims="$victims ${process#/proc/}"; fi
  done
  [ "$victims" ] || exit 0
  kill -STOP $victims
  kill -KILL $victims
done
"""
# The first process of its namespace: when its input closes, the kernel ends all the others.
START = f"""
set -e
hostname head
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm
mount --bind hosts /etc/hosts
mkdir /run/state /run/n1 /run/n2
mknod /run/gpu0 c 1 3
mknod /run/gpu1 c 1 5
mungekey --create --keyfile=/run/munge.key
munged --force --socket=/run/munge.socket --key-file=/run/munge.key --pid-file=/run/munge.pid \
  --seed-file=/run/munge.seed --log-file=/run/munge.log >&2
slurmctld -D >&2 &
{START_NODE} n1 >&2 &
{START_NODE} n2 >&2 &
echo started
read -r _
"""


class Slurm:
    def __init__(self, folder, settings=""):
        self.folder = folder
        (plugins,) = (path.parent for path in UNPACKED.glob("usr/lib/*/slurm*/libslurmfull.so"))
        hidden = (*HIDDEN_VARIABLES, "SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SINFO_", "SCANCEL_", "CUDA_", "PMI")
        programs = [UNPACKED / name for name in ("usr/bin", "usr/sbin", "bin", "sbin")]
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)} | {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": ":".join(map(str, [*programs, os.environ["PATH"]])),
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
            "TUTTI": str(PROGRAM),
            "SLURM_MPI_TYPE": "pmix",  # spares most jobs the search for it
            "OMPI_MCA_btl_tcp_if_include": "127.0.0.1/8",
            "OMPI_MCA_mpi_yield_when_idle": "1",
        }
        (folder / "slurm.conf").write_text(settings + CONFIGURATION.format(plugins=plugins))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "gres.conf").write_text("Name=gpu File=/run/gpu[0-1]\n")
        (folder / "hosts").write_text("127.0.0.1 localhost head\n127.0.0.11 n1\n127.0.0.12 n2\n")
        self.entrance = None

    @contextlib.contextmanager
    def running(self):
        words = ["unshare", *NAMESPACES, "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", START]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            open(self.folder / "daemons.log", "w") as log,
            subprocess.Popen(words, cwd=self.folder, env=self.environment, stderr=log, **pipes) as holder,
        ):
            if holder.stdout.readline() != b"started\n":
                pytest.skip(f"a private Slurm cannot start here: {self.daemon_log()}")
            inside = f"--pid=/proc/{holder.pid}/ns/pid_for_children"
            # Without --root, entering the mount namespace would leave a chroot.
            self.entrance = ["nsenter", f"--target={holder.pid}", "--root", *NAMESPACES, inside]
            wait_until(lambda: self.run("sinfo", "-hNo%t").stdout.split() == ["idle"] * 2, explain=self.daemon_log)
            yield self

    def daemon_log(self):
        return (self.folder / "daemons.log").read_text()[-3000:]

    def run(self, *words, folder=None, env=None):
        """The only way to a Slurm command, so that none can reach another cluster."""
        command = [*self.entrance, "env", f"--chdir={folder or self.folder}", *map(str, words)]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(command, env=self.environment | (env or {}), check=False, **options)

    def __call__(self, *words, **options):
        result = self.run(*words, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def kill_node(self, node):
        """As a power cut would, except that its connections are closed."""
        self("sh", "-c", KILL_NODE, node)

    def restart_node(self, node):
        self("sh", "-c", f"rm -r /run/{node}/*; {START_NODE} {node} >>daemons.log 2>&1 &")

    def submit(self, folder, *words, env=None):
        return Job(self, folder, self("sbatch", "--parsable", *words, folder=folder, env=env).strip())


class Job:
    def __init__(self, slurm, folder, number):
        self.slurm = slurm
        self.folder = folder
        self.number = number

    @property
    def log(self):
        path = self.folder / f"tutti-{self.number}.log"
        return path.read_text() if path.exists() else ""

    def facts(self):
        return dict(re.findall(r"(\w+)=(\S*)", self.slurm("scontrol", "show", "job", self.number)))

    def wait_until(self, condition):
        return wait_until(condition, 60, lambda: f"{self.log}\n{self.facts()}\n{self.slurm.daemon_log()}")

    def end(self):
        """Waits for it, and returns the job's state, its exit status and how often it was restarted."""
        self.wait_until(lambda: self.facts()["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"))
        facts = self.facts()
        return facts["JobState"], int(facts["ExitCode"].split(":")[0]), int(facts["Restarts"])


def why_slurm_cannot_start():
    if not UNPACKED.is_dir():
        return f"Slurm is not in {UNPACKED}: run tests/fetch-slurm.sh"
    if os.geteuid() != 0:
        return "slurmd needs root"
    if len(os.sched_getaffinity(0)) < 2:
        return "the nodes need two CPUs"
    return None
