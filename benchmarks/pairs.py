"""All nine pairs of formats on TorchServe, beside the stock toolkit: `python -m benchmarks.pairs`."""

import itertools
import sys
import tempfile
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import torch

from benchmarks.workload import FORMATS, floats, read, save_model, take_turns, write
from mimeserve.packaging import stage
from tests.servers.support import sagemaker_container


def post(connection: HTTPConnection, model: str, body: bytes, content_type: str, accept: str) -> bytes:
    connection.request(
        "POST", f"/predictions/{model}", body, {"Content-Type": content_type, "Accept": accept}
    )
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    return reply.read()


def main() -> int:
    slower = 0
    with (
        tempfile.TemporaryDirectory() as scratch,
        sagemaker_container(env={"OMP_NUM_THREADS": "1"}) as server,
    ):
        model = save_model(Path(scratch, "stock"))
        stage(Path(scratch, "stock"), Path(scratch, "mimeserve"), name="mimeserve")
        names = ("stock", "mimeserve")
        for name in names:
            server.register(name, Path(scratch, name))
        connection = HTTPConnection("127.0.0.1", server.port)
        print("| In | Out | Rows | Stock, ms | mimeserve, ms | Times faster |\n|---|---|---|---|---|---|")
        for rows, sent, asked in itertools.product((1, 1000), FORMATS, FORMATS):
            array, accept = floats(rows), FORMATS[asked]
            body, expected = write(array, FORMATS[sent]), model(torch.from_numpy(array)).detach().ravel()
            calls = {name: partial(post, connection, name, body, FORMATS[sent], accept) for name in names}
            for call in calls.values():
                np.testing.assert_allclose(read(call(), accept).ravel(), expected, atol=1e-5)
            stock, ours = take_turns(calls, 500 if rows == 1 else 21).values()
            slower += ours > stock
            print(
                f"| {sent} | {asked} | {rows} | {stock * 1e3:.2f} | {ours * 1e3:.2f} | {stock / ours:.2f} |"
            )
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())
