"""Finds the address under which other machines know this one. It only asks the kernel, and sends nothing."""

import ipaddress
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_TABLES = Path("/proc/net")
_SIOCGIFADDR = 0x8915
_IFREQ = struct.Struct("16s4x4s16x")  # an interface's name, and the address in its sockaddr_in
_IFA_F_TEMPORARY = 0x01  # an IPv6 address that changes every few hours


def own_address(family: socket.AddressFamily) -> str:
    """On Linux it is an address of the interface with the default route, if there is one. Else it is the host name."""
    with suppress(OSError):
        if sys.platform == "linux":
            listed = _ipv6_addresses() if family == socket.AF_INET6 else _ipv4_addresses()
            usable = [(name, address) for name, address in listed if not (address.is_loopback or address.is_link_local)]
            default = _default_interface()
            if usable:
                return str(min(usable, key=lambda pair: pair[0] != default)[1])
    return socket.gethostname()


def _rows(table: str) -> list[list[str]]:
    return [line.split() for line in (_TABLES / table).read_text("utf-8").splitlines()]


def _default_interface() -> str:
    routes = ((int(metric), name, mask) for name, _, _, _, _, _, metric, mask, *_ in _rows("route")[1:])
    return next((name for _, name, mask in sorted(routes) if not int(mask, 16)), "")


def _ipv4_addresses() -> Iterator[tuple[str, ipaddress.IPv4Address]]:
    import fcntl  # Windows has none

    with socket.socket() as handle:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has no address
                answer = fcntl.ioctl(handle, _SIOCGIFADDR, _IFREQ.pack(name.encode(), b""))
                yield name, ipaddress.IPv4Address(_IFREQ.unpack(answer)[1])


def _ipv6_addresses() -> Iterator[tuple[str, ipaddress.IPv6Address]]:
    for digits, _, _, _, flags, name in _rows("if_inet6"):
        if not int(flags, 16) & _IFA_F_TEMPORARY:
            yield name, ipaddress.IPv6Address(int(digits, 16))
