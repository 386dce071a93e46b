"""Which formats a client accepts, best first (RFC 9110, section 12.5.1)."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .base import Serializer
from .media import MediaRange, parse_accept

# The SageMaker SDK's PandasDeserializer sends exactly this, and reads a header.
_PANDAS_CLIENT = {"text/csv, application/json": "text/csv; header=present, application/json"}


class Offer(NamedTuple):
    serializer: Serializer
    label: str
    """The reply's type: the name by which the client asked for the format."""
    params: Mapping[str, str]

    @property
    def is_json(self) -> bool:
        return self.serializer.media_type == "application/json"


def negotiate(accept: str, default: str, encoders: Iterable[Serializer]) -> list[Offer]:
    """Rank by weight, then by how specific the range is, then by its place, then by `default`."""
    ranges = parse_accept(_PANDAS_CLIENT.get(accept, accept).strip() or "*/*")
    defaults = parse_accept(default)
    takes_anything = any(media.name == "*/*" and media.weight for media in ranges)
    ranked = []
    for order, encoder in enumerate(encoders):
        match = _most_specific(ranges, encoder)
        # Java's default Accept lists image/jpeg before */*, though its clients do not want a picture.
        if match is None or (takes_anything and encoder.media_type.startswith("image/")):
            continue
        vagueness, place, media = match
        if media.weight == 0:
            continue
        offer, preference = Offer(encoder, media.name, media.params), len(defaults)
        if vagueness:
            offer = offer._replace(label=encoder.media_type)
            if (usual := _most_specific(defaults, encoder)) and not usual[0]:
                _, preference, named = usual
                offer = Offer(encoder, named.name, {**named.params, **media.params})
        ranked.append(((-media.weight, vagueness, place, preference, order), offer))
    return [offer for _, offer in sorted(ranked, key=lambda entry: entry[0])]


def _most_specific(ranges: list[MediaRange], encoder: Serializer) -> tuple[int, int, MediaRange] | None:
    family = encoder.media_type.partition("/")[0] + "/*"
    for vagueness, names in enumerate([(encoder.media_type, *encoder.aliases), (family,), ("*/*",)]):
        matches = [(vagueness, place, media) for place, media in enumerate(ranges) if media.name in names]
        if matches:
            return max(matches, key=lambda match: match[2].weight)
    return None
