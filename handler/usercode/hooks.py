"""The stages that user code may take over, and the toolkit's way of calling them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from ..common.errors import LoadError

# Each hook's parameters, without the optional context.
_PARAMETERS = {
    "pre_model_fn": ("model_dir",),
    "model_fn": ("model_dir",),
    "model_warmup_fn": ("model_dir", "model"),
    "input_fn": ("input_data", "content_type"),
    "predict_fn": ("data", "model"),
    "output_fn": ("prediction", "accept"),
    "transform_fn": ("model", "input_data", "content_type", "accept"),
    "pre_inference": ("sample", "input_metadata"),
    "post_inference": ("result", "output_metadata"),
}
_OUR_HOOKS = __name__.partition(".")[0] + ".handler.hosts.toolkit.hooks"

Hook = Callable[..., Any]
"""Takes the context first, and then the hook's own arguments."""


@dataclass(frozen=True)
class Hooks:
    pre_model_fn: Hook | None = None
    model_fn: Hook | None = None
    model_warmup_fn: Hook | None = None
    input_fn: Hook | None = None
    predict_fn: Hook | None = None
    output_fn: Hook | None = None
    transform_fn: Hook | None = None
    # Cortex's hooks, which run before and after each sample.
    pre_inference: Hook | None = None
    post_inference: Hook | None = None
    # A Handler subclass's methods.
    preprocess: Hook | None = None
    inference: Hook | None = None
    postprocess: Hook | None = None
    explain: Hook | None = None
    handle: Hook | None = None
    # The function of Azure ML's scoring script.
    run: Hook | None = None
    gets_exact_body: bool = False
    """`input_fn` gets the bytes as they came, not what the toolkit would make of them."""

    @classmethod
    def of_module(cls, module: ModuleType) -> "Hooks":
        found = {name: getattr(module, name, None) for name in _PARAMETERS}
        # Hooks imported from mimeserve.sagemaker are our own stages, so they count as absent.
        own = {name: fn for name, fn in found.items() if fn and getattr(fn, "__module__", "") != _OUR_HOOKS}
        if "transform_fn" in own and (beside := own.keys() & {"input_fn", "predict_fn", "output_fn"}):
            raise LoadError(
                f"{module.__file__} has transform_fn and {', '.join(sorted(beside))}: keep one kind"
            )
        bound: dict[str, Any] = {name: _bind(name, fn) for name, fn in own.items()}
        for name, hook in bound.items():
            hook.function = own[name]  # so that its source can be read
        return cls(**bound)

    @property
    def _do_everything(self) -> bool:
        return bool(self.transform_fn or self.handle or self.run)

    @property
    def reads(self) -> bool:
        return bool(self.input_fn or self.preprocess or self._do_everything)

    @property
    def predicts(self) -> bool:
        return bool(self.predict_fn or self.inference or self.explain or self._do_everything)

    @property
    def writes(self) -> bool:
        return bool(self.output_fn or self._do_everything)

    @property
    def shapes_reply(self) -> bool:
        """Whether a hook makes the prediction, or can change it before the reply is written."""
        return self.predicts or self.writes or bool(self.postprocess)

    @property
    def run_for_requests(self) -> bool:
        return self.reads or self.shapes_reply or bool(self.pre_inference or self.post_inference)

    def with_defaults(self, defaults: "Hooks") -> "Hooks":
        return replace(defaults, **{name: hook for name, hook in vars(self).items() if hook})


def _bind(name: str, function: Callable[..., object]) -> Hook:
    """As in the toolkit, exactly one extra parameter means the context, whatever it is called."""
    expected = _PARAMETERS[name]
    if not callable(function):
        raise LoadError(f"{name} is not a function")
    signature = inspect.signature(function)
    keyword = signature.parameters.get("context")
    if (
        keyword is not None
        and keyword.kind is keyword.KEYWORD_ONLY
        and _takes(signature, *expected, context=None)
    ):
        return lambda context, *args: function(*args, context=context)
    if len(signature.parameters) == len(expected) + 1 and _takes(signature, *expected, None):
        return lambda context, *args: function(*args, context)
    if _takes(signature, *expected):
        return lambda context, *args: function(*args)
    raise LoadError(f"{name}{signature} must take ({', '.join(expected)}), and optionally context")


def _takes(signature: inspect.Signature, *args: object, **kwargs: object) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
