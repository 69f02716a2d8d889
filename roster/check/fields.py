"""Typed access to a document. A value of the wrong type raises an error with its line and path."""

import re
import reprlib
from collections.abc import Collection, KeysView
from contextlib import suppress

import yaml

from roster.check.documents import Node, Origin, QuotedScalar
from roster.check.findings import InputError, SourceLocation

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_ABSENT = ""
_ABSENT_NODE = _ABSENT, 0
_CONSTRUCTOR = yaml.constructor.SafeConstructor()
_DECIMAL = re.compile(r"0|[1-9][0-9]{0,20}")
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,16}|[0-9][0-9_]{0,20}(\.0)?)")  # kubectl parses 3.0 as 3.


class Field:
    """An optional value in a document. As in Kubernetes, null means absent. An absent field is falsy."""

    __slots__ = ("_key", "_line", "_origin", "_parent", "_value")

    def __init__(self, origin: Origin, node: Node, parent: Field | None = None, key: str | int = "") -> None:
        self._origin, self._parent, self._key = origin, parent, key
        value, self._line = node
        self._value = None if type(value) is str and value in _NULLS else value

    def __bool__(self) -> bool:
        return self._value is not None

    def __contains__(self, key: str) -> bool:
        return key in self._require_mapping()

    def __getitem__(self, key: str) -> Field:
        mapping = self._value if type(self._value) is dict else self._require_mapping()
        return Field(self._origin, mapping.get(key) or (_ABSENT, self._line), self, key)

    @property
    def location(self) -> SourceLocation:
        """The location of the field or, if it is absent, of its nearest ancestor that is present."""
        return SourceLocation(self._origin.file, self._line, self._origin.template)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self._value, list)

    @property
    def is_integer(self) -> bool:
        return type(self._value) is str and bool(_INTEGER.fullmatch(self._value))

    def get_keys(self) -> KeysView[str]:
        return self._require_mapping().keys()

    def get_string(self, key: str, default: str = "") -> str:
        """`self[key].read_string(default)`, without the cost of a Field if the value is valid."""
        value, _ = self._require_mapping().get(key) or _ABSENT_NODE
        if type(value) is str:
            return default if value in _NULLS else value
        return self[key].read_string(default)

    def get_name(self, key: str, default: str = "") -> str:
        text = self.get_string(key, default)
        return self[key].read_name(default) if "{{" in text else text

    def get_list(self, key: str) -> list[Field]:
        return self[key].read_list() if key in self._require_mapping() else []

    def read_mapping(self) -> dict[str, Field]:
        return {key: Field(self._origin, node, self, key) for key, node in self._require_mapping().items()}

    def read_list(self) -> list[Field]:
        if self._value is None:
            return []
        if not isinstance(self._value, list):
            raise self.build_type_error("a list")
        return [Field(self._origin, node, self, index) for index, node in enumerate(self._value)]

    def read_string(self, default: str = "") -> str:
        if self._value is None or isinstance(self._value, str):
            return str(self._value or default)
        raise self.build_type_error("a string")

    def read_strings(self) -> list[str]:
        return [item.read_string() for item in self.read_list()]

    def read_name(self, default: str = "") -> str:
        """Read a name, label or image. In these, `{{` indicates an unrendered template and is an error."""
        if "{{" in (text := self.read_string(default)):
            raise self.build_type_error("a name")
        return text

    def read_enum(self, choices: Collection[str], default: str = "") -> str:
        if (text := self.read_string(default)) not in choices:
            raise self.build_type_error("one of " + ", ".join(choices))
        return text

    def read_boolean(self) -> bool:
        return self.read_string().lower() in ("true", "yes", "y", "on")

    def read_count(self, default: int | None = None) -> int:
        text = self._value
        if text is None and default is not None:
            return default
        if type(text) is str and _DECIMAL.fullmatch(text):
            return int(text)
        if self.is_integer:
            node = yaml.ScalarNode("", self.read_string().removesuffix(".0"))
            with suppress(ValueError):
                if (number := _CONSTRUCTOR.construct_yaml_int(node)) >= 0:
                    return int(number)
        raise self.build_type_error("a non-negative integer")

    def unquote(self) -> Field:
        """Return the field as if it had no quotes, for an annotation that holds a number."""
        return Field(self._origin, (self.read_string(), self._line), self._parent, self._key)

    def build_type_error(self, expected: str) -> InputError:
        match self._value:
            case None:
                actual = "empty"
            case dict():
                actual = "a mapping"
            case list():
                actual = "a list"
            case QuotedScalar() as text:
                actual = f"the string {reprlib.repr(str(text))}"
            case text:
                actual = reprlib.repr(text)
        return self.build_error(f"must be {expected}, not {actual}")

    def build_error(self, cause: str) -> InputError:
        return InputError(self.location, f"{self._format_path().lstrip('.') or 'the document'} {cause}")

    def _format_path(self) -> str:
        segments, field = [], self
        while field._parent is not None:
            segments.append(f"[{field._key}]" if isinstance(field._key, int) else f".{field._key}")
            field = field._parent
        return "".join(reversed(segments))

    def _require_mapping(self) -> dict[str, Node]:
        if isinstance(self._value, dict):
            return self._value
        if self._value is None:
            return {}
        raise self.build_type_error("a mapping")
