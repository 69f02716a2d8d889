"""Text for display."""

from datetime import UTC, datetime


def escape_unprintable(text: object) -> str:
    """Escape control characters, so that text from a pod or a file cannot control the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def format_timestamp(time: datetime) -> str:
    """In the format of Kubernetes."""
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
