"""Train iris, serve it on TorchServe, send three requests and stop: python demo.py"""

import io
import sys
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from iris.train import train

from mimeserve.packaging import stage
from mimeserve.torchserve import ServerError, TorchServe

# A title, the body, its Content-Type, the Accept header and the status to expect.
REQUESTS = [
    ("JSON in, NPY out", "[[5.1,3.5,1.4,0.2],[6.3,3.3,6,2.5]]", "application/json", "application/x-npy", 200),
    ("CSV in, JSON out", "5.1,3.5,1.4,0.2\n7,3.2,4.7,1.4", "text/csv", "application/json", 200),
    ("A bad request", "5.1,3.5,1.4,0.2\n7,x,4.7,1.4", "text/csv", "application/json", 400),
]


def show(server: TorchServe, body: str, content_type: str, accept: str) -> int:
    print(f"  > Content-Type: {content_type}\n  > Accept: {accept}")
    print(*(f"  > {line}" for line in body.splitlines()), sep="\n")
    with closing(HTTPConnection(server.host, server.port)) as connection:
        connection.request("POST", "/invocations", body, {"Content-Type": content_type, "Accept": accept})
        reply = connection.getresponse()
        content, reply_type = reply.read(), reply.getheader("Content-Type")
    readable = repr(np.load(io.BytesIO(content))) if reply_type == "application/x-npy" else content.decode()
    print(f"  < {reply.status} {reply_type}\n  < {readable}")
    return reply.status


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        trained, staged = Path(scratch, "iris"), Path(scratch, "staged")
        train(trained)
        stage(trained, staged, name="iris")
        print("Starting TorchServe with scikit-learn's iris classifier", flush=True)
        with TorchServe({"iris": staged}, properties={"default_workers_per_model": 1}) as server:
            for title, body, content_type, accept, expected in REQUESTS:
                print(f"\n{title}")
                if show(server, body, content_type, accept) != expected:
                    sys.exit(f"Error: expected status {expected}")


if __name__ == "__main__":
    try:
        main()
    except ServerError as error:
        sys.exit(f"Error: {error}")
