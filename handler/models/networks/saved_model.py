"""Calling the signatures of a TensorFlow SavedModel."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from ....serializers.errors import Misfit, RequestError, last_line, quote, quote_all
from ....serializers.values.arrays import Array, Path
from ...common.errors import LoadError
from ...signatures import Signature, Spec
from ..base import Device, Input, Model
from ..parameters import bad_parameters, require_known
from .graph_inputs import feed, signature_of

if TYPE_CHECKING:
    import tensorflow as tf

DEFAULT = "serving_default"
# TensorFlow surrounds the cause with the stack of the code that made the graph, and with names of nodes.
_NOT_THE_CAUSE = re.compile(
    r"^(Graph execution error|Detected at node|<stack traces|\s+File \").*|\[\[.*node .*|\[Op:.*|\{\{.*?\}\}",
    re.MULTILINE,
)


class StringSpec(Spec):
    """TensorFlow has one type for text and bytes, and no missing value in it."""

    def cast(self, array: Array, path: Path = ()) -> Array:
        encoded = np.empty(array.shape, object)
        for place, item in np.ndenumerate(array.astype(object)):
            with suppress(UnicodeEncodeError):  # half of a surrogate pair
                item = item.encode() if isinstance(item, str) else item
            if not isinstance(item, bytes):
                problem = f"expected text or bytes, found {quote(item)}"
                raise Misfit("input.not_text", problem, (*path, *place))
            encoded[place] = item
        return encoded


class SavedModel(Model):
    """`native` is what `tf.saved_model.load` returns. It owns the variables that its signatures read."""

    takes_frames = False

    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        self._specs = {
            name: {sent: _spec_of(spec) for sent, _, spec in self._inputs(name)}
            for name in sorted(native.signatures)
        }
        self._default = next(iter(self._specs)) if len(self._specs) == 1 else DEFAULT
        self.signature = signature_of(self._specs.get(self._default, {}))
        outputs = native.signatures[self._default].structured_outputs if self._default in self._specs else ()
        self.output_name = next(iter(outputs)) if len(outputs) == 1 else None

    def prepare(self) -> None:
        if not self._specs:
            raise LoadError("the SavedModel has no signature: save it with signatures=, or add a predict_fn")

    def signature_for(self, params: Mapping[str, object]) -> Signature | None:
        """The signature that the parameter `signature_name` chooses, unless it is the default."""
        name = self._chosen(params)
        return None if name == self._default else signature_of(self._specs[name])

    def predict(self, given: Input) -> Array | dict[str, Array]:
        import tensorflow as tf

        name = self._chosen(given.params)
        arrays = feed(given.value, self._specs[name])
        try:
            with placed_on(self.device):
                tensors = {
                    key: tf.constant(arrays[sent], spec.dtype) for sent, key, spec in self._inputs(name)
                }
                results = self.native.signatures[name](**tensors)
        except tf.errors.InvalidArgumentError as error:
            cause = last_line(ValueError(_NOT_THE_CAUSE.sub("", error.message)))
            raise RequestError(f"the model refused the input: {cause}", type="model.refused") from error
        outputs = {key: _as_output(key, results[key]) for key in sorted(results)}
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def _inputs(self, name: str) -> list[tuple[str, str, "tf.TensorSpec"]]:
        """Each one's name for clients, its keyword and its spec. The keyword for `my-x` may be `my_x`."""
        specs = self.native.signatures[name].structured_input_signature[1]
        is_tensorflow_1 = hasattr(self.native, "prune")  # whose specs are named after placeholders
        return [(key if is_tensorflow_1 else specs[key].name, key, specs[key]) for key in sorted(specs)]

    def _chosen(self, params: Mapping[str, object]) -> str:
        require_known(params, ["signature_name"])
        name = params.get("signature_name", self._default)
        if not isinstance(name, str) or name not in self._specs:
            known = quote_all(self._specs)
            raise bad_parameters(
                f"the model has no signature {quote(name)}: set signature_name to one of {known}"
            )
        return name


def placed_on(device: Device) -> AbstractContextManager[object]:
    """A scope for the device. TensorFlow falls back on the CPU if it cannot use the GPU."""
    import tensorflow as tf

    name = device and (f"GPU:{device.index or 0}" if device.type == "cuda" else "CPU:0")
    scope: AbstractContextManager[object] = tf.device(name)
    return scope


def _spec_of(tensor: "tf.TensorSpec") -> Spec:
    shape = (
        None if tensor.shape.rank is None else tuple(-1 if size is None else size for size in tensor.shape)
    )
    return StringSpec("str", shape) if tensor.dtype.name == "string" else Spec(tensor.dtype.name, shape)


def _as_output(name: str, tensor: "tf.Tensor") -> Array:
    """Strings are text, unless the name ends in `_bytes`, which is TF Serving's convention."""
    if tensor.dtype.name != "string":
        return np.asarray(tensor.numpy(), "float32" if tensor.dtype.name == "bfloat16" else None)
    strings = np.array(tensor.numpy(), object)
    if not name.endswith("_bytes"):
        for place, item in np.ndenumerate(strings):
            with suppress(UnicodeDecodeError):
                strings[place] = item.decode()
    return strings
