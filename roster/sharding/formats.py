"""The stored forms of the table and of a daemon's persisted state: JSON with a format version."""

from roster.serialization import DecodeError, encode, load_json, structure, unstructure

FORMAT_VERSION = 1


class UnsupportedFormatError(Exception):
    """A later release wrote the document. It must not be overwritten."""


def serialize_versioned(document: object) -> str:
    return encode({"format": FORMAT_VERSION, **unstructure(document)})


def deserialize_versioned[T](text: str | bytes, expected_type: type[T]) -> T:
    document = load_json(text)
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is int and version > FORMAT_VERSION:
        raise UnsupportedFormatError(
            f"it has format {version}, and this release reads up to {FORMAT_VERSION}"
        )
    if version != FORMAT_VERSION:
        raise DecodeError("no format version")
    return structure(document, expected_type)
