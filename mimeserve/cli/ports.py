"""The ports that a server listens on."""

import socket

from ..handler.common.errors import LoadError

LOOPBACK = "127.0.0.1"


def reserve_port(host: str = LOOPBACK) -> int:
    """A free port. The system gives it to no other program for a minute, so Java has time to bind it."""
    with listen(host, 0) as server, socket.create_connection(server.getsockname()[:2]):
        server.accept()[0].close()  # the end that closes first keeps its port in TIME_WAIT
        return int(server.getsockname()[1])


def listen(host: str, port: int) -> socket.socket:
    """A listening socket, or an error that says why there can be none."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(error).partition(" (while")[0].rpartition("] ")[2]
        raise LoadError(
            f"cannot listen on {host} port {port}: {reason}. Choose another with --port or --host"
        ) from None


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
