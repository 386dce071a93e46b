"""The Open Inference Protocol (V2) of KServe, MLServer and Triton, with the binary tensor extension."""

from ...serializers.errors import RequestError, quote, quote_all
from ...serializers.limits import MAX_PARTS, check_count
from ...serializers.media import parse_accept, parse_media_type
from ...serializers.values import DictValue, Json, Value, value_of
from ...serializers.values.arrays import Array, Path
from ...serializers.values.names import match_names
from ..common.messages import Request, Response
from ..common.transport import JSON_LENGTH, TRITON, TRITON_LENGTH, triton_as_json
from ..models.classifier import Result
from ..signatures import Columns
from .base import Envelope, Members, Target, malformed, member, read_params
from .mlflow import logged_model
from .v2_tensors import datatype, named_parts, outputs_of, read_tensor, to_binary

_UNNAMED = "output-0"


class V2(Envelope):
    name = "v2"
    keys = ("inputs",)
    error_key = "error"
    has_dtypes = True

    @classmethod
    def claims(cls, document: Members, target: Target) -> bool:
        # Two of the three keys are enough, so that the error can name the missing one.
        return len({"name", "shape", "datatype"}.intersection(document["inputs"].first_record() or ())) >= 2

    def negotiate(self, request: Request) -> None:
        """Learn whether the client reads the JSON's length from the reply's type, as on SageMaker."""
        accept = request.headers.get("accept", "")
        as_json = triton_as_json(accept)
        accepted = set() if as_json == accept else {each.name for each in parse_accept(accept) if each.weight}
        self._takes_only_triton = accepted == {TRITON}
        self._takes_triton = TRITON in (*accepted, parse_media_type(request.content_type).name) or (
            request.route == "invocations" and JSON_LENGTH.lower() not in request.headers
        )
        if as_json != accept:
            request.headers = {**request.headers, "accept": as_json}

    def open(self) -> Value:
        if not isinstance(member(self.document, "id"), (str, type(None))):
            raise malformed(["id"], "a string", self.document["id"])
        self._is_binary = _read_flag(self.document, (), "binary_data_output", False)
        self._asked = {
            name: _read_flag(item, ("outputs", index), "binary_data", self._is_binary)
            for index, (name, item) in enumerate(self._named("outputs").items())
        }
        self._results: dict[str, Result] = {_UNNAMED: "prediction", **self.target.outputs}
        results = frozenset(self._results[name] for name in self._asked if name in self._results)
        if results - {"prediction"}:
            self.wanted = results
        self.names_result = not self._asked.keys().isdisjoint(self.target.outputs)
        # `parameters` also holds the protocol's own, so only those that the model declares are passed on.
        sent, logged = _parameters(self.document, ()), logged_model(self.target)
        if logged:
            self.params = {name: sent[name] for name in logged.described.parameter_names if name in sent}
        arrays, rest = {}, memoryview(self.tail)
        takes_columns = isinstance(self.target.signature, Columns)
        for index, (name, item) in enumerate(self._named("inputs").items()):
            path = ("inputs", index)
            size = _parameters(item, path).get("binary_data_size")
            if size is not None and (type(size) is not int or not 0 <= size <= len(rest)):
                raise malformed(
                    (*path, "parameters", "binary_data_size"), f"0 to the {len(rest)} bytes left", size
                )
            array = read_tensor(item, None if size is None else rest[:size], path)
            rest = rest[size or 0 :]
            arrays[name] = array[:, 0] if takes_columns and array.shape[1:] == (1,) else array
        if len(rest):
            raise malformed(
                ["inputs"], "binary_data_size to add up to the binary data", f"{len(rest)} bytes more"
            )
        # Every tensor must have a name, but only a model with names cares which.
        if len(arrays) == 1 and not match_names(self.target.names, list(arrays)):
            self.path = ("inputs", 0, "data")
            (array,) = arrays.values()
            return value_of(array.tolist() if array.dtype.kind == "O" else array)
        return DictValue(arrays)

    def _named(self, key: str) -> dict[str, Members]:
        value = self.document.get(key, Value(None))
        if key == "outputs" and value.json() in (None, []):
            return {}
        if value.first_record() is None:
            raise malformed([key], "a list of objects", value)
        check_count(value.shape[0], MAX_PARTS, "names")
        named: dict[str, Members] = {}
        for index, item in enumerate(value.items()):
            members = item.members() or {}
            if not isinstance(name := member(members, "name", ...), str) or name in named:
                raise malformed([key, index, "name"], "a name of its own", name)
            named[name] = members
        return named

    def select(self, prediction: Value) -> Value:
        if not self._asked:
            return prediction
        parts = named_parts(prediction)
        known = list(parts)
        if self.wanted or known == [_UNNAMED]:
            results = parts if self.wanted else {"prediction": prediction}
            parts = {name: results[each] for name, each in self._results.items() if each in results}
            known = list(self._results)
        if unknown := [name for name in self._asked if name not in parts]:
            message = f"$.outputs: expected some of {quote_all(known)}, found {quote_all(unknown)}"
            raise RequestError(message, type="envelope.unknown_output")
        if self.wanted:
            chosen = {name: parts[name] for name in self._asked}
            return DictValue(chosen) if len(chosen) > 1 else next(iter(chosen.values()))
        return prediction

    def wrap(self, prediction: Value) -> Value:
        arrays = outputs_of(prediction)
        if list(arrays) == [_UNNAMED] and self._asked:  # `select` has checked that each names this output
            arrays = dict.fromkeys(self._asked, arrays[_UNNAMED])
        outputs, self._binary = [], []
        for name, is_binary in (self._asked or dict.fromkeys(arrays, self._is_binary)).items():
            output: dict[str, object] = {
                "name": name,
                "shape": list(arrays[name].shape),
                "datatype": datatype(arrays[name]),
            }
            if is_binary:
                self._binary.append(to_binary(arrays[name], self.target.room))
                output["parameters"] = {"binary_data_size": len(self._binary[-1])}
            elif arrays[name].dtype.kind == "O" and bytes in map(type, arrays[name].ravel()):
                output["data"] = _as_text(name, arrays[name])
            else:
                output["data"] = arrays[name].reshape(-1)
            outputs.append(output)
        reply_id = member(self.document, "id") or self.context.get_request_id(0)
        return DictValue({"model_name": self.context.model_name, "id": reply_id, "outputs": outputs})

    def finish(self, response: Response) -> None:
        if self._binary or self._takes_only_triton:
            length = response.headers[JSON_LENGTH] = str(len(document := response.whole()))
            response.body = b"".join([document, *self._binary])
            sized = f"{TRITON};{TRITON_LENGTH}={length}"
            response.content_type = sized if self._takes_triton else "application/octet-stream"


def _parameters(holder: Members, path: Path) -> dict[str, Json]:
    if "parameters" not in holder:
        return {}
    parameters = read_params(holder, "parameters", path)
    # These extensions change the answer, so they are refused and not ignored.
    for name in ("classification", "shared_memory_region"):
        if parameters.get(name):
            expected = "nothing, since this extension is not supported"
            raise malformed((*path, "parameters", name), expected, parameters[name])
    return parameters


def _read_flag(holder: Members, path: Path, name: str, default: bool) -> bool:
    flag = _parameters(holder, path).get(name, default)
    if not isinstance(flag, bool):
        raise malformed((*path, "parameters", name), "true or false", flag)
    return flag


def _as_text(name: str, items: Array) -> list[str]:
    try:
        return [item.decode() if isinstance(item, bytes) else item for item in items.ravel()]
    except UnicodeDecodeError:
        message = (
            f"JSON holds text, and the output {quote(name)} has other bytes: ask for it with binary_data"
        )
        raise RequestError(message, 406, type="media.cannot_hold") from None
