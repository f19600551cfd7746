"""Ports on this machine."""

import socket

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError

ANY_PORT = Address("127.0.0.1", 0)


def reserve(address: Address, flag: str) -> socket.socket:
    """Binds without listening: connections are refused, and nothing that picks a free port can take this one."""
    try:
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
        family, kind, _, _, bind_to = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        holder = socket.socket(family, kind)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind(bind_to)
        except OSError:
            holder.close()
            raise
    except OSError as error:
        raise UserError(f"Cannot listen on {address}: {error.strerror}. Choose another with {flag}.") from None
    return holder


def address_of(holder: socket.socket) -> Address:
    return Address(*holder.getsockname()[:2])
