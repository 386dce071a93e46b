import numpy as np
import pytest

from mimeserve import RequestError, encode
from mimeserve.serializers.formats.catalog import active
from mimeserve.serializers.media import parse_media_type
from tests.support.models import CSV, JSON, NPY


@pytest.mark.parametrize(
    ("header", "name", "params"),
    [
        (" Text/CSV ", CSV, {}),
        ("text/csv;Charset=UTF-8; header = present", CSV, {"charset": "UTF-8", "header": "present"}),
        ('text/csv; delimiter=";"; decimal=","', CSV, {"delimiter": ";", "decimal": ","}),
        ("text/csv; delimiter=;; decimal=,", CSV, {"delimiter": ";", "decimal": ","}),
        (r'a/b; x="say \"hi\"";;junk', "a/b", {"x": 'say "hi"'}),
    ],
)
def test_media_type(header, name, params):
    assert parse_media_type(header) == (name, params)


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        (None, JSON),
        ("*", JSON),
        ("TEXT/CSV; charset=utf-8", CSV),
        ("text/*", CSV),
        ("text/csv, application/json", CSV),
        ("*/*, application/x-npy", NPY),
        ("text/csv;q=.2, application/x-npy;Q=0.3", NPY),
        ("application/json;q=0, */*", CSV),
        ("application/*;q=0.9, application/json;q=0.1, text/csv;q=0.5", NPY),
        ("nonsense, application/json;q=high, application/x-npy;q=2, text/csv", CSV),
        ('a/b;x="1,text/csv", application/x-npy', NPY),
        ("application/npy", "application/npy"),
    ],
)
def test_accept(accept, chosen):
    assert encode(np.ones((1, 2)), accept)[1] == chosen


@pytest.mark.parametrize("accept", ["csv", "*/*;q=0", "text/csv;q=0", "audio/*"])
def test_nothing_acceptable(accept):
    with pytest.raises(RequestError, match=CSV) as raised:
        encode([1], accept)
    assert raised.value.status == 406


def test_the_default_applies_only_to_wildcards():
    assert active.get().offers("*/*", NPY)[0].label == NPY
    assert active.get().offers("text/*", NPY)[0].label == CSV
    assert active.get().offers("application/x-npy;q=0, */*", NPY)[0].label == JSON


def test_a_format_that_cannot_hold_the_value_gives_way():
    cube = np.zeros((1, 1, 1))
    assert encode(cube, "text/csv, application/x-npy;q=0.1")[1] == NPY
    with pytest.raises(RequestError, match=r"shape \[1, 1, 1\].*application/json") as raised:
        encode(cube, CSV)
    assert (raised.value.status, raised.value.type) == (406, "media.cannot_hold")
