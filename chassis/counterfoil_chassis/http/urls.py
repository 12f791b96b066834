"""Checks on the URLs that we send secrets to."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_nearby(host: str) -> bool:
    """Whether it is this machine, or has a name without a dot, as a neighbouring container does."""
    return is_loopback(host) or not ("." in host or ":" in host)


def secure_url(url: str) -> str:
    """Returns the URL, or raises `ValueError` if a secret sent to it could be read on the way."""
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be a URL that starts with https://")
    if parts.scheme == "http" and not is_nearby(parts.hostname):
        raise ValueError("must be https, since a key travels with each request")
    return url
