"""Giving `predict_fn` the request as the Hugging Face toolkit does: the whole object, as plain JSON.

A script of that kind may also be written for a tensor or for bare text. So it gets those where they can hold
the request, unless its source reads the key "inputs" or it fails on them.
"""

import csv
import io
from collections.abc import Mapping

from ....serializers.base import Options
from ....serializers.charsets import to_text
from ....serializers.errors import Misfit, RequestError, last_line, unreadable
from ....serializers.formats.image import Image
from ....serializers.limits import check_separators
from ....serializers.media import parse_media_type
from ....serializers.values import value_of
from ...messages import Body, Request
from ...models.base import Input
from ...transport import inflate
from ..stages.conform import Reader
from ..stages.setup import Setup
from ..stages.base import Call, Run, Samples

_WRONG_KIND = (AttributeError, TypeError, LookupError)


class WholeObject:
    def __init__(self, setup: Setup, reader: Reader) -> None:
        self._reader, self._formats, self._limits = reader, setup.formats, setup.settings.limits
        self._is_huggingface = setup.hooks.is_huggingface
        self._reads_inputs = setup.hooks.reads_inputs_key

    @staticmethod
    def suits(setup: Setup) -> bool:
        may_want_it = setup.hooks.is_huggingface or setup.settings.envelope == "none"
        return bool(setup.hooks.predict_fn) and may_want_it and setup.is_undeclared

    def decode(self, request: Request, call: Call) -> Body | Input:
        try:
            return self._reader.decode(request, call)
        except RequestError as refusal:
            if refusal.status == 413 or not (whole := self._whole(call)):
                raise
            return whole

    def unwrap(self, body: Body | Input, call: Call) -> Input | Samples:
        if isinstance(body, Input):
            return body
        try:
            given = self._reader.unwrap(body, call)
        except RequestError as refusal:
            if not refusal.type.startswith("envelope.") or not (whole := self._whole(call)):
                raise
            return whole
        lacks_inputs = call.envelope.key == "inputs" if call.envelope else body.value.members() is None
        if (self._reads_inputs and lacks_inputs) or (isinstance(given, Input) and given.params):
            return self._whole(call) or given
        return given

    def around(self, predict: Run) -> Run:
        def run(given: Input, call: Call) -> object:
            envelope = call.envelope
            try:
                return predict(given, call)
            except (Misfit, *_WRONG_KIND) as error:
                first, is_sample = error, envelope is not None and envelope.is_per_sample
                if given.origin == "user" or is_sample or not (whole := self._whole(call)):
                    raise
            try:
                return predict(whole, call)
            except _WRONG_KIND as second:
                if self._reads_inputs or _takes_dict(first, second):
                    raise
                if isinstance(first, Misfit):
                    note = (
                        f". On the plain JSON, predict_fn raised {type(second).__name__}: {last_line(second)}"
                    )
                    first = Misfit(first.type, first.problem + note, first.path)
            call.envelope, call.input = envelope, given
            raise first

        return run

    def _whole(self, call: Call) -> Input | None:
        """The request as the toolkit reads it. The script has the envelope then, so the reply gets none."""
        body = call.body
        if body is not None and body.decoder.media_type == "application/json":
            if body.tail is not None or (body.value.members() is None and not self._is_huggingface):
                return None
            # It is read again, since lists of numbers have become arrays.
            data = self._formats.read(body.decoder, body.content, body.options._replace(wants="json"))
        elif self._is_huggingface and (inputs := self._inputs(call.request, body)):
            data = {"inputs": inputs}
        else:
            return None
        call.envelope, call.input = None, Input(value_of(data), "user")
        return call.input

    def _inputs(self, request: Request, body: Body | None) -> object:
        if body is not None and isinstance(body.decoder, Image):
            from PIL.Image import fromarray

            return fromarray(body.value.data)
        name, params = parse_media_type(request.content_type)
        if name.startswith("audio/"):
            return inflate(request, self._limits)
        return self._csv_inputs(request, params) if name == "text/csv" else None

    def _csv_inputs(self, request: Request, params: Mapping[str, str]) -> object:
        """The column "inputs", or records of questions and contexts."""
        content = inflate(request, self._limits)
        check_separators(content, [b",", b"\n"], self._limits)
        rows = csv.DictReader(io.StringIO(to_text(content, Options(params)), newline=""), strict=True)
        try:
            if not {"inputs", "question", "context"} & set(names := rows.fieldnames or ()):
                return None
            records = []
            for record in rows:
                if None in record or None in record.values():
                    raise csv.Error(f"expected {len(names)} cells, as in the header: quote text with commas")
                records.append(record)
        except csv.Error as error:
            row = rows.reader.line_num
            raise unreadable("csv.syntax", f"text/csv: row {row}: {error}", row=row) from None
        return [record["inputs"] for record in records] if "inputs" in names else records


def _takes_dict(first: Exception, second: Exception) -> bool:
    """Whether a script that has failed on both forms is one for the whole object."""
    return isinstance(second, KeyError) or hasattr(dict, getattr(first, "name", None) or "")
