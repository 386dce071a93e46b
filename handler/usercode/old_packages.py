"""What a package from SageMaker's images needs before today's Python can import it."""

import collections
import collections.abc
from pathlib import Path

from ..config.environment import export_default


def prepare_for(program: Path) -> None:
    """`sagemaker_containers` uses a name that Python 3.10 dropped, and needs the pure-Python protobuf."""
    if b"sagemaker_containers" in program.read_bytes():
        vars(collections).setdefault("Mapping", collections.abc.Mapping)
        export_default("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
