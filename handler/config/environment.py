"""The environment variables. No other file reads or writes them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, fields
from typing import Any

from ..common.errors import LoadError

AZURE_SCRIPT, AZURE_MODEL_DIR = "AZUREML_ENTRY_SCRIPT", "AZUREML_MODEL_DIR"
BUSY_FILE = "_MIMESERVE_BUSY_FILE"
SERVE_KEY = "SAGEMAKER_SERVE_SECRET_KEY"
THREADS = "OMP_NUM_THREADS"
ONNX_THREADS = "ORT_INTRA_OP_NUM_THREADS"


def _variable(name: str, default: object = "") -> Any:
    return field(default=default, repr=False, metadata={"variable": name})


@dataclass(frozen=True)
class Environment:
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """All of them, for the settings, a server's configuration and child processes."""

    # SageMaker's containers set these.
    base_dir: str = _variable("SAGEMAKER_BASE_DIR", "/opt/ml")
    model_dir: str = _variable("SM_MODEL_DIR")
    program: str = _variable("SAGEMAKER_PROGRAM")
    submit_directory: str = _variable("SAGEMAKER_SUBMIT_DIRECTORY")
    is_multi_model: bool = _variable("SAGEMAKER_MULTI_MODEL", False)
    default_accept: str = _variable("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT")
    is_batch_transform: bool = _variable("SAGEMAKER_BATCH", False)
    max_payload_mb: int = _variable("SAGEMAKER_MAX_PAYLOAD_IN_MB", 0)
    hf_task: str = _variable("HF_TASK")

    # ModelBuilder sets these on an endpoint.
    serve_key: str = _variable(SERVE_KEY)
    built_with_python: str = _variable("LOCAL_PYTHON")
    mlflow_flavor: str = _variable("MLFLOW_MODEL_FLAVOR")
    model_class_name: str = _variable("MODEL_CLASS_NAME")

    # Azure ML's inference server reads these.
    azure_script: str = _variable(AZURE_SCRIPT)
    azure_model_dir: str = _variable(AZURE_MODEL_DIR)

    # TorchServe and its handlers read these.
    max_response_bytes: int = _variable("TS_MAX_RESPONSE_SIZE", 0)
    worker_decodes: bool = _variable("TS_DECODE_INPUT_REQUEST", True)
    service_envelope: str = _variable("TS_SERVICE_ENVELOPE")
    metrics_config: str = _variable("TS_METRICS_CONFIG")
    torch_profiler: str = _variable("ENABLE_TORCH_PROFILER")

    busy_file: str = _variable(BUSY_FILE)
    """`mimeserve serve` gives it to TorchServe's workers, which lock it while they answer."""

    @property
    def threads(self) -> int | None:
        return thread_count(self.variables)

    @classmethod
    def read(cls, overrides: Mapping[str, str] | None = None) -> "Environment":
        return cls.of({**os.environ, **(overrides or {})})

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Environment":
        values: dict[str, Any] = {}
        for each in fields(cls):
            name = each.metadata.get("variable", "")
            if not (text := variables.get(name)):
                continue
            if each.type is int:
                values[each.name] = whole_number(variables, name, 0)
            else:
                values[each.name] = text.lower() == "true" if each.type is bool else text
        return cls(variables, **values)


def whole_number(settings: Mapping[str, object], name: str, default: int) -> int:
    value = str(settings.get(name) or default).strip()
    if not value.isdecimal():
        raise LoadError(f"{name}: expected a whole number, found {value!r}")
    return int(value)


def thread_count(variables: Mapping[str, str], name: str = THREADS) -> int | None:
    """What the variable says. A list begins with the outermost count, and OpenMP ignores anything else."""
    counts = [each.strip() for each in variables.get(name, "").split(",")]
    is_valid = all(each.isascii() and each.isdecimal() and int(each) > 0 for each in counts)
    return int(counts[0]) if is_valid else None


def current_threads() -> int | None:
    """Our server changes it when a model gains or loses workers."""
    return thread_count(os.environ)


def export(name: str, value: str) -> None:
    """Set a variable that a library in this process reads."""
    os.environ[name] = value


def export_default(name: str, value: str) -> None:
    os.environ.setdefault(name, value)


@contextmanager
def exporting(name: str, value: str) -> Iterator[None]:
    """Set a variable inside the block."""
    previous, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if previous is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = previous


def exporting_default(name: str, value: object) -> AbstractContextManager[None]:
    """Set a variable inside the block, unless it is set already or `value` is None."""
    return nullcontext() if value is None or name in os.environ else exporting(name, str(value))
