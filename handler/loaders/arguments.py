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

# By convention these hold the class's own arguments. Any other record may mean something else by a name.
_ARGUMENTS = re.compile(r"hparams|hyper_?param(eter)?s|(model|init)_(args|kwargs|params)")
_SETTINGS = re.compile(r"param|config|cfg|args|settings|\bopt(ion)?s?\b")
_TRAINING_STATE = re.compile(r"optim|scheduler|callbacks|loops|scaler|state_dict")
_TRAINING_ONLY = re.compile(
    r"(^|_)(lr|learning_rate|batch_size|epochs?|steps|decay|momentum|betas?|optim\w*|scheduler|warmup|patience"
    r"|seed|workers|loss|criterion|smoothing|dropout|dir|path|instantiator)($|_)"
)
_WHERE_IT_RAN = ("device", "pretrained")
_REMEDY = "Write a model_fn, or set handler.model_class to a function that takes nothing and makes the module"


def trained_arguments(kind: Callable[..., Any], checkpoint: Mapping[Any, Any], path: Path) -> dict[str, Any]:
    """What to call `kind` with. The load stops if a record says that it was made in some other way."""
    defaults, takes_any = _parameters(kind)
    if not (defaults or takes_any):
        return {}
    name = getattr(kind, "__name__", "the class")
    files = list(_files(path))
    own = [(str(key), found) for key, value in checkpoint.items() if (found := _as_mapping(value))]
    records = [each for each in (*own, *files) if _ARGUMENTS.fullmatch(each[0].partition(".")[0])]
    # A class may take all its settings as one object, which the checkpoint has under the same name.
    given = {key: checkpoint[key] for key, _ in own if key in defaults and _SETTINGS.search(key)}
    unused = {}
    for place, record in records:
        for key, value in record.items() if place not in given else ():
            is_wanted = key in defaults or (takes_any and not _TRAINING_ONLY.search(str(key)))
            if is_wanted and (key not in _WHERE_IT_RAN or defaults.get(key) is inspect.Parameter.empty):
                given.setdefault(key, value)
            elif not (_TRAINING_ONLY.search(str(key)) or key in _WHERE_IT_RAN):
                unused[key] = place
    left = {
        key: default
        for key, default in defaults.items()
        if not (key in given or key in _WHERE_IT_RAN or _TRAINING_ONLY.search(key))
        and default is not inspect.Parameter.empty
    }
    for place, record in [(path.name, checkpoint), *files]:
        for key, value in _settings_in(record):
            if key in left and not _is_same(value, left[key]):
                raise LoadError(
                    f"{place} records {key}={value!r}, and {name} has the default {left[key]!r}. {_REMEDY}"
                )
    if any(_SETTINGS.search(key) and default is None for key, default in left.items()):
        unused |= {key: place for place, each in (*own, *files) if _SETTINGS.search(place) for key in each}
    if unused and left:
        key, place = next(iter(unused.items()))
        raise LoadError(
            f"{place} records {key}, which {name} does not take, and nothing gives its {', '.join(left)}. "
            + _REMEDY
        )
    return given


def _parameters(kind: Callable[..., Any]) -> tuple[dict[str, Any], bool]:
    """The default of each, and whether it takes others too, which it may pass on to its base class."""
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
        """It reads the tuples that `yaml.dump` writes too."""

    def read_tuple(reader: Reader, node: Any) -> tuple[object, ...]:
        return tuple(reader.construct_sequence(node))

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
    """As text, since a file has made lists of tuples, and safetensors has made text of everything."""

    def spelled(value: object) -> str:
        return str(list(value) if isinstance(value, tuple) else value)

    return (isinstance(recorded, (int, float)) and recorded == default) or spelled(recorded) == spelled(
        default
    )
