"""Takes a port before any server starts, so that a taken one is a line of text and not a traceback."""

import errno
import ipaddress
import os
import socket
from collections.abc import Sequence

from calltape.dashboard.server.own_address import own_address
from calltape.tracer.errors import InputError


def listen(host: str, ports: Sequence[int]) -> socket.socket:
    """Listens on the first of the ports that is free."""
    reason = ""
    for port in ports:
        try:
            return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, TypeError) as error:
            number = getattr(error, "errno", None) or 0
            reason = os.strerror(number) if number > 0 else str(error)
            if number != errno.EADDRINUSE:
                break
    raise InputError(f"{host}:{ports[0]} cannot be listened on: {reason}. Choose another address or port.")


def url_of(host: str, listener: socket.socket) -> str:
    """Gives the URL to hand out. A server on every interface is named by the address that other machines know.

    `localhost` stands for two addresses, and another user could listen on the one that we have not taken.
    """
    if _is_on_every_interface(listener):
        return _url(own_address(listener.family), listener)
    return _url(listener.getsockname()[0] if host.lower() == "localhost" else host, listener)


def loopback_url_of(listener: socket.socket) -> str | None:
    """Gives the URL under which this machine also reaches a server on every interface."""
    loopback = "::1" if listener.family == socket.AF_INET6 else "127.0.0.1"
    return _url(loopback, listener) if _is_on_every_interface(listener) else None


def _is_on_every_interface(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_unspecified


def _url(name: str, listener: socket.socket) -> str:
    return f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}"
