"""`mimeserve serve` with TorchServe's flags, and `mimeserve check --ts-config`."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..archives.sources import archives_in_store
from ..archives.temporary import temporary_folder
from ..handler.common.errors import LoadError
from ..serializers.base import is_installed
from ..server import snapshots
from ..server.config import ServerConfig
from ..server.properties import Properties, read_file
from ..server.registration import Registration
from ..server.store import without_credentials
from . import asgi
from .background import only_server
from .torchserve import ServerError

_LOCAL_FILE = Path("config.properties")


class Start(NamedTuple):
    """What the command line says."""

    flags: Mapping[str, str]
    """The properties that flags set."""
    overrides: Mapping[str, Any]
    """The fields of `ServerConfig` that our own flags set. They outrank every property."""
    ts_config: Path | None = None
    model: Path | None = None
    keeps_snapshots: bool = True


class Plan(NamedTuple):
    config: ServerConfig
    models: list[Registration]
    snapshots: snapshots.Snapshots | None
    notes: list[str]


def serve(start: Start, base: ServerConfig, in_background: bool) -> None:
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        scratch = stack.enter_context(temporary_folder())
        config, models, saver, notes = plan(start, base, scratch)
        has_pid_file = in_background or not start.model
        report_ready = stack.enter_context(only_server(in_background)) if has_pid_file else None
        for note in notes:
            print(f"mimeserve: {note}", file=sys.stderr, flush=True)
        with asgi.running(models, config, saver) as (server, _):
            # Scripts that start TorchServe wait for the first of these lines.
            print(f"Model server started.\nready on {server.url}", flush=True)
            if report_ready:
                report_ready()
            server.wait()
        raise ServerError("the server stopped unexpectedly")


def plan(start: Start, base: ServerConfig, scratch: Path) -> Plan:
    variables, flags = base.environment.variables, dict(start.flags)
    is_store = bool(start.model and archives_in_store(start.model))
    if is_store:
        flags.setdefault("model_store", str(start.model))
    folder = snapshots.folder_of(variables)
    saved = snapshots.saved_in(folder) if start.keeps_snapshots and not start.model else []
    written, notes = _choose_file(start.ts_config, saved[-1] if saved else None, flags, variables)
    properties = Properties.merge(written, flags, variables)
    for key, verdict in properties.verdicts().items():
        if verdict.stops_start:
            raise LoadError(f"{key} is {verdict}. Remove it, or stay on TorchServe")
        if verdict.status in ("not supported", "unknown"):
            notes.append(f"{key} has no effect. It is {verdict}")
    if properties.text("model_snapshot") and "load_models" in flags and "model_snapshot" in written:
        notes.append("the snapshot says which models to load, and --models has no effect")
    if is_store:
        properties.values.setdefault("load_models", "all")
    config = replace(properties.configure(base, scratch), **start.overrides)
    if start.overrides.get("tls"):  # the management key must not travel in the clear beside it
        others = {name: getattr(config, name) for name in ("management", "grpc_inference", "grpc_management")}
        plain = {name: each for name, each in others.items() if each.scheme == "http"}
        config = replace(config, **{name: each._replace(scheme="https") for name, each in plain.items()})
    if config.store is None and not start.model:
        raise LoadError("name a MODEL, or a store with --model-store or model_store in config.properties")
    if config.store and not config.store.is_dir():
        raise LoadError(f"the model store {config.store} is not a folder")
    models = properties.registrations(config)
    if start.model and not is_store:
        workers = properties.workers_at_start(config)
        models.insert(0, Registration(str(start.model.absolute()), initial_workers=workers))
    if not (is_installed("grpc") and is_installed("google") and is_installed("google.protobuf")):
        config = replace(config, grpc_inference=None, grpc_management=None)
        notes.append("gRPC is not served: install mimeserve[grpc]")
    if config.key_file:
        notes.append(f"requests need a token from {config.key_file}. --disable-token-auth turns this off")
    # A flag that opens the server must be given at each start, so a snapshot does not keep it.
    kept = written | {key: properties.text(key) for key in ("load_models", "model_store")}
    saver = snapshots.Snapshots(folder, kept) if start.keeps_snapshots and not start.model else None
    return Plan(config, models, saver, list(dict.fromkeys([*notes, *properties.notes])))


def _choose_file(
    named: Path | None, newest: Path | None, flags: Mapping[str, str], variables: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The properties to start from, and what to tell the user about them."""
    notes = []
    if from_variable := variables.get("TS_CONFIG_FILE"):
        if named and named.resolve() != Path(from_variable).resolve():
            notes.append("--ts-config has no effect, since TS_CONFIG_FILE is set")
        named = Path(from_variable)
    file = named or (_LOCAL_FILE if _LOCAL_FILE.is_file() else None)
    written = read_file(file) if file else {}
    notes += [f"reading {file}"] if file else []
    if not newest:
        return written, notes
    if named:
        if named.resolve() != newest.resolve():
            notes.append(f"the snapshot {newest} is not restored, since a configuration file is named")
        return written, notes
    snapshot = read_file(newest)
    if changed := _changed_since(snapshot, Properties.merge(written, flags, variables)):
        notes.append(f"the snapshot {newest} is not restored, since {changed} says otherwise")
        return written, notes
    notes.append(
        f"restoring {'the models of ' if file else ''}the snapshot {newest}. --ncs starts without it"
    )
    return written | {"model_snapshot": snapshot.get("model_snapshot", "")} if file else snapshot, notes


def _changed_since(snapshot: Mapping[str, str], now: Properties) -> str | None:
    """The property, if any, by which the user now asks for other models than when the snapshot was saved."""
    models, store = now.text("load_models"), now.text("model_store")
    if now.text("model_snapshot"):
        return "model_snapshot"
    before = snapshot.get("load_models", "").strip()
    if models and without_credentials(models) != without_credentials(before):
        return "--models or load_models"
    if store and Path(store).resolve() != Path(snapshot.get("model_store", "")).resolve():
        return "the model store"
    return None


def report(file: Path, base: ServerConfig) -> tuple[str, bool]:
    """A line for each key of the file, and whether a server would start with it."""
    properties = Properties.merge(read_file(file), {}, base.environment.variables)
    verdicts = properties.verdicts()
    width = max(map(len, verdicts), default=0)
    lines = [f"{key:{width}}  {verdict}" for key, verdict in verdicts.items()]
    failures = [f"{key} stops the start" for key, verdict in verdicts.items() if verdict.stops_start]
    try:
        with temporary_folder() as scratch:
            config = properties.configure(base, scratch)
        if config.store:
            properties.registrations(config)
    except LoadError as error:
        failures.append(str(error))
    return "\n".join([*lines, *properties.notes, *(f"FAILED {each}" for each in failures)]), not failures
