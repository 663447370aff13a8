"""Reaching the public internet and nothing else, on behalf of generated code or of a model's words."""

import ipaddress
import socket
from contextlib import suppress

import psutil

_NAT64, _UNICAST = ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("2000::/3")
# Services of clouds and carriers that `is_global` lets through on some or all Python versions.
_INTERNAL = ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32")


def is_public(address: str) -> bool:
    """Whether an IP address is on the public internet, seeing through IPv6 forms that wrap an IPv4 one."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        wrapped = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if wrapped is None:
            return ip in _UNICAST and ip.is_global and not ip.teredo
        ip = wrapped
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _INTERNAL)


def resolve(host: str, port: int) -> list[str]:
    """Check these and `connect` to them as they are: asked again, the name could give another answer."""
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def are_public(addresses: list[str]) -> bool:
    """This machine's own addresses are not: from inside, they lead past its firewall."""
    ours = {address.address for card in psutil.net_if_addrs().values() for address in card}
    return all(is_public(address) and address.removeprefix("::ffff:") not in ours for address in addresses)


def connect(addresses: list[str], port: int) -> socket.socket:
    """To the first that answers."""
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), 5)
    return socket.create_connection((addresses[-1], port), 30)
