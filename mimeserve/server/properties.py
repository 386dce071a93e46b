"""Reads config.properties and the TS_* variables as TorchServe does."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import javaproperties

from ..archives.sources import is_archive
from ..handler.common.errors import LoadError
from ..handler.config.environment import Environment, whole_number
from ..handler.config.settings import TORCHSERVE_BYTES
from ..machine import processors
from . import tls
from .config import KEY_FILE, Address, Cors, ServerConfig, Tls
from .property_keys import NO_WORKFLOWS, VARIABLES, Verdict, verdict_on
from .registration import Registration
from .store import without_credentials

_REFERENCE = re.compile(r"\$\$([^$]+)\$\$")
_ALIAS = re.compile(r"([^=/:]+)=(.+)")
_NUMBERS = ("minWorkers", "maxWorkers", "batchSize", "maxBatchDelay", "responseTimeout", "startupTimeout")
_OTHER_FIELDS = ("marName", "defaultVersion", "runtimeType", "handler")
# Each API's port by default, and in an address that names none, for HTTP and for HTTPS.
_PORTS = {"inference": (8080, 80, 443), "management": (8081, 8081, 8444), "metrics": (8082, 8082, 8445)}
_GRPC_PORTS = {"inference": 7070, "management": 7071}


def read_file(path: Path) -> dict[str, str]:
    """The keys and values, with each `$$NAME$$` still in place."""
    try:
        with path.open("rb") as file:
            return dict(javaproperties.load(file))
    except (OSError, ValueError) as error:
        raise LoadError(f"cannot read {path}: {error}") from None


@dataclass
class Properties:
    values: dict[str, str]
    notes: list[str] = field(default_factory=list)
    """What the user should be told at start."""

    @classmethod
    def merge(
        cls, written: Mapping[str, str], flags: Mapping[str, str], variables: Mapping[str, str]
    ) -> "Properties":
        """Flags outrank the file. Variables outrank both, if the file lets them."""
        merged = cls({key: _expand(key, value, variables) for key, value in written.items()} | dict(flags))
        for variable, key in VARIABLES.items():
            if variable not in variables:
                continue
            needed = ["enable_envvars_config", *(["use_env_allowed_urls"] if key == "allowed_urls" else [])]
            if missing := [f"{name}=true" for name in needed if not merged.is_on(name)]:
                merged.notes.append(
                    f"{variable} has no effect without {' and '.join(missing)} in config.properties"
                )
            else:
                merged.values[key] = variables[variable]
        return merged

    def text(self, key: str, default: str = "") -> str:
        return self.values.get(key, "").strip() or default

    def number(self, key: str, default: int) -> int:
        return whole_number({key: self.text(key)}, key, default)

    def is_on(self, key: str, default: bool = False) -> bool:
        value = self.values.get(key) or str(default)
        if value.lower() not in ("true", "false"):
            raise LoadError(f"{key}: expected true or false, found {value!r}")
        return value.lower() == "true"

    def verdicts(self) -> dict[str, Verdict]:
        found = {key: verdict_on(key) for key, value in self.values.items() if value.strip()}
        if "workflow_store" in found and any(Path(self.text("workflow_store")).glob("*.war")):
            found["workflow_store"] = NO_WORKFLOWS
        if any(each.endswith(".war") for each in self._list("load_models")):
            found["load_models"] = NO_WORKFLOWS
        return found

    def configure(self, base: ServerConfig, scratch: Path) -> ServerConfig:
        """`base` with what these properties say. Keys for TLS may be written into `scratch`."""
        addresses = {api: self._address(api) for api in _PORTS}
        if not self.is_on("enable_metrics_api", True):
            del addresses["metrics"]
        grpc = {api: self._grpc_address(api) for api in _GRPC_PORTS}
        is_secure = any(each.scheme == "https" for each in [*addresses.values(), *grpc.values()])
        origin = self.text("cors_allowed_origin")
        cors = Cors(origin, self.text("cors_allowed_methods"), self.text("cors_allowed_headers"))
        variables = self._variables(base.environment)
        withheld = self._pattern("blacklist_env_vars", self.text("blacklist_env_vars"))
        inherited = {
            name: value
            for name, value in base.environment.variables.items()
            if name not in VARIABLES and not withheld.fullmatch(name)
        }
        return replace(
            base,
            replaces_torchserve=True,
            environment=Environment.of({**base.environment.variables, **variables}),
            worker_variables=inherited | variables,
            host=addresses["inference"].host,
            port=addresses["inference"].port,
            scheme=addresses["inference"].scheme,
            management=addresses["management"],
            metrics=addresses.get("metrics"),
            grpc_inference=grpc["inference"],
            grpc_management=grpc["management"],
            tls=self._tls(scratch, is_secure),
            cors=cors if origin else None,
            key_file=None if self.is_on("disable_token_authorization") else Path(KEY_FILE).absolute(),
            token_minutes=self._minutes(),
            enables_model_api=self.is_on("enable_model_api"),
            allowed_urls=tuple(
                self._pattern("allowed_urls", url).pattern for url in self._list("allowed_urls")
            ),
            store=Path(self.text("model_store")).absolute() if self.text("model_store") else None,
            model_defaults=self._model_defaults(base.environment) | dict(base.model_defaults),
            models={
                name: {version: self._numbers("models", entry) for version, entry in versions.items()}
                for name, versions in _versions("models", self._json("models")).items()
            },
            default_handler=self.text("default_service_handler"),
            installs_requirements=self.is_on("install_py_dep_per_model"),
            unregister_seconds=self.number("unregister_model_timeout", 120),
        )

    def registrations(self, config: ServerConfig) -> list[Registration]:
        """The models to load at start."""
        if self.text("model_snapshot"):
            return self._restored(config.store)
        wanted, workers = self._list("load_models"), self.workers_at_start(config)
        if [each.lower() for each in wanted] == ["all"]:
            return [Registration(name, initial_workers=workers) for name in _models_in(config.store)]
        found = []
        for each in wanted:
            name, url = alias.groups() if (alias := _ALIAS.fullmatch(each)) else (None, each)
            found.append(Registration(url, name, initial_workers=workers))
        return found

    def workers_at_start(self, config: ServerConfig) -> int:
        given = config.workers or config.model_defaults.get("minWorkers")
        return int(given or len(processors.gpus(config.environment.variables)) or processors.cpu_count())

    def _restored(self, store: Path | None) -> list[Registration]:
        snapshot = self._json("model_snapshot")
        models = {} if snapshot.get("modelCount") == 0 else snapshot.get("models", {})
        given = (
            alias[2] if (alias := _ALIAS.fullmatch(each)) else each for each in self._list("load_models")
        )
        signed = {without_credentials(url): url for url in given}  # a snapshot holds no credentials
        found = []
        for name, versions in _versions("model_snapshot", models).items():
            for version, entry in versions.items():
                url = str(entry.get("marName") or "")
                url = signed.get(url, url)
                if not url or not ("://" in url or Path(store or "", url).exists()):
                    raise LoadError(f"model_snapshot: {name} {version}: the store has no {url or 'marName'}")
                settings = self._numbers("model_snapshot", entry)
                is_default = str(entry.get("defaultVersion")).lower() == "true"
                found.append(Registration(url, name, entry.get("handler"), settings, is_default=is_default))
        return found

    def _numbers(self, key: str, entry: Mapping[str, Any]) -> dict[str, int]:
        """A snapshot's numbers may be 0. In `models`, a number below 1 stands for the default."""
        numbers = {}
        for name, value in entry.items():
            if name in _NUMBERS:
                if not re.fullmatch(r"-?\d+", str(value)):
                    raise LoadError(f"{key}: {name}: expected a whole number, found {value!r}")
                may_be_zero = key == "model_snapshot" and name.endswith(("Workers", "Delay"))
                if int(value) >= (0 if may_be_zero else 1):
                    numbers[name] = int(value)
            elif name not in _OTHER_FIELDS:
                self.notes.append(f"{key}: {name} has no effect. The settings are {', '.join(_NUMBERS)}")
        return numbers

    def _model_defaults(self, environment: Environment) -> dict[str, int]:
        timeout = whole_number(environment.variables, "SAGEMAKER_MODEL_SERVER_TIMEOUT", 120)
        workers = whole_number(environment.variables, "SAGEMAKER_MODEL_SERVER_WORKERS", 0)
        defaults = {
            "jobQueueSize": self.number("job_queue_size", 100),
            "responseTimeout": self.number("default_response_timeout", timeout),
            "startupTimeout": self.number("default_startup_timeout", 120),
        }
        workers = self.number("default_workers_per_model", workers)
        return defaults | ({"minWorkers": workers} if workers else {})

    def _variables(self, environment: Environment) -> dict[str, str]:
        """The properties that reach a worker as variables."""
        size = max(TORCHSERVE_BYTES, environment.max_payload_mb * 2**20)
        body = whole_number(environment.variables, "MIMESERVE_MAX_BODY_BYTES", size)
        variables = {
            "MIMESERVE_MAX_BODY_BYTES": str(self.number("max_request_size", body)),
            "TS_MAX_RESPONSE_SIZE": str(self.number("max_response_size", size)),
            "TS_DECODE_INPUT_REQUEST": str(self.is_on("decode_input_request", True)).lower(),
        }
        if envelope := self.text("service_envelope"):
            variables["TS_SERVICE_ENVELOPE"] = envelope
        if metrics := self.text("metrics_config"):
            variables["TS_METRICS_CONFIG"] = str(Path(metrics).absolute())
        if self.text("number_of_gpu"):
            gpus = processors.gpus(environment.variables)[: self.number("number_of_gpu", 0)]
            variables[processors.VISIBLE_GPUS] = ",".join(gpus)
        return variables

    def _address(self, api: str) -> Address:
        usual, http, https = _PORTS[api]
        text = self.text(key := f"{api}_address", f"http://127.0.0.1:{usual}")
        if path := text.removeprefix("unix:") if text.startswith("unix:") else "":
            return Address(path, 0, "unix")
        try:
            url = urlsplit(text)
            if url.hostname and url.scheme == "http":
                return Address(url.hostname, http if url.port is None else url.port)
            if url.hostname and url.scheme == "https":
                return Address(url.hostname, https if url.port is None else url.port, "https")
        except ValueError:
            pass
        raise LoadError(f"{key}: expected http://HOST:PORT, https://HOST:PORT or unix:PATH, found {text!r}")

    def _grpc_address(self, api: str) -> Address:
        host = self.text(f"grpc_{api}_address", "127.0.0.1")
        port = self.number(f"grpc_{api}_port", _GRPC_PORTS[api])
        return Address(host, port, "https" if self.is_on("enable_grpc_ssl") else "http")

    def _tls(self, scratch: Path, is_needed: bool) -> Tls | None:
        certificate, key, keystore = map(self.text, ("certificate_file", "private_key_file", "keystore"))
        if not is_needed:
            if certificate or key or keystore:
                self.notes.append("the keys for TLS have no effect, since no address begins with https://")
            return None
        if keystore:
            if (kind := self.text("keystore_type", "PKCS12")).upper() != "PKCS12":
                raise LoadError(f"keystore_type: expected PKCS12, found {kind!r}. Convert it with keytool")
            return tls.from_keystore(Path(keystore), self.values.get("keystore_pass", "changeit"), scratch)
        if certificate and key:
            return tls.from_files(Path(certificate), Path(key))
        if certificate or key:
            raise LoadError("certificate_file and private_key_file must be given together")
        self.notes.append("no certificate is configured, so HTTPS uses a self-signed one")
        return tls.self_signed(scratch)

    def _minutes(self) -> float:
        text = self.text("token_expiration_min", "60")
        if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
            raise LoadError(f"token_expiration_min: expected minutes above 0, found {text!r}")
        return float(text)

    def _list(self, key: str) -> list[str]:
        return [each.strip() for each in self.text(key).split(",") if each.strip()]

    def _json(self, key: str) -> dict[str, Any]:
        try:
            value = json.loads(self.text(key, "{}"))
        except ValueError as error:
            raise LoadError(f"{key}: expected JSON: {error}") from None
        if not isinstance(value, dict):
            raise LoadError(f"{key}: expected a JSON object, found {value!r}")
        return value

    @staticmethod
    def _pattern(key: str, text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except re.error as error:
            raise LoadError(f"{key}: {text!r} is not a regular expression: {error}") from None


def _expand(key: str, value: str, variables: Mapping[str, str]) -> str:
    for name in _REFERENCE.findall(value):
        if name not in variables:
            raise LoadError(f"{key} refers to the variable {name}, which is not set")
    return _REFERENCE.sub(lambda match: variables[match[1]], value)


def _versions(key: str, models: Any) -> dict[str, dict[str, dict[str, Any]]]:
    def holds_objects(value: object) -> bool:
        return isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())

    if not (holds_objects(models) and all(map(holds_objects, models.values()))):
        raise LoadError(f'{key}: expected models in the form {{"name": {{"1.0": {{"minWorkers": 1}}}}}}')
    return dict(models)


def _models_in(store: Path | None) -> list[str]:
    entries = store.iterdir() if store and store.is_dir() else []
    found = (each for each in entries if each.is_dir() or is_archive(each) or each.suffix == ".model")
    return sorted(each.name for each in found if not each.name.startswith("."))
