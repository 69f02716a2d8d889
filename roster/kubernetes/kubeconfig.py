"""The kubeconfig file format, and kubectl's rules for merging files.

The Python clients (kubernetes, kr8s, lightkube) each select another cluster or identity than kubectl for
some valid files, so this module uses only a YAML parser and cattrs.
"""

import re
from base64 import b64decode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cattrs
import yaml
from attrs import Factory, define, field, fields, frozen, has

from roster.kubernetes.credentials import ConfigError, read_bytes


def _define_key(key: str, default: Any) -> Any:
    """Define a field whose key in the file is not its name with hyphens."""
    return field(default=default, metadata={"key": key})


@frozen
class Extension:
    name: str = ""
    extension: Any = None


@frozen(repr=False)
class Cluster:
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


@frozen(repr=False)
class EnvironmentVariable:
    name: str
    value: str = ""


@frozen(repr=False)
class ExecConfig:
    command: str
    api_version: str = _define_key("apiVersion", "")
    args: tuple[str, ...] = ()
    env: tuple[EnvironmentVariable, ...] = ()
    install_hint: str = _define_key("installHint", "")
    interactive_mode: str = _define_key("interactiveMode", "")
    provide_cluster_info: bool = _define_key("provideClusterInfo", False)


@frozen(repr=False)
class AuthProvider:
    name: str
    config: dict[str, str] = Factory(dict)


@frozen(repr=False)
class User:
    token: str = ""
    token_file: str = _define_key("tokenFile", "")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    exec: ExecConfig | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = _define_key("as", "")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = Factory(dict)


@frozen
class Context:
    cluster: str = ""
    user: str = ""
    namespace: str = ""


@frozen
class Entry[T]:
    """A named cluster, user or context. Relative paths in `value` are relative to the directory of `path`."""

    name: str
    value: T
    path: Path

    def resolve_path(self, path: str) -> Path:
        return self.path.absolute().parent / path


@define
class Kubeconfig:
    current_context: str = ""
    clusters: dict[str, Entry[Cluster]] = Factory(dict)
    users: dict[str, Entry[User]] = Factory(dict)
    contexts: dict[str, Entry[Context]] = Factory(dict)


_KEYS = {
    attribute.name: attribute.metadata.get("key", attribute.name.replace("_", "-"))
    for schema in (Extension, Cluster, EnvironmentVariable, ExecConfig, AuthProvider, User, Context)
    for attribute in fields(schema)
}
"""The key in the file for each attribute name."""


def load_kubeconfig(paths: Iterable[Path]) -> Kubeconfig:
    """Merge `paths`. The first file that sets `current-context`, or defines a name, takes precedence."""
    merged = Kubeconfig()
    for path in paths:
        try:
            document = parse_yaml(read_bytes(path))
            current_context = structure(document.get("current-context") or "", str, "current-context")
            merged = Kubeconfig(
                merged.current_context or current_context,
                _parse_entries(document, "cluster", Cluster, path) | merged.clusters,
                _parse_entries(document, "user", User, path) | merged.users,
                _parse_entries(document, "context", Context, path) | merged.contexts,
            )
        except ConfigError as error:
            raise ConfigError(f"cannot use the kubeconfig {path}: {error}") from None
    return merged


def _parse_entries[T](document: dict[str, Any], key: str, schema: type[T], path: Path) -> dict[str, Entry[T]]:
    items = document.get(f"{key}s") or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ConfigError(f"{key}s is not a list of mappings")
    entries = {}
    for index, item in enumerate(items):
        name = structure(item.get("name") or "", str, f"{key}s[{index}].name")
        if name in entries:
            raise ConfigError(f"{key}s contains the name {name!r} twice")
        entries[name] = Entry(name, structure(item.get(key) or {}, schema, f"{key}s[{index}].{key}"), path)
    return entries


class _Loader(yaml.CSafeLoader):
    """Loads dates and `=` as strings, as kubectl does."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def parse_yaml(data: bytes) -> dict[str, Any]:
    """Return the first document. Errors omit the parser's message, which can quote a credential."""
    try:
        document = next(yaml.load_all(data, _Loader), None)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        position = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ConfigError(f"invalid YAML{position}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"invalid UTF-8 or a control character at byte {error.position}") from None
    except ValueError, LookupError, RecursionError:
        raise ConfigError("invalid YAML value") from None
    if not isinstance(document, dict | None):
        raise ConfigError("the document is not a mapping")
    return document or {}


def structure[T](value: Any, schema: type[T], location: str) -> T:
    """Convert `value` to `schema`. The error gives the invalid field under `location`, never its value."""
    try:
        return _converter.structure(value, schema)
    except (cattrs.BaseValidationError, TypeError) as error:
        message = cattrs.transform_error(error, location, _describe_error)[0]
    # cattrs reports attribute names, not the keys in the file.
    raise ConfigError(re.sub(r"(?<=\.)\w+", lambda match: _KEYS.get(match[0], match[0]), message))


def _describe_error(error: BaseException, schema: type | None) -> str:
    if isinstance(error, KeyError):
        return "missing field"
    return "invalid base64" if schema is bytes else "invalid type"


def _require_type(value: Any, expected_type: type) -> Any:
    if not isinstance(value, expected_type):
        raise TypeError(f"expected {expected_type.__name__}")
    return value


def _decode_base64(value: Any, _: type) -> bytes:
    return b64decode("".join(_require_type(value, str).split()), validate=True)


def _structure_string(value: Any, _: type) -> str:
    if "\0" in (text := str(_require_type(value, str))):
        raise TypeError("expected a string with no NUL character")
    return text


def _create_mapping_hook(schema: type) -> Any:
    overrides: dict[str, Any] = {
        attribute.name: cattrs.override(rename=_KEYS[attribute.name]) for attribute in fields(schema)
    }
    hook: Any = cattrs.gen.make_dict_structure_fn(schema, _converter, **overrides)
    # kubectl writes `null` for an unset field.
    return lambda mapping, _: hook(
        {key: value for key, value in _require_type(mapping, dict).items() if value is not None}, schema
    )


_converter = cattrs.Converter()
_converter.register_structure_hook(str, _structure_string)
_converter.register_structure_hook(bool, _require_type)
_converter.register_structure_hook(bytes, _decode_base64)
_converter.register_structure_hook_func(  # the default hook would split a string into characters
    lambda schema: schema == tuple[str, ...],
    lambda items, _: tuple(_structure_string(item, str) for item in _require_type(items, list)),
)
_converter.register_structure_hook_factory(has, _create_mapping_hook)
