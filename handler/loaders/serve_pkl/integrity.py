"""The check that serve.pkl is the file that ModelBuilder wrote."""

import hashlib
import hmac
import json
from pathlib import Path
from typing import BinaryIO

from ...common.errors import LoadError
from ...config.environment import SERVE_KEY


def verify(file: BinaryIO, metadata: Path, key: str) -> None:
    """With a key, only the HMAC will do: anybody who can change the file can write a plain hash."""
    expected = _recorded_hash(metadata)
    digest = hmac.new(key.encode(), digestmod="sha256") if key else hashlib.sha256()
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    if hmac.compare_digest(digest.hexdigest().encode(), expected):
        return
    other_cause = (
        f"{SERVE_KEY} is not the key it was built with (SDKs after 2.257.1 and 3.7.1 use none: unset it)"
        if key
        else f"it was built with a key (SDKs up to 2.257.1 and 3.7.1): set {SERVE_KEY}"
    )
    raise LoadError(
        f"serve.pkl fails its integrity check against {metadata.name}, so it was not loaded. "
        f"Either it has changed since it was built: build it again. Or {other_cause}"
    )


def _recorded_hash(metadata: Path) -> bytes:
    try:
        return str(json.loads(metadata.read_bytes())["sha256_hash"]).encode()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise LoadError(
            f"serve.pkl cannot have its integrity check, so it was not loaded: expected a sha256_hash in "
            f"{metadata}. Build the artifact again"
        ) from error
