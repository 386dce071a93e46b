"""Train iris, serve it, send three requests and stop: python demo.py"""

import io
import subprocess
import sys
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from iris.train import train

from mimeserve.cli.torchserve import has_java

# A title, the body, its Content-Type, the Accept header and the status to expect.
REQUESTS = [
    ("JSON in, NPY out", "[[5.1,3.5,1.4,0.2],[6.3,3.3,6,2.5]]", "application/json", "application/x-npy", 200),
    ("CSV in, JSON out", "5.1,3.5,1.4,0.2\n7,3.2,4.7,1.4", "text/csv", "application/json", 200),
    ("A bad request", "5.1,3.5,1.4,0.2\n7,x,4.7,1.4", "text/csv", "application/json", 400),
]


def show(address: str, body: str, content_type: str, accept: str) -> int:
    print(f"  > Content-Type: {content_type}\n  > Accept: {accept}")
    print(*(f"  > {line}" for line in body.splitlines()), sep="\n")
    with closing(HTTPConnection(address)) as connection:
        connection.request("POST", "/invocations", body, {"Content-Type": content_type, "Accept": accept})
        reply = connection.getresponse()
        content, reply_type = reply.read(), reply.getheader("Content-Type")
    readable = repr(np.load(io.BytesIO(content))) if reply_type == "application/x-npy" else content.decode()
    print(f"  < {reply.status} {reply_type}\n  < {readable}")
    return reply.status


def wait_for_address(server: subprocess.Popen) -> str:
    for line in server.stdout:
        print(line, end="", flush=True)
        if line.startswith("ready on "):
            return line.split("//")[1].strip()
    sys.exit(server.wait())  # it has said why


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        train(Path(scratch, "iris"))
        if not (is_on_torchserve := has_java()):
            print("TorchServe needs Java, which was not found: using the ASGI server")
        command = [sys.executable, "-m", "mimeserve", "serve", "iris", "--port", "0"]
        command += ["--server", "torchserve" if is_on_torchserve else "asgi"]
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = wait_for_address(server)
                for title, body, content_type, accept, expected in REQUESTS:
                    print(f"\n{title}")
                    if show(address, body, content_type, accept) != expected:
                        sys.exit(f"Error: expected status {expected}")
            finally:
                server.terminate()
                server.communicate()


if __name__ == "__main__":
    main()
