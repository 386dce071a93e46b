import itertools

import pytest

from mimeserve.testing import Client
from tests.support.models import make_folder


@pytest.fixture
def serve(tmp_path):
    """A client of a new model folder, made from the arguments of `make_folder`."""
    numbers = itertools.count()
    return lambda *args, **kwargs: Client(make_folder(tmp_path / f"m{next(numbers)}", *args, **kwargs))
