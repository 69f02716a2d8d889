"""JSON encoding and decoding of what other processes send: bounded in size, and strict about types."""

import json
from collections.abc import AsyncIterable, Callable
from enum import Enum
from functools import lru_cache
from typing import Any, get_origin

import attrs
import cattrs
import cattrs.cols
import cattrs.gen

from roster.core.fields import IS_INLINE, IS_OPTIONAL, SERIALIZED_NAME
from roster.core.pods import Ports, Slot

MAX_INTEGER = 2**53
MAX_CACHED_SLOT_COUNT = 2048


class DecodeError(ValueError):
    """The input is not valid for the expected type. The message names the first violation."""


def load_json(data: bytes | str) -> Any:
    try:
        return json.loads(data)
    except ValueError, RecursionError:
        raise DecodeError("not JSON") from None


def structure[T](value: Any, expected_type: type[T]) -> T:
    try:
        return _converter.structure(value, expected_type)
    except Exception as error:
        raise DecodeError(cattrs.transform_error(error)[0]) from None


def decode[T](data: bytes | str, expected_type: type[T]) -> T:
    return structure(load_json(data), expected_type)


def unstructure(value: object) -> Any:
    return _converter.unstructure(value)


def encode(value: object) -> str:
    return json.dumps(unstructure(value), separators=(",", ":"))


async def read_limited_body(chunks: AsyncIterable[bytes], max_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        check_body_size(body, max_bytes)
    return bytes(body)


def check_body_size(body: bytearray, max_bytes: int) -> None:
    if len(body) > max_bytes:
        raise DecodeError(f"more than {max_bytes // 1024} KiB")


def get_root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception. The message of an httpx transport error is often empty."""
    while (
        cause := error.exceptions[0]
        if isinstance(error, BaseExceptionGroup)
        else error.__cause__ or error.__context__
    ):
        error = cause
    return error


def _structure_strict(value: Any, expected_type: type) -> Any:
    if issubclass(expected_type, Enum):
        return expected_type(value)
    if type(value) is not expected_type:
        raise TypeError(f"expected {expected_type.__name__}")
    if isinstance(value, int) and abs(value) > MAX_INTEGER:
        raise ValueError(f"integer {value} exceeds the maximum magnitude 2**53")
    if isinstance(value, str):
        value.encode()  # raises for a lone surrogate, which JSON can escape but UTF-8 cannot encode
    return value


def _require_json_type(json_type: type, hook: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """cattrs accepts any container, so it would decode `""` as an empty tuple or as all default values."""

    def structure_checked(value: Any, expected_type: Any) -> Any:
        if type(value) is not json_type:
            raise TypeError(f"expected {json_type.__name__}")
        return hook(value, expected_type)

    return structure_checked


def _is_tuple(annotation: Any) -> bool:
    return get_origin(annotation) is tuple


def _build_overrides(cls: type) -> dict[str, Any]:
    return {
        field.name: cattrs.gen.override(
            rename=field.metadata.get(SERIALIZED_NAME),
            omit_if_default=field.metadata.get(IS_OPTIONAL),
            # The caller structures an inline field, since it alone knows the keys and their types.
            struct_hook=(lambda value, _: value) if IS_INLINE in field.metadata else None,
            unstruct_hook=_unstructure_values if IS_INLINE in field.metadata else None,
        )
        for field in attrs.fields(cls)
    }


def _unstructure_values(mapping: dict[str, object]) -> dict[str, Any]:
    return {key: unstructure(value) for key, value in mapping.items()}


def _build_structure_hook(cls: type) -> Callable[[Any, Any], Any]:
    return _require_json_type(
        dict, cattrs.gen.make_dict_structure_fn(cls, _converter, **_build_overrides(cls))
    )


def _build_unstructure_hook(cls: type) -> Callable[[Any], Any]:
    hook: Callable[[Any], Any] = cattrs.gen.make_dict_unstructure_fn(cls, _converter, **_build_overrides(cls))
    inline_names = {field.name for field in attrs.fields(cls) if IS_INLINE in field.metadata}

    def unstructure_inline(instance: Any) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for name, value in hook(instance).items():
            document |= value if name in inline_names else {name: value}
        return document

    return unstructure_inline if inline_names else hook


_converter = cattrs.Converter()
for _scalar_type in (bool, int, str):
    _converter.register_structure_hook(_scalar_type, _structure_strict)
_converter.register_structure_hook_factory(attrs.has, _build_structure_hook)
_converter.register_unstructure_hook_factory(attrs.has, _build_unstructure_hook)
_converter.register_structure_hook_factory(
    _is_tuple,
    lambda annotation: _require_json_type(
        list, cattrs.cols.homogenous_tuple_structure_factory(annotation, _converter)
    ),
)
_converter.register_structure_hook(
    Ports, _require_json_type(dict, lambda value, _: Ports(**_converter.structure(value, dict[str, int])))
)
_converter.register_unstructure_hook(Ports, dict)

# Each step of a handoff repeats nearly every slot, and every daemon decodes and saves it.
_structure_slot = _build_structure_hook(Slot)
_decode_slot = lru_cache(MAX_CACHED_SLOT_COUNT)(lambda text: _structure_slot(json.loads(text), Slot))
_converter.register_structure_hook(Slot, lambda value, _: _decode_slot(json.dumps(value)))
_converter.register_unstructure_hook(Slot, lru_cache(MAX_CACHED_SLOT_COUNT)(_build_unstructure_hook(Slot)))
