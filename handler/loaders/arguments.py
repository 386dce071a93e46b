"""The arguments that a module's class was called with in training, as its checkpoint records them."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..common.errors import LoadError, loading

Record = tuple[str, Mapping[Any, Any]]
"""Where some settings were found, and the settings."""

# Records with these names hold the constructor's arguments. Other records are only checked for conflicts.
_ARGUMENTS = re.compile(r"hparams|hyper_?param(eter)?s|(model|init)_(args|kwargs|params)")
_SETTINGS = re.compile(r"param|config|cfg|args|settings|\bopt(ion)?s?\b")
_TRAINING_STATE = re.compile(r"optim|scheduler|callbacks|loops|scaler|state_dict")
_TRAINING_ONLY = re.compile(
    r"(^|_)(lr|learning_rate|batch_size|epochs?|steps|decay|momentum|betas?|optim\w*|scheduler|warmup|patience"
    r"|seed|workers|loss|criterion|smoothing|dropout|dir|path|instantiator)($|_)"
)
_ENVIRONMENT = ("device", "pretrained")  # these describe the training run, and are passed only if required
_REMEDY = "Write a model_fn, or set handler.model_class to a function that takes nothing and makes the module"


def trained_arguments(kind: Callable[..., Any], checkpoint: Mapping[Any, Any], path: Path) -> dict[str, Any]:
    """What to call `kind` with. The load stops if a record says that it was made in some other way."""
    defaults, takes_any = _parameters(kind)
    if not (defaults or takes_any):
        return {}
    name = getattr(kind, "__name__", "the class")
    files = list(_files(path))
    saved = [(str(key), found) for key, value in checkpoint.items() if (found := _as_mapping(value))]
    # A class may take all its settings as one object, which the checkpoint has under the same name.
    given = {key: checkpoint[key] for key, _ in saved if key in defaults and _SETTINGS.search(key)}
    unused = {}
    for place, record in (*saved, *files):
        if place in given or not _ARGUMENTS.fullmatch(place.partition(".")[0]):
            continue
        for key, value in record.items():
            if key in _ENVIRONMENT and defaults.get(key) is not inspect.Parameter.empty:
                continue
            shapes_model = not _TRAINING_ONLY.search(str(key))
            if key in defaults or (takes_any and shapes_model):
                given.setdefault(key, value)
            elif shapes_model:
                unused[key] = place
    # The rest keep their defaults, which is safe only if no record suggests other values.
    left = {
        key: default
        for key, default in defaults.items()
        if not (key in given or key in _ENVIRONMENT or _TRAINING_ONLY.search(key))
        and default is not inspect.Parameter.empty
    }
    for place, record in [(path.name, checkpoint), *files]:
        for key, value in _settings_in(record):
            if key in left and not _is_same(value, left[key]):
                problem = f"{place} records {key}={value!r}, and {name} has the default {left[key]!r}"
                raise LoadError(f"{problem}. {_REMEDY}")
    if any(_SETTINGS.search(key) and default is None for key, default in left.items()):
        unused |= {key: place for place, each in (*saved, *files) if _SETTINGS.search(place) for key in each}
    if unused and left:
        key, place = next(iter(unused.items()))
        problem = f"{place} records {key}, which {name} does not take"
        raise LoadError(f"{problem}, and nothing gives its {', '.join(left)}. {_REMEDY}")
    return given


def _parameters(kind: Callable[..., Any]) -> tuple[dict[str, Any], bool]:
    """Each parameter's default, and whether it takes `**kwargs`. Those are followed to base classes."""
    makers = [vars(each)["__init__"] for each in getattr(kind, "__mro__", ()) if "__init__" in vars(each)]
    defaults: dict[str, Any] = {}
    takes_any = False
    for maker in makers or [kind]:
        if getattr(maker, "__qualname__", "") in ("Module.__init__", "object.__init__"):
            break
        found = list(inspect.signature(maker).parameters.values())[bool(makers) :]
        named = (each for each in found if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
        defaults = {each.name: each.default for each in named} | defaults
        if not (takes_any := any(each.kind == each.VAR_KEYWORD for each in found)):
            break
    return defaults, takes_any


def _files(weights: Path) -> Iterator[Record]:
    for path in sorted(weights.parent.iterdir()):
        is_named = _SETTINGS.search(path.stem) or path.stem == weights.stem
        if is_named and path.suffix in (".json", ".yaml", ".yml") and path.name != "model-config.yaml":
            with loading(f"reading {path.name}, which may say how the model was made,"):
                if record := _as_mapping(_read(path)):
                    yield path.name, record


def _read(path: Path) -> object:
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    import yaml

    class Reader(yaml.SafeLoader):
        """A safe loader that also reads the tuples that `yaml.dump` writes."""

    read_tuple: Any = yaml.FullLoader.construct_python_tuple
    Reader.add_constructor("tag:yaml.org,2002:python/tuple", read_tuple)
    return yaml.load(path.read_bytes(), Reader)


def _as_mapping(value: object) -> Mapping[Any, Any] | None:
    """A dict, a Namespace or any other object of settings. safetensors can hold one only as JSON."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    return None if callable(value) else getattr(value, "__dict__", None)


def _settings_in(record: Mapping[Any, Any], depth: int = 4) -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if not (_TRAINING_STATE.search(str(key)) or hasattr(value, "requires_grad")):
            yield str(key), value
            if depth and (inner := _as_mapping(value)):
                yield from _settings_in(inner, depth - 1)


def _is_same(recorded: object, default: object) -> bool:
    """Compares as text, since JSON turns tuples into lists and safetensors holds only text."""
    first, second = (str(list(each) if isinstance(each, tuple) else each) for each in (recorded, default))
    return first == second or (isinstance(recorded, (int, float)) and recorded == default)
