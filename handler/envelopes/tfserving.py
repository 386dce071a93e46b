"""TF Serving's two forms: `inputs` holds whole tensors, and `instances` holds rows."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress

from ...serializers.errors import quote
from ...serializers.room import require_room
from ...serializers.values import DictValue, ListValue, TupleValue, Value, value_of
from ...serializers.values.arrays import Path
from ...serializers.values.base import SCALARS
from ...serializers.values.names import fold
from ..models.base import Sent
from ..models.networks.saved_model import DEFAULT, SavedModel
from ..models.parameters import bad_parameters
from .base import Envelope, Members, Target, malformed, member, replace_bytes
from .kserve import KServe


class TfServing(Envelope):
    name = "tfserving"
    keys = ("inputs",)
    error_key = "error"

    @classmethod
    def claims(cls, document: Members, target: Target) -> bool:
        return "signature_name" in document or (target.route == "v1" and len(document) == 1)

    def open(self) -> Value:
        _choose_signature(self)
        return _read_bytes(self)

    def wrap(self, prediction: Value) -> Value:
        return DictValue({"outputs": replace_bytes(_as_tensors(prediction).data, _as_b64)})


class TfServingRows(KServe):
    """TF Serving's `instances`. Its route or `signature_name` tells it from MLflow's request."""

    @classmethod
    def claims(cls, document: Members, target: Target) -> bool:
        return "signature_name" in document or target.route == "v1"

    @property
    def sent(self) -> Sent:
        return Sent(TfServing.name, self.key, self.document[self.key])

    def open(self) -> Value:
        self.document = {**self.document, self.key: _read_bytes(self)}
        value = super().open()
        _choose_signature(self)
        return value

    def wrap(self, prediction: Value) -> Value:
        tensors = _as_tensors(prediction)
        if prediction.names and tensors.members():
            tensors = prediction  # a table is written as rows already
        elif self._is_by_instance(outputs := tensors.members() or {}):
            # An object for each row takes far more memory than its text will.
            least = sum(each.shape[0] * len(f'"{name}":0,') for name, each in outputs.items())
            require_room(least, self.target.room)
            tensors = ListValue(list(tensors.split_rows() or ()))
        return DictValue({"predictions": replace_bytes(tensors.data, _as_b64)})

    def _is_by_instance(self, outputs: Members) -> bool:
        count = self.document[self.key].shape[:1]
        has_rows = all(each.is_list and each.shape[:1] == count for each in outputs.values())
        return bool(outputs and count) and has_rows and self.returned is not None


def _choose_signature(envelope: Envelope) -> None:
    """Pass `signature_name` on unless it is the default, since requests with parameters are not merged."""
    name = member(envelope.document, "signature_name")
    if name in (None, "", DEFAULT):
        return
    if isinstance(envelope.target.model, SavedModel):
        envelope.params = {**envelope.params, "signature_name": name}
    elif name not in ("serve", "predict"):  # what exporters call the default
        raise bad_parameters(f"the model has no signature {quote(name)}: set signature_name to {DEFAULT!r}")


def _as_tensors(prediction: Value) -> Value:
    """Several tensors by name, or a lone one without its name. Anything else is left as it is."""
    outputs: Mapping[str, Value] | None = prediction.members()
    if prediction.names and len(set(prediction.names)) == len(prediction.names):
        outputs = prediction.fields()
    elif isinstance(prediction, TupleValue):
        outputs = prediction.outputs("output-")
    if not outputs or not all(each.is_list for each in outputs.values()):
        return prediction
    return DictValue(dict(outputs)) if len(outputs) > 1 else next(iter(outputs.values()))


def _read_bytes(envelope: Envelope) -> Value:
    """The input, with bytes in place of each `{"b64": ...}`."""
    dtypes = {fold(name): spec.dtype for name, spec in envelope.target.names.items()}

    def read(data: object, path: Path) -> object:
        if isinstance(data, list) and not set(map(type, data)) <= SCALARS:
            return [read(item, (*path, index)) for index, item in enumerate(data)]
        if not isinstance(data, dict):
            return data
        if data.keys() != {"b64"} or "b64" in dtypes:
            return {key: read(item, (*path, key)) for key, item in data.items()}
        content = _decoded(data["b64"], (*path, "b64"))
        own = [dtypes.get(fold(step)) for step in path[1:] if isinstance(step, str)]
        if set(own or dtypes.values()) == {"str"}:  # TensorFlow has one type for text and bytes
            with suppress(UnicodeDecodeError):
                return content.decode()
        return content

    value = envelope.document[envelope.key]
    return value_of(read(value.data, envelope.path)) if value.has_key("b64") else value


def _decoded(text: object, path: Path) -> bytes:
    if isinstance(text, str):
        with suppress(ValueError):
            letters = "".join(text.split())  # some encoders break lines, and some leave out the padding
            return b64decode(letters + "=" * (-len(letters) % 4), validate=True)
    raise malformed(path, "base64 text", text)


def _as_b64(content: bytes) -> dict[str, str]:
    return {"b64": b64encode(content).decode()}
