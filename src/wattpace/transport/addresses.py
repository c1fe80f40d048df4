"""Which addresses may go without TLS."""

from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    """Whether traffic to this host stays on this machine."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
