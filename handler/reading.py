"""From a request to the value in it."""

from dataclasses import dataclass
from typing import Any

from ..serializers.base import Options, Serializer
from ..serializers.errors import Misfit, RequestError, quote_all
from ..serializers.formats import Registry
from ..serializers.media import parse_media_type
from .messages import Part, Request
from .transport import fields, inflate


@dataclass(slots=True)
class Body:
    """A request's payload and the format that it is in."""

    content: bytes
    decoder: Serializer
    options: Options

    def decode(self, formats: Registry) -> Any:
        return formats.read(self.decoder, self.content, self.options)

    def locate(self, misfit: Misfit) -> RequestError:
        """Say where in the body the value's fault is."""
        error = self.decoder.locate(misfit, self.content, self.options)
        message = f"{self.decoder.media_type}: {error.message}"
        return RequestError(message, error.status, type=error.type, location=error.location)


def find_body(request: Request, formats: Registry, options: Options) -> Body:
    parts = fields(request)
    if parts is None:
        part = Part(inflate(request.body, request.headers), request.content_type)
    elif len(parts) == 1:
        (part,) = parts.values()
        # Clients label a plain field as text, whatever it holds.
        if parse_media_type(part.content_type).name == "text/plain" and formats.recognise(part.body):
            part = Part(part.body, "")
    else:
        raise RequestError(f"expected one form field, found {quote_all(parts)}", type="input.names")
    name, params = parse_media_type("file-path/raw-bytes" if options.wants == "bytes" else part.content_type)
    return Body(
        part.body, formats.decoder(name, part.body), options._replace(params=params) if params else options
    )
