"""Client credentials for the API, and their cache."""

import math
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio
from attrs import evolve, field, frozen

type PemSource = bytes | Path
"""PEM data, or the file that contains it."""


class ConfigError(Exception):
    """The configuration or a credential cannot be loaded. The message never contains a credential."""


@frozen
class Credential:
    authorization: str = field(default="", repr=False)
    """The value of the Authorization header."""
    certificate: PemSource | None = field(default=None, repr=False)
    key: PemSource | None = field(default=None, repr=False)
    expires_at: float = math.inf
    """Unix time."""


type CredentialLoader = Callable[[], Awaitable[Credential]]


class CredentialCache:
    """Calls `load` when there is no valid credential. Concurrent requests share one call, so one login."""

    def __init__(self, load: CredentialLoader) -> None:
        self._load = load
        self._credential: Credential | None = None
        self._lock = trio.Lock()

    async def get_credential(self) -> Credential:
        async with self._lock:
            if self._credential is None or self._credential.expires_at <= time.time():
                self._credential = await self._load()
            return self._credential

    def invalidate(self, credential: Credential) -> None:
        """Discard `credential`, unless it has been replaced already."""
        if self._credential is credential:
            self._credential = None


class TokenFile:
    """Adds the token in `path` to `initial`. The file is read for each request, because tokens rotate."""

    def __init__(self, path: Path, initial: Credential) -> None:
        self._path = path
        self._credential = evolve(initial, expires_at=0)

    async def load_credential(self) -> Credential:
        """Keep the previous token while the file is missing or empty, as it can be during a rotation."""
        try:
            authorization = format_bearer_token(read_text(self._path), f"the token in {self._path}")
            self._credential = evolve(self._credential, authorization=authorization)
        except ConfigError:
            if not self._credential.authorization:
                raise
        return self._credential


def format_bearer_token(token: str, description: str) -> str:
    """Validate `token` here, because the HTTP library's error for an illegal header contains the value."""
    if not (token := token.strip()):
        raise ConfigError(f"{description} is empty")
    if not re.fullmatch(r"[ -~]+", token):
        raise ConfigError(f"{description} contains a line break, a control character or non-ASCII text")
    return f"Bearer {token}"


def read_bytes(source: bytes | Path) -> bytes:
    try:
        return source if isinstance(source, bytes) else source.read_bytes()
    except OSError as error:
        # Inline data that was pasted into a path field must not be printed.
        name = "a path that contains inline data" if _is_inline_data(str(source)) else source
        raise ConfigError(f"cannot read {name!s}: {error.strerror}") from None


def read_text(path: Path) -> str:
    return read_bytes(path).decode("utf-8-sig", "replace").strip()


def _is_inline_data(path: str) -> bool:
    """Match the start of a PEM block, of its base64 encoding, or of a JWT."""
    return re.search(r"-----BEGIN|LS0tLS1CRUdJT|eyJ[\w-]+\.eyJ", path) is not None
