"""The sockets that the server listens on."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...handler.common.errors import LoadError
from ..api.routes import Role
from ..config import Address, ServerConfig, Tls

_UNSENT_BYTES = 2**18


class Listener(NamedTuple):
    roles: list[Role]
    socket: socket.socket
    tls: ssl.SSLContext | None
    url: str


@contextmanager
def bind(config: ServerConfig) -> Iterator[list[Listener]]:
    """Equal addresses share a listener. Port 0 means any free port, and so is never shared."""
    addresses: dict[Role, Address | None] = {
        "inference": config.inference,
        "management": config.management,
        "metrics": config.metrics,
    }
    listeners: list[Listener] = []
    shared: dict[Address, Listener] = {}
    with ExitStack() as stack:
        for role, address in addresses.items():
            if address in shared:
                shared[address].roles.append(role)
            elif address:
                tls = _tls_context(config.tls, role) if address.scheme == "https" else None
                try:
                    sock = stack.enter_context(_listen(address))
                except (OSError, OverflowError) as error:
                    raise _cannot_listen(address, role, config, error) from None
                listeners.append(Listener([role], sock, tls, _url(address, sock)))
                if address.port or address.scheme == "unix":
                    shared[address] = listeners[-1]
        yield listeners


@contextmanager
def _listen(address: Address) -> Iterator[socket.socket]:
    if address.scheme != "unix":
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        with socket.create_server((address.host, address.port), family=family) as sock:
            # A reply is two writes, and the second must not wait for the client's acknowledgement.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # The system would take megabytes of a reply that nobody reads, and we would count it as sent.
            with suppress(OSError, AttributeError):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
            yield sock
        return
    path = Path(address.host).absolute()
    if _is_abandoned(path):
        path.unlink()
    with socket.create_server(address.host, family=socket.AF_UNIX) as sock:
        try:
            yield sock
        finally:
            path.unlink(missing_ok=True)


def _is_abandoned(path: Path) -> bool:
    """Whether it is a socket's file that nothing listens on, as a killed server leaves behind."""
    if not path.is_socket():
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False


def _cannot_listen(address: Address, role: Role, config: ServerConfig, error: Exception) -> LoadError:
    place = f"unix:{address.host}" if address.scheme == "unix" else f"{address.host} port {address.port}"
    reason = str(error).partition(" (while")[0].rpartition("] ")[2]
    is_flag = role == "inference" and not config.management
    setting = "--port or --host" if is_flag else f"{role}_address"
    return LoadError(f"cannot listen on {place}: {reason}. Choose another with {setting}")


def _url(address: Address, sock: socket.socket) -> str:
    if address.scheme == "unix":
        return f"unix:{address.host}"
    host = f"[{address.host}]" if ":" in address.host else address.host
    return f"{address.scheme}://{host}:{sock.getsockname()[1]}"


def _tls_context(tls: Tls | None, role: Role) -> ssl.SSLContext:
    if tls is None:
        raise LoadError(f"the {role} address uses https, which needs a certificate and its private key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password at all, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(tls.certificate, tls.private_key, password="")
    except OSError as error:
        expected = "expected a certificate and its unencrypted key, both as PEM"
        raise LoadError(f"cannot use {tls.certificate} with {tls.private_key}: {expected}: {error}") from None
    return context
