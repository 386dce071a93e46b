"""Reading a body as a model's pipeline does, with options."""

import numpy as np
import pytest

from mimeserve import RequestError
from mimeserve.serializers import Options
from mimeserve.serializers.formats.catalog import active
from mimeserve.serializers.limits import Limits

SMALL = Limits(decompressed_bytes=2**20, elements=100_000)


def read(body, content_type="", **options):
    formats = active.get()
    return formats.read(formats.decoder(content_type, body), body, Options(**options))


def refusal(call, *arguments, **options):
    """The status and the code."""
    with pytest.raises(RequestError) as raised:
        call(*arguments, **options)
    assert ("pickle" in raised.value.message) == raised.value.type.endswith(".pickled")
    return raised.value.status, raised.value.type


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
