"""Prints W&B's offline runs under this directory, as JSON. It runs in the Python that has the client."""

import json
import struct
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record


def records_of(path):
    """An offline run is a log in LevelDB's form: blocks of 32 KiB, in which a record may come in pieces."""
    data, place, pieces = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if -place % 32768 < 7:
            place += -place % 32768
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pieces += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def wandb_runs():
    def values(items):
        return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}

    for path in sorted(Path().glob("wandb/offline-run-*/*.wandb")):
        run = {"settings": {}, "curves": {}}
        for record in records_of(path):
            if record.HasField("run"):
                run |= {"project": record.run.project, "name": record.run.display_name}
            if record.HasField("exit"):
                run["exit_code"] = record.exit.exit_code
            run["settings"] |= values(record.config.update)
            for key, value in values(record.history.item).items():
                run["curves"].setdefault(key, []).append([record.history.step.num, value])
        yield run


print(json.dumps(list(wandb_runs())))
