"""Forked workers answer as a fresh process does, on several threads, for every kind of model that we load."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support import model_kinds
from tests.support.folders import write
from tests.support.servers import AsgiServer

FRESH = """
import pickle, sys
from mimeserve.testing import Client

requests = pickle.load(sys.stdin.buffer)
replies = {path.name: Client(path).post(*request).body for path, request in requests.items()}
with open(sys.argv[1], "wb") as file:
    pickle.dump(replies, file)
"""


def test_the_replies_are_those_of_a_fresh_process(tmp_path):
    store, file = tmp_path / "store", tmp_path / "replies"
    requests = {model_kinds.write(store, kind): model_kinds.request_for(kind) for kind in model_kinds.WRITERS}
    for path in requests:
        manifest = json.dumps({"model": {"modelName": path.name, "modelVersion": "1.0"}})
        write(path, {"MAR-INF/MANIFEST.json": manifest})
    server = AsgiServer(store, "--workers", 2, "--threads", 2).start()
    try:
        command, variables = [sys.executable, "-c", FRESH, file], {**os.environ, "OMP_NUM_THREADS": "2"}
        subprocess.run(command, input=pickle.dumps(requests), env=variables, check=True, timeout=180)
        expected = pickle.loads(file.read_bytes())
        server.ready()
        with ThreadPoolExecutor(4) as clients:  # at once, so that both workers get some
            for path, request in requests.items():
                post = server.endpoint(f"/predictions/{path.name}").post
                replies = [each.result() for each in [clients.submit(post, *request) for _ in range(4)]]
                assert {(each.status, each.body) for each in replies} == {(200, expected[path.name])}, path
        # Below each template of libraries is one for each model that was read ahead: all but ONNX.
        libraries = psutil.Process(server.process.pid).children()
        models = [each for template in libraries for each in template.children() if each.children()]
        assert [len(each.children()) for each in models] == [2] * (len(requests) - 1)
    finally:
        server.stop()
