"""Server and proxy URLs. Proxy selection follows Go's net/http, which differs from urllib's and httpx's."""

import ipaddress
import os
import re
from contextlib import suppress

import httpx

from roster.kubernetes.credentials import ConfigError

SERVER_SCHEMES = ("https", "http")
PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


def parse_url(text: str, setting: str, schemes: tuple[str, ...] = SERVER_SCHEMES) -> httpx.URL:
    """Parse `text`, whose scheme defaults to http. The error omits `text`, which can contain a password."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        url.raw_host.decode().encode("idna")  # raises for an empty label, as the ssl module would later
        # An unescaped `/`, `?` or `#` in a password makes the password parse as a port and a path.
        is_misparsed = "@" in text and not url.userinfo
        if url.scheme in schemes and url.host and 0 < (url.port or 1) < 2**16 and not is_misparsed:
            return url
    raise ConfigError(
        f"{setting} is not a valid URL: expected SCHEME://[USER:PASSWORD@]HOST[:PORT], "
        f"with one of the schemes {', '.join(schemes)} and a percent-encoded password"
    )


def redact_url(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def select_proxy(server: httpx.URL, proxy_url: str = "") -> httpx.URL | None:
    """Return `proxy_url` if it is set, otherwise the proxy that the environment specifies for `server`."""
    if proxy_url:
        return parse_url(proxy_url, "proxy-url", PROXY_SCHEMES)
    variable = f"{server.scheme.upper()}_PROXY"
    if not (value := _get_variable(variable)) or _is_proxy_bypassed(server):
        return None
    return parse_url(value, variable, PROXY_SCHEMES)


def _get_variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _is_proxy_bypassed(server: httpx.URL) -> bool:
    host, port = server.raw_host.decode(), server.port or {"http": 80, "https": 443}[server.scheme]
    if host == "localhost" or any(_matches_host(loopback, host) for loopback in ("127.0.0.0/8", "::1")):
        return True
    for entry in _get_variable("NO_PROXY").lower().split(","):
        pattern = entry.strip()
        if match := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", pattern):
            pattern = match[1].strip("[]") if match[2] == str(port) else ""
        if pattern and _matches_host(pattern, host):
            return True
    return False


def _matches_host(pattern: str, host: str) -> bool:
    """`a.b` matches that domain and its subdomains; `.a.b` and `*.a.b` match only its subdomains."""
    if pattern == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if pattern.startswith((".", "*.")):
            return host.endswith(pattern.removeprefix("*"))
        return f".{host}".endswith(f".{pattern}")
    try:
        return address in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return False
