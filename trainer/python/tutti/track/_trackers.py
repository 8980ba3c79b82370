"""A run in each tracker, through its own client. The clients' own variables say where that is."""

import importlib.util
import json
import os
import re
import time
import zlib
from collections.abc import Sequence
from typing import Protocol

from tutti.errors import TuttiError
from tutti.track._history import Row, Status

DEFAULT_PROJECT = "tutti"


class Tracker(Protocol):
    sent: int  # the last step that it has

    def __init__(self, identity: str, name: str, settings: dict[str, object]) -> None:
        """Finds the run of that identity, or creates it."""

    def log(self, rows: Sequence[Row]) -> None: ...

    def close(self, status: Status) -> None: ...


def _mlflow_key(name: str) -> str:
    """MLflow takes few characters, and may use a key as a path. A checksum keeps changed names apart."""
    group, slash, rest = name.partition("/")
    key = group + slash + rest.replace("/", ".")
    allowed = re.sub(r"[^\w./ -]|(?<![^/])\.|/$", "_", key)[:200]
    return key if allowed == key else f"{allowed}-{zlib.crc32(name.encode(errors='replace')):08x}"


class Mlflow:
    def __init__(self, identity: str, name: str, settings: dict[str, object]) -> None:
        import mlflow

        self.client = mlflow.MlflowClient()
        experiment = self._experiment()
        found = self.client.search_runs([experiment], f"tags.`tutti.id` = '{identity}'", max_results=1)
        run = found[0] if found else self.client.create_run(experiment, tags={"tutti.id": identity}, run_name=name)
        self.id = run.info.run_id
        self.sent = int(run.data.tags.get("tutti.step", 0))
        texts = {_mlflow_key(key): str(value)[:6000] for key, value in settings.items()}
        first = run.data.params
        new = [mlflow.entities.Param(key, text) for key, text in texts.items() if key not in first]
        # A parameter cannot change, but a resumed job may have another length or rate.
        changed = [
            mlflow.entities.RunTag(f"now.{key}", text) for key, text in texts.items() if first.get(key, text) != text
        ]
        self.client.log_batch(self.id, params=new, tags=changed, synchronous=True)
        self.client.update_run(self.id, status="RUNNING")

    def _experiment(self) -> str:
        import mlflow

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return number
        name = name or DEFAULT_PROJECT
        if self.client.get_experiment_by_name(name) is None:
            try:
                self.client.create_experiment(name)
            except mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run of a sweep may have been first
                    raise
        return str(self.client.get_experiment_by_name(name).experiment_id)

    def log(self, rows: Sequence[Row]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [Metric(_mlflow_key(name), value, now, step) for step, row in rows for name, value in row.items()]
        self.client.log_batch(self.id, metrics=metrics, synchronous=True)
        self.client.set_tag(self.id, "tutti.step", rows[-1].step, synchronous=True)

    def close(self, status: Status) -> None:
        if ending := {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}.get(status):
            self.client.set_terminated(self.id, ending)


class Wandb:
    def __init__(self, identity: str, name: str, settings: dict[str, object]) -> None:
        import wandb

        # W&B would fetch what such a text names.
        links = {key: json.dumps(value) for key, value in settings.items() if str(value).startswith("wandb-artifact:")}
        self.run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            id=identity,
            name=name,
            resume="allow",
            reinit="create_new",
            # This process does not train, so its output, its machine and its code would mislead.
            settings=wandb.Settings(
                console="off",
                quiet=True,
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )
        self.run.config.update(settings | links, allow_val_change=True)
        self.sent = self.run.step - 1

    def log(self, rows: Sequence[Row]) -> None:
        for step, values in rows:
            self.run.log(values, step=step, commit=True)

    def close(self, status: Status) -> None:
        self.run.summary["status"] = status
        self.run.finish(exit_code=int(status == "failed"))


# By the name of the client's module.
TRACKERS: dict[str, type[Tracker]] = {"mlflow": Mlflow, "wandb": Wandb}


def tracker_named(name: str) -> type[Tracker]:
    if name not in TRACKERS:
        raise TuttiError(f"there is no tracker '{name}'. The choices are: {', '.join(TRACKERS)}")
    client = importlib.util.find_spec(name)
    if client is None or client.origin is None:  # W&B's folder of logs would pass for a package
        raise TuttiError(f"the tracker's client is not installed. Run: pip install {name}")
    return TRACKERS[name]


def fail_quickly() -> None:
    """For a process of Tutti's own. By default, MLflow tries for minutes before it says that its server is down."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
