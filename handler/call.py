"""One request on its way through the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..serializers.negotiation import Offer
from .messages import Request, Response
from .models.base import Input
from .reading import Body


@dataclass(slots=True)
class Call:
    request: Request
    stage: str = "decode"
    """What is running, and so what an exception is blamed on."""
    offers: Sequence[Offer] = ()
    body: Body | None = None
    input: Input | None = None
    prediction: Any = None
    response: Response | None = None
    seconds: dict[str, float] = field(default_factory=dict)
