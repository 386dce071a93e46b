"""SageMaker's multi-model endpoints: the management API, narrowed to one folder and to the memory left."""

import asyncio
from dataclasses import replace
from pathlib import Path

from ..archives.sources import without_wrapper
from ..handler.common.errors import LoadError, log
from ..handler.config.environment import whole_number
from ..handler.config.folder import Folder
from ..serializers.errors import RequestError, quote
from . import capacity
from .config import ServerConfig
from .management import Management, Parameters, Reply, bad_parameter
from .registration import Registration
from .registry import ModelRegistry
from .store import NotInStoreError
from .workers.pool import Pool

_CAP = "MIMESERVE_MODEL_MEMORY_BYTES"
_WATCH_SECONDS = 0.05


def configure(config: ServerConfig, store: Path) -> ServerConfig:
    """SageMaker's own container runs TorchServe, so the defaults are those that the toolkit gives it."""
    if not store.is_dir():
        raise LoadError(f"SAGEMAKER_MULTI_MODEL: expected the folder that holds the models, found {store}")
    variables = config.environment.variables
    defaults = {"minWorkers": whole_number(variables, "SAGEMAKER_MODEL_SERVER_WORKERS", 1) or 1}
    if not variables.get("SAGEMAKER_MODEL_SERVER_TIMEOUT"):
        defaults["responseTimeout"] = 60
    return replace(
        config,
        is_multi_model=True,
        replaces_torchserve=True,
        enables_model_api=True,
        store=store.resolve(),
        model_memory_bytes=whole_number(variables, _CAP, 0),
        model_defaults={**defaults, **config.model_defaults},
        # A worker would refuse the cap, since it is no setting of a model.
        worker_variables={name: value for name, value in variables.items() if name != _CAP},
    )


class MultiModelManagement(Management):
    def __init__(self, registry: ModelRegistry, config: ServerConfig) -> None:
        super().__init__(registry, config)
        assert config.store is not None
        self._store = config.store
        self._loading: dict[str, int] = {}
        """The bytes that are set aside for each load in progress, by the model's name."""
        # One load at a time measures and gives way, so that the others can use what it frees.
        self._measuring = asyncio.Lock()

    async def register(self, parameters: Parameters) -> Reply:
        name, url = _read_request(parameters)
        if name in self._loading or name in self._registry.names:
            raise RequestError(f"the model {quote(name)} is loaded already", 409, type="model.exists")
        settings = {"minWorkers": self._config.workers} if self._config.workers else {}
        self._loading[name] = 0
        try:
            await self._load(name, Registration(url, name, settings=settings))
        except NotInStoreError as error:
            raise RequestError(str(error), 404, type="model.unknown") from error
        except (LoadError, OSError, RuntimeError) as error:
            log.error("mimeserve: %s is not served: %s", url, error)
            if capacity.is_exhaustion(error):
                raise capacity.no_room(str(error)) from error
            raise RequestError(str(error), 500, type="server.load_failed") from error
        finally:
            del self._loading[name]
        return Reply(200, {"status": f'Model "{name}" loaded'})

    async def describe(self, name: str, version: str | None, parameters: Parameters) -> Reply:
        return Reply(200, {"modelName": name, "modelUrl": self._registry.find(name).source})

    async def _load(self, name: str, registration: Registration) -> None:
        workers, needed = await asyncio.to_thread(self._inspect, registration)
        async with self._measuring:
            capacity.check_open_files(workers + len(self._loading))
            if needed > (free := await self._free_bytes() - sum(self._loading.values())):
                raise capacity.no_room(f"it needs about {needed:,} bytes, and {max(free, 0):,.0f} are free")
            self._loading[name] = needed
        pool, loading = await self._registry.register(registration)
        try:
            await self._watch(pool, loading)
        except Exception as error:
            await self._registry.discard(pool)
            raise pool.failure or error from None

    async def _watch(self, pool: Pool, loading: "asyncio.Future[None]") -> None:
        """Measure during the load and once after it, since a model may take far more than its files."""
        has_ended = False
        while not has_ended:
            has_ended = bool((await asyncio.wait([loading], timeout=_WATCH_SECONDS))[0])
            async with self._measuring:
                if pool in self._registry.pools and await self._free_bytes() < 0:
                    await self._registry.discard(pool)
                    raise capacity.no_room("its load took more memory than was free")
        await loading

    async def _free_bytes(self) -> float:
        return await asyncio.to_thread(capacity.free_bytes, self._config.model_memory_bytes)

    def _inspect(self, registration: Registration) -> tuple[int, int]:
        """The model's workers, and the bytes that they are likely to need."""
        path = self._folder_at(registration.url)
        size = _size(path, self._store, set())
        folder, settings = registration.settle(Folder.at(without_wrapper(path)), self._config, False)
        _check_code(folder, self._store)
        workers = settings["minWorkers"]
        # A model's own code may load a copy in each worker. With nothing to unload, it is worth a try.
        copies = workers if folder.has_code and self._registry.pools else 1
        return workers, capacity.estimate_bytes(size * copies, workers)

    def _folder_at(self, url: str) -> Path:
        try:
            if (path := (self._store / url).resolve()).is_dir() and self._store in path.parents:
                return path
        except (OSError, ValueError, RuntimeError):  # the text cannot be a path, or its links form a loop
            pass
        raise NotInStoreError(f"url: expected a folder under {self._store}, found {quote(url)}")


def _read_request(parameters: Parameters) -> tuple[str, str]:
    """It reads no other parameter, so none can choose the code that runs."""
    name, url = parameters.get("model_name"), parameters.get("url")
    if not (name and isinstance(name, str) and name.isprintable() and "/" not in name):
        raise bad_parameter(f"model_name: expected printable text with no '/', found {quote(name)}")
    if not (url and isinstance(url, str)):
        raise bad_parameter(f"url: expected the path of a folder, found {quote(url)}")
    if others := sorted(parameters.keys() - {"model_name", "url"}):
        log.warning("mimeserve: a multi-model endpoint ignores the parameters %s", quote(", ".join(others)))
    return name, url


def _size(path: Path, store: Path, seen: set[Path]) -> int:
    """The bytes of a file or a folder. It follows links, and refuses one that leaves the store."""
    if (target := path.resolve()) in seen or not target.exists():
        return 0
    if store not in target.parents:
        raise NotInStoreError(f"{path} is a link to a place that is not under {store}")
    seen.add(target)
    if target.is_dir():
        return sum(_size(each, store, seen) for each in target.iterdir())
    return target.stat().st_size


def _check_code(folder: Folder, store: Path) -> None:
    """Only a model's own code runs. One that counts on a shared script would answer wrongly without it."""
    environment = folder.environment
    if (folder.path / "code/requirements.txt").is_file():
        log.warning("mimeserve: %s: a multi-model endpoint installs no code/requirements.txt", folder.path)
    if folder.handler or folder.program() or folder.score_script:
        return
    advice = f"{folder.path} has no code/{environment.program or 'inference.py'}"
    # The SDK names /opt/ml/model/code, which does not exist here, to mean each archive's own code/.
    for shared in filter(None, (environment.submit_directory, str(store / "code"))):
        if "://" in shared or any((store / shared).glob("*.py")):
            raise LoadError(f"{advice}, and the code in {shared} is not run: put it in each model's archive")
    if environment.program:
        log.warning("mimeserve: %s, which SAGEMAKER_PROGRAM names, so it is served with no hooks", advice)
