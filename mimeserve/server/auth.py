"""The keys that open the inference and management APIs, kept in a file of TorchServe's layout."""

import hmac
import json
import os
import secrets
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from ..handler.common.errors import LoadError
from ..serializers.errors import RequestError, quote
from .api.routes import Api
from .config import ServerConfig

"""The key "API" opens only /token, and never expires."""

_RENEWABLE = ("management", "inference")
_LAST_DATE = 253_402_214_400  # 9999-12-31, the last day that `datetime` can write


class _Key(NamedTuple):
    text: str
    expires: float | None


class Tokens:
    """With no `config.key_file`, it writes nothing and lets every request pass."""

    def __init__(self, config: ServerConfig) -> None:
        self._path = config.key_file.absolute() if config.key_file else None
        self._seconds = config.token_minutes * 60
        self._keys: dict[str, _Key] = {}
        if self._path:
            keys = {api: self._new_key() for api in _RENEWABLE}
            try:
                self._publish(self._path, keys | {"API": self._new_key()._replace(expires=None)})
            except OSError as error:
                raise LoadError(f"cannot write the keys to {self._path}: {error.strerror}") from None

    def check(self, api: Api, authorization: str | None) -> None:
        """Raises unless this value of the header Authorization holds the key of `api`."""
        if self._path is None:
            return
        key = self._keys[api]
        scheme, _, given = (authorization or "").strip().partition(" ")
        is_equal = hmac.compare_digest(given.strip().encode(errors="replace"), key.text.encode())
        if scheme.lower() != "bearer" or not is_equal:
            problem = f"Expected the header 'Authorization: Bearer KEY', with the {api} key"
        elif key.expires is not None and time.time() >= key.expires:
            problem = f"The {api} key has expired: GET /token?type={api} writes a new one"
        else:
            return
        # TorchServe's clients renew their key when they see this status and these first words.
        raise RequestError(f"Token Authorization failed. {problem}", 400, type="auth.invalid_key")

    def renew(self, api: str) -> None:
        """The old key stops working, and the new one appears only in the file."""
        if self._path is None:
            raise RequestError("this server uses no tokens", 404, type="route.unknown")
        if api not in _RENEWABLE:
            message = f"type: expected {' or '.join(_RENEWABLE)}, found {quote(api)}"
            raise RequestError(message, 400, type="auth.unknown_type")
        self._publish(self._path, self._keys | {api: self._new_key()})

    def close(self) -> None:
        """Remove the file, unless another server has since put its own keys there."""
        try:
            if self._path and self._keys["API"].text.encode() in self._path.read_bytes():
                self._path.unlink()
        except FileNotFoundError:
            pass

    def _new_key(self) -> _Key:
        return _Key(secrets.token_hex(32), min(time.time() + self._seconds, _LAST_DATE))

    def _publish(self, path: Path, keys: dict[str, _Key]) -> None:
        """A reader sees the old file or the new, and only its owner can ever read either."""
        descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with os.fdopen(descriptor, "w") as file:
                json.dump({api: _describe(key) for api, key in keys.items()}, file, indent=2)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
        self._keys = keys


def _describe(key: _Key) -> dict[str, str]:
    if key.expires is None:
        return {"key": key.text}
    expires = datetime.fromtimestamp(key.expires, timezone.utc)
    return {"key": key.text, "expiration time": expires.strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
