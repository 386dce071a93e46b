"""Fixtures for tests that run the server's application in this process."""

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from mimeserve.asgi import create_app
from tests.support.folders import write


@pytest.fixture
def mount(tmp_path):
    """A client of a FastAPI application that has the model under /ml."""
    apps = []

    def start(files):
        apps.append(create_app(write(tmp_path, files)))
        outer = FastAPI()
        outer.mount("/ml", apps[-1])
        return apps[-1], TestClient(outer)

    yield start
    for app in apps:
        app.close()
