"""Which addresses an image link may lead to."""

from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Network, ip_address, ip_network

from yarl import URL

_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Some Python versions call these global: protocol assignments, tunnels, and Azure's host agent.
_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "192.0.0.0/24",
        "192.88.99.0/24",
        "168.63.129.16/32",
        "2001::/23",
        "2002::/16",
        "3fff::/20",
    )
]


def is_public(address: str) -> bool:
    """Say whether a numeric address is on the open internet. An IPv4 one inside IPv6 counts as itself."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if ip.version == 6 and (ip.ipv4_mapped or ip in _NAT64):
        ip = IPv4Address(ip.packed[-4:])
    return (
        (ip.version == 4 or ip in _UNICAST)
        and ip.is_global
        and not ip.is_multicast
        and not any(ip in network for network in _NOT_PUBLIC)
    )


def is_named(url: URL, hosts: Collection[str]) -> bool:
    """Each of `hosts` is a host alone, for any port, or `HOST:PORT`."""
    host = url.host_subcomponent
    return host in hosts or f"{host}:{url.port}" in hosts
