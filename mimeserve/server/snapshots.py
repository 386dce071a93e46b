"""TorchServe's snapshots: files of properties that say which models were registered."""

import json
import re
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import javaproperties

from ..handler.common.errors import log
from .property_keys import KEYS, WORKS
from .store import without_credentials

KEPT = 10
_NAME = re.compile(r"\d{17}-(startup|snapshot|shutdown)\.cfg")
_MARK = "Written by mimeserve"


def folder_of(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("LOG_LOCATION") or "logs", "config").absolute()


def saved_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(each for each in folder.glob("*.cfg") if _NAME.fullmatch(each.name))


class Snapshots:
    """Only the newest few of our own snapshots are kept. TorchServe's are never removed."""

    def __init__(self, folder: Path, properties: Mapping[str, str]) -> None:
        self._folder = folder
        self._properties = {key: value for key, value in properties.items() if KEYS.get(key) == WORKS}
        if not re.fullmatch(r"\$\$\w+\$\$", self._properties.get("keystore_pass", "")):
            self._properties.pop("keystore_pass", None)
        if "load_models" in self._properties:
            self._properties["load_models"] = without_credentials(self._properties["load_models"])
        self._models: dict[str, Any] | None = None

    def listener(
        self, read_models: Callable[[], dict[str, Any]], is_whole: bool = True
    ) -> Callable[[], None]:
        """A start that lacks a model is not saved, so that the next start tries that model again."""

        def save() -> None:
            nonlocal is_whole
            if not is_whole:
                is_whole = True
                return
            kind = "startup" if self._models is None else "snapshot"
            self._models = {
                name: {
                    version: {**entry, "marName": without_credentials(entry["marName"])}
                    for version, entry in versions.items()
                }
                for name, versions in read_models().items()
            }
            self._save(kind)

        return save

    def close(self) -> None:
        if self._models is not None:
            self._save("shutdown")

    def _save(self, kind: str) -> None:
        try:
            self._write(kind, self._models or {})
        except OSError as error:
            log.warning("mimeserve: cannot save a snapshot, so a restart will lose changes: %s", error)

    def _write(self, kind: str, models: dict[str, Any]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        earlier = saved_in(self._folder)
        # The newest must sort last, even if the clock was put back.
        now = int(datetime.now().strftime("%Y%m%d%H%M%S%f")[:17])
        stamp = max([now, *(int(each.name[:17]) + 1 for each in earlier)])
        path = self._folder / f"{stamp}-{kind}.cfg"
        created = int(time.time() * 1000)
        snapshot = {"name": path.name, "modelCount": len(models), "created": created, "models": models}
        properties = self._properties | {"model_snapshot": json.dumps(snapshot)}
        unfinished = path.with_suffix(".part")
        unfinished.write_text(javaproperties.dumps(properties, comments=_MARK, sort_keys=True), "latin-1")
        unfinished.replace(path)
        ours = [each for each in earlier if each.read_bytes().startswith(f"#{_MARK}".encode())]
        for each in ours[: 1 - KEPT]:
            each.unlink()
