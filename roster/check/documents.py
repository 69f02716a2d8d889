"""Parses YAML or JSON into trees with line numbers, with limits on size, depth and alias expansion.

The trees are built from libyaml's events, because PyYAML's own composer overflows the C stack on deep
input, and spends most of its time resolving the types of scalars that no rule reads.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from roster.check.findings import InputError, SourceLocation
from roster.check.helm import TemplateIndex

MIB = 2**20
MAX_BYTES = 64 * MIB
MAX_DEPTH = 100
MAX_ALIAS_EXPANSION = 16 * MIB


class QuotedScalar(str):
    """A scalar that is always a string, even if its content is a valid number or null."""

    __slots__ = ()


class Origin(NamedTuple):
    file: str
    template: str  # The path in Helm's `# Source:` comment, or "".


type Value = "str | list[Node] | dict[str, Node]"
type Node = tuple[Value, int]  # A value and its line number; in a mapping, that of its key.

_INT_TAG = "tag:yaml.org,2002:int"

# kubectl accepts surrogate escapes and concatenated JSON objects, which are invalid YAML.
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_JSON_START = re.compile(r'\s*+\{\s*+["}]')
_OBJECT_BOUNDARY = re.compile(r"\}(?=\s*+\{)")
_STRING_OR_OBJECT_BOUNDARY = re.compile(rf'"(?:[^"\\]++|\\.)*+"?|{_OBJECT_BOUNDARY.pattern}')


def decode_text(file_name: str, data: bytes) -> str:
    """Decode as kubectl does. Concatenated files leave byte order marks inside the text."""
    if len(data) > MAX_BYTES:
        raise InputError(file_name, f"exceeds the size limit of {MAX_BYTES // MIB} MiB; split it")
    return data.decode(json.detect_encoding(data), errors="replace").replace("\ufeff", "")


def read_documents(file_name: str, text: str) -> Iterator[tuple[Origin, Node]]:
    data = _SURROGATE_ESCAPE.sub(r"\\ufffd", _join_json_stream(text)).encode()
    try:
        yield from _Composer(file_name, data).compose_documents(TemplateIndex(text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        raise InputError(
            SourceLocation(file_name, line), f"is not valid YAML or JSON: {error.problem}{context}"
        ) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InputError(SourceLocation(file_name, line), f"is not text: {error.reason}") from None


def _join_json_stream(text: str) -> str:
    """Turn concatenated JSON objects into one array, with the same line numbers."""
    if not (_JSON_START.match(text) and _OBJECT_BOUNDARY.search(text)) or "\n---" in text:
        return text
    items = _STRING_OR_OBJECT_BOUNDARY.sub(lambda match: "}," if match[0] == "}" else match[0], text)
    return f"[{items}\n]"


class _Composer:
    def __init__(self, file_name: str, data: bytes) -> None:
        self._file_name = file_name
        self._get_next_event: Any = yaml.CBaseLoader(data).get_event
        self._anchors: dict[str, tuple[Value, int]] = {}  # The value and its expanded length.
        self._expansion_length = 0

    def compose_documents(self, templates: TemplateIndex) -> Iterator[tuple[Origin, Node]]:
        start_line = 1
        while event := self._get_next_event():
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                root = self._get_next_event()
                line = root.start_mark.line + 1
                origin = Origin(self._file_name, templates.pop_template(start_line, line))
                yield origin, (self._compose_value(root, 1), line)
                start_line = self._get_next_event().end_mark.line + 1

    def _compose_value(self, event: Any, depth: int) -> Value:
        value: Value
        event_type, initial_expansion_length = type(event), self._expansion_length
        if event_type is yaml.ScalarEvent:
            value = event.value if event.implicit[0] or event.tag == _INT_TAG else QuotedScalar(event.value)
            last_event = event
        elif event_type is yaml.AliasEvent:
            return self._resolve_alias(event)
        elif depth > MAX_DEPTH:
            raise self._build_error(event, f"exceeds the nesting limit of {MAX_DEPTH} levels")
        elif event_type is yaml.MappingStartEvent:
            value, last_event = self._compose_mapping(depth)
        else:
            value, last_event = self._compose_sequence(depth)
        if event.anchor:
            source_length = last_event.end_mark.index - event.start_mark.index
            self._anchors[event.anchor] = (
                value,
                source_length + self._expansion_length - initial_expansion_length,
            )
        return value

    def _compose_sequence(self, depth: int) -> tuple[list[Node], yaml.Event]:
        items = []
        while type(event := self._get_next_event()) is not yaml.SequenceEndEvent:
            items.append((self._compose_value(event, depth + 1), event.start_mark.line + 1))
        return items, event

    def _compose_mapping(self, depth: int) -> tuple[dict[str, Node], yaml.Event]:
        entries: dict[str, Node] = {}
        merged_entries: dict[str, Node] = {}
        key: Value
        value: Value
        get_next_event, scalar_type = self._get_next_event, yaml.ScalarEvent
        while type(event := get_next_event()) is not yaml.MappingEndEvent:
            # Most keys and values are plain scalars, for which a call would be most of the cost.
            if type(event) is scalar_type and event.implicit[0] and not event.anchor:
                key = event.value
            elif not isinstance(key := self._compose_value(event, depth + 1), str):
                raise self._build_error(event, "has a mapping or a list as a key")
            value_event = get_next_event()
            if type(value_event) is scalar_type and value_event.implicit[0] and not value_event.anchor:
                value = value_event.value
            else:
                value = self._compose_value(value_event, depth + 1)
            if key == "<<" and type(key) is str:
                merged_entries |= self._resolve_merge_key(event, value)
            elif depth == 1 and key == "kind" and key in entries:
                raise self._build_error(
                    event, "has a duplicate key `kind`; separate objects with a `---` line"
                )
            else:
                entries[key] = value, event.start_mark.line + 1
        return (merged_entries | entries if merged_entries else entries), event

    def _resolve_merge_key(self, event: Any, value: Value) -> dict[str, Node]:
        merged_entries: dict[str, Node] = {}
        for source in [item for item, _ in reversed(value)] if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise self._build_error(event, "`<<` requires a mapping or a list of mappings")
            merged_entries |= source
        return merged_entries

    def _resolve_alias(self, event: Any) -> Value:
        if event.anchor not in self._anchors:
            raise self._build_error(
                event, f"alias *{event.anchor} refers to an undefined or recursive anchor"
            )
        value, length = self._anchors[event.anchor]
        self._expansion_length += length
        if self._expansion_length > MAX_ALIAS_EXPANSION:
            raise self._build_error(
                event, f"alias expansion exceeds the limit of {MAX_ALIAS_EXPANSION // MIB} MiB"
            )
        return value

    def _build_error(self, event: Any, cause: str) -> InputError:
        return InputError(SourceLocation(self._file_name, event.start_mark.line + 1), cause)
