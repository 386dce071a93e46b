"""Finding a model by its URL, if that is allowed, and making a folder of it."""

import re
import shutil
import subprocess
import sys
import urllib.request
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ..archives.sources import open_model, without_wrapper
from ..archives.temporary import temporary_folder
from ..handler.common.errors import LoadError, log
from ..handler.config.folder import Folder
from .config import ServerConfig

_DOWNLOAD_SECONDS = 60
# A URL's user and password, and its query, which may be a signature.
_CREDENTIALS = re.compile(r"(?<=://)[^/@,]*@")
_QUERY = re.compile(r"(://[^?,]*)\?[^,]*")


def without_credentials(urls: str) -> str:
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", urls))


class NotInStoreError(LoadError):
    """It is missing, or it may not be read. A client is not told which."""


@dataclass
class StoredModel:
    location: str
    """What finds it again after a restart."""
    handler: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """With `handler`, what it was registered with in place of its own."""
    is_open: bool = False
    origin: Path = Path()
    """The archive, file or folder."""
    download: Path | None = None
    """The file that was put in the store for it."""
    packages: str = ""
    """The folder in which its requirements were installed."""
    temporary: ExitStack = field(default_factory=ExitStack)

    @property
    def shown_url(self) -> str:
        return without_credentials(self.location)

    def remove(self) -> None:
        self.temporary.close()
        if self.download:
            self.download.unlink(missing_ok=True)


class ModelStore:
    def __init__(self, config: ServerConfig) -> None:
        self._config = config

    def open(self, model: StoredModel, is_trusted: bool) -> Folder:
        """What the server was started with is trusted, and what a client names is not."""
        url = model.location
        if ".." in re.split(r"[/\\]", unquote(url)) and not is_trusted:
            raise NotInStoreError(f"Relative path is not allowed in url: {url}")
        if re.match(r"https?://", url, re.IGNORECASE):
            self._download(model, is_trusted)
        else:
            model.origin = self._local(url, is_trusted)
        path = model.temporary.enter_context(open_model(model.origin))
        folder = Folder.at(without_wrapper(path) if self._config.replaces_torchserve else path)
        if self._config.installs_requirements and (name := folder.manifest.get("requirementsFile")):
            model.packages = _temporary_folder(model)
            _install(folder.path / name, model.packages, self._config.worker_variables)
        model.is_open = True
        return folder

    def _allows(self, url: str) -> bool:
        return any(re.fullmatch(pattern, url, re.IGNORECASE) for pattern in self._config.allowed_urls)

    def _local(self, url: str, is_trusted: bool) -> Path:
        store = self._config.store
        given = unquote(urlsplit(url).path) if url.lower().startswith("file:") else url
        try:
            path = store / given if store else Path(given)
            if is_trusted:
                return path if path.exists() else Path(given)
            target = path.resolve()  # a link is judged by where it leads
            is_in_store = store is not None and store.resolve() in target.parents
            if (is_in_store or self._allows(f"file://{target}")) and target.exists():
                return path
        except (OSError, ValueError):  # the text cannot be a path
            pass
        raise NotInStoreError(f"Model not found at: {url}")

    def _download(self, model: StoredModel, is_trusted: bool) -> None:
        def check(url: str) -> None:
            if not self._allows(url) and (self._config.allowed_urls or not is_trusted):
                raise NotInStoreError(
                    f"Given URL {without_credentials(url)} does not match any allowed URL(s)"
                )

        class CheckedRedirects(urllib.request.HTTPRedirectHandler):
            def redirect_request(self, *arguments: Any) -> urllib.request.Request | None:
                check(arguments[-1])
                return super().redirect_request(*arguments)

        check(url := model.location)
        store = None if is_trusted else self._config.store
        model.origin = (store or Path(_temporary_folder(model))) / Path(unquote(urlsplit(url).path)).name
        try:
            with model.origin.open("xb") as file:
                if store:
                    model.download, model.location = model.origin, model.origin.name
                with urllib.request.build_opener(CheckedRedirects).open(
                    url, None, _DOWNLOAD_SECONDS
                ) as reply:
                    shutil.copyfileobj(reply, file)
        except FileExistsError:
            raise
        except (OSError, ValueError) as error:
            raise LoadError(
                f"Failed to download archive from: {without_credentials(url)}: {error}"
            ) from error


def _temporary_folder(model: StoredModel) -> str:
    return str(model.temporary.enter_context(temporary_folder()))


def _install(requirements: Path, target: str, variables: Mapping[str, str] | None) -> None:
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--upgrade",
        "--target",
        target,
        "-r",
        str(requirements),
    ]
    result = subprocess.run(
        command, cwd=requirements.parent, env=variables, capture_output=True, text=True, check=False
    )
    if result.returncode:
        log.error("mimeserve: pip failed: %s", result.stderr)  # it may show an index's password
        raise LoadError(f"Custom pip package installation failed for {requirements.name}: see the log")
