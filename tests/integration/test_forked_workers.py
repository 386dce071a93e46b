"""Forked workers answer as a fresh process does, on several threads, for every kind of model that we load."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mimeserve.handler.config.environment import Environment
from tests.support import model_kinds
from tests.support.servers import AsgiServer

FRESH = """
import pickle, sys
from mimeserve.testing import Client

requests = pickle.load(sys.stdin.buffer)
replies = {path.name: Client(path).post(*request).body for path, request in requests.items()}
with open(sys.argv[1], "wb") as file:
    pickle.dump(replies, file)
"""


@pytest.fixture
def answers(tmp_path_factory):
    """By kind: the body from a fresh process, and the replies of the server's workers."""
    store, file = tmp_path_factory.mktemp("store"), tmp_path_factory.mktemp("fresh") / "replies"
    requests = {model_kinds.write(store, kind): model_kinds.request_for(kind) for kind in model_kinds.WRITERS}
    two = {"OMP_NUM_THREADS": "2"}
    server = AsgiServer(store, "--workers", 2, "--threads", 2).start()
    try:
        command, variables = [sys.executable, "-c", FRESH, file], Environment.read(two).variables
        subprocess.run(command, input=pickle.dumps(requests), env=variables, check=True, timeout=180)
        expected, found = pickle.loads(file.read_bytes()), {}
        server.ready()
        with ThreadPoolExecutor(4) as clients:  # at once, so that both workers get some
            for path, request in requests.items():
                post = server.endpoint(f"/predictions/{path.name}").post
                found[path.name] = [clients.submit(post, *request) for _ in range(4)]
    finally:
        server.stop()
    return {kind: (expected[kind], [each.result() for each in found[kind]]) for kind in found}


def test_the_replies_are_those_of_a_fresh_process(answers):
    for kind, (expected, replies) in answers.items():
        assert [(reply.status, reply.body) for reply in replies] == [(200, expected)] * 4, kind
