"""Finding the layers that a trace or an export has fixed in training mode, where `eval` cannot reach."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ...common.errors import LoadError

Operation = tuple[str, Mapping[str, object]]
"""Its name, and its arguments by name."""
_HAS_MODES = re.compile(r"aten::.*(dropout|norm|rrelu|attention|lstm|gru|rnn)")


def require_eval_mode(module: object) -> None:
    operations = _traced(module) if isinstance(module, torch.jit.ScriptModule) else _exported(module)
    if name := next((name for name, arguments in operations if _is_training(name, arguments)), None):
        raise LoadError(
            f"the model's graph has {name} fixed in training mode, so its answers would depend on chance "
            "or on the batch: call model.eval(), and trace or export it again"
        )


def _is_training(name: str, arguments: Mapping[str, object]) -> bool:
    rate = next((arguments[key] for key in ("p", "dropout", "dropout_p") if key in arguments), None)
    # A recurrent module drops out only between its layers.
    has_rate = isinstance(rate, float) and rate > 0 and arguments.get("num_layers") != 1
    if "attention" in name:
        return has_rate
    if not any(arguments.get(key) is True for key in ("train", "training", "use_input_stats")):
        return False
    # A norm without running statistics uses those of the batch in either mode.
    return has_rate or "rrelu" in name or arguments.get("running_mean") is not None


def _traced(module: Any) -> Iterator[Operation]:
    """The operations outside branches, since in a scripted module a branch may be for training alone."""
    for node in module.inlined_graph.nodes() if hasattr(module, "forward") else ():
        if _HAS_MODES.match(node.kind()):
            names = (each.name for each in torch._C.parse_schema(node.schema()).arguments)
            yield node.kind(), dict(zip(names, map(_constant, node.inputs()), strict=False))


def _constant(value: Any) -> object:
    return value.toIValue() if value.node().kind() == "prim::Constant" else value


def _exported(module: object) -> Iterator[Operation]:
    for part in module.modules() if isinstance(module, torch.fx.GraphModule) else ():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            if schema := getattr(node.target, "_schema", None):
                names = (each.name for each in schema.arguments)
                yield schema.name, dict(zip(names, node.args, strict=False)) | node.kwargs
