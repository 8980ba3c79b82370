"""For wheel.sh: uses the installed package as docs/pytorch.md does. With --alone, it also checks what the job loads."""

import os
import re
import sys
import threading
from pathlib import Path

import h5py
import torch

import tutti

# What every manylinux wheel may expect of the system.
BASICS = r"ld-linux|lib(c|m|mvec|dl|rt|pthread|resolv|util|nss_\w+|stdc\+\+|gcc_s|z)\.so"
# Open MPI tries the drivers of InfiniBand where they are installed, and does without them elsewhere.
NETWORK_DRIVERS = r"lib(ibverbs|rdmacm|mlx5|efa|nl-3|nl-route-3)\.so"
FROM_SYSTEM = re.compile(f"{BASICS}|{NETWORK_DRIVERS}")


def descendants(pid: int) -> list[int]:
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return children + [grandchild for child in children for grandchild in descendants(child)]


def watch(loaded: dict[int, set[str]], done: threading.Event) -> None:
    """Notes the program and the libraries of mpirun and of each rank."""
    while not done.wait(0.05):
        try:
            for pid in descendants(os.getpid()):
                text = Path(f"/proc/{pid}/maps").read_text()
                if re.search(r"/(libmpi|libprrte|libopen-rte)\.so", text):
                    libraries = re.findall(r"(?m) r-xp .*? (/.*)$", text)
                    loaded.setdefault(pid, set()).update(libraries)
        except OSError:  # a process has ended
            continue


def check_loaded(loaded: dict[int, set[str]]) -> None:
    assert len(loaded) >= 3, "mpirun and the two ranks were not all seen"
    files = set().union(*loaded.values())
    own = {file for file in files if file.startswith(f"{os.path.realpath(sys.prefix)}/")}
    for name in ("bin/tutti", "libmpi", "libhdf5", "libdnnl", "libblis", "libhwloc"):
        assert any(name in file for file in own), name
    foreign = [file for file in files - own if not FROM_SYSTEM.match(os.path.basename(file))]
    assert not foreign, foreign
    print(f"{len(own)} files came from the environment. From the system:", *sorted(map(os.path.basename, files - own)))


def main() -> None:
    assert Path(tutti.__file__).is_relative_to(sys.prefix)
    torch.manual_seed(0)
    points = torch.randn(512, 2)
    sides = (points[:, 0] * points[:, 1] > 0).long()
    with h5py.File("points.h5", "w") as file:
        file["point"], file["side"] = points.numpy(), sides.numpy()

    nn = torch.nn
    model = nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Linear(32, 2))
    tutti.capture(
        model,
        "model.tutti",
        example={"point": points[:4], "side": sides[:4]},
        inputs=["point"],
        loss=lambda model, batch: nn.functional.cross_entropy(model(batch["point"]), batch["side"]),
    )
    fields = {"point": {"dataset": "point"}, "side": {"dataset": "side"}}
    settings = {
        "model": {"file": "model.tutti"},
        "data": {"train": "points.h5", "fields": fields, "batch_size": 64},
        "optimizer": {"type": "adam", "lr": 0.003},
        "train": {"iterations": 4000},
    }
    loaded: dict[int, set[str]] = {}
    done = threading.Event()
    threading.Thread(target=watch, args=(loaded, done), daemon=True).start()
    run = tutti.train(settings, ranks=2, quiet=True)
    done.set()
    assert len(run.events("iteration", rank=1)) == 4000

    model.load_state_dict(run.state_dict())
    logits = model.eval()(points).detach()
    torch.testing.assert_close(torch.from_numpy(run.predict(points)), logits, rtol=1e-4, atol=1e-4)
    accuracy = float((logits.argmax(1) == sides).float().mean())
    print(f"the captured model trained on two ranks, to an accuracy of {accuracy:.3f}")
    assert accuracy > 0.9
    if "--alone" in sys.argv:
        check_loaded(loaded)


if __name__ == "__main__":
    main()
