"""Reads Kubernetes objects from files, directories and standard input."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from roster.check import helm
from roster.check.documents import MAX_BYTES, decode_text, read_documents
from roster.check.environments import Directory
from roster.check.exclusions import Exclusion
from roster.check.fields import Field
from roster.check.findings import STDIN_NAME, InputError
from roster.check.objects import KubernetesObject, SkippedObject
from roster.check.readers import read_objects

STDIN_PATH = "-"
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")


class Sources:
    """The objects under `paths`. A file that cannot be read adds an error, and none of its objects."""

    def __init__(self, paths: Sequence[str], namespace: str, exclusions: Iterable[Exclusion] = ()) -> None:
        self.objects_by_directory: defaultdict[Directory, list[KubernetesObject]] = defaultdict(list)
        self.skipped_kinds: list[str] = []
        self.errors: list[InputError] = []
        self._namespace, self._exclusions = namespace, tuple(exclusions)
        # Deduplicate files that are given twice or reached through a symbolic link.
        file_names = {os.path.realpath(name): name for path in paths for name in self._expand_path(path)}
        named_paths = set(paths)
        for file_name in file_names.values():
            try:
                self._add_file(file_name, is_named=file_name in named_paths)
            except InputError as error:
                self.errors.append(error)
        if self.is_empty and not self.errors:
            cause = "contains no Kubernetes object" + (" that is not excluded" if self._exclusions else "")
            self.errors.append(InputError(", ".join(paths), cause))

    @property
    def is_empty(self) -> bool:
        return not (self.objects_by_directory or self.skipped_kinds)

    def _add_file(self, path: str, is_named: bool) -> None:
        is_stdin = path == STDIN_PATH
        file_name, data = STDIN_NAME if is_stdin else path, read_file(path)
        items = read_manifest(file_name, data, self._namespace)
        # A failed command leaves an empty pipe or file, which other input must not make up for.
        if not items and (is_stdin or (is_named and not data.strip())):
            cause = "contains no Kubernetes object" if data.strip() else "is empty"
            command = "before the pipe" if is_stdin else "that wrote it"
            raise InputError(file_name, f"{cause}; did the command {command} fail?")
        directory = (STDIN_NAME,) if is_stdin else Path(os.path.normpath(Path(path).absolute())).parent.parts
        for item in items:
            if isinstance(item, SkippedObject):
                self.skipped_kinds.append(item.kind)
            else:
                self.objects_by_directory[directory].append(item)

    def _expand_path(self, path: str) -> list[str]:
        if path == STDIN_PATH:
            return [path]
        if self._is_excluded(Path(path)):
            return []
        if not os.path.isdir(path):  # noqa: PTH112  Path("") would be the working directory.
            return [path]
        error_count = len(self.errors)
        file_names = list(self._find_manifest_files(path))
        if not file_names and len(self.errors) == error_count and not self._exclusions:
            self.errors.append(InputError(path, f"contains no {', '.join(MANIFEST_SUFFIXES)} file"))
        return file_names

    def _find_manifest_files(self, root: str) -> Iterator[str]:
        def add_error(error: OSError) -> None:
            self.errors.append(_convert_os_error(error.filename, error))

        for parent, directory_names, file_names in os.walk(root, onerror=add_error):
            if "Chart.yaml" in file_names:
                self.errors.append(InputError(parent, f"is an unrendered Helm chart. {helm.RENDER_HINT}"))
                directory_names.clear()
                continue
            directory_names[:] = [path.name for path in self._filter_entries(parent, directory_names)]
            for path in self._filter_entries(parent, file_names):
                # A pipe would block. A broken link is reported when it is opened.
                if path.suffix.lower() in MANIFEST_SUFFIXES and (path.is_file() or not path.exists()):
                    yield str(path)

    def _filter_entries(self, parent: str, names: list[str]) -> list[Path]:
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        return [path for path in paths if not self._is_excluded(path)]

    def _is_excluded(self, path: Path) -> bool:
        return any(exclusion.matches(path) for exclusion in self._exclusions)


def read_manifest(file_name: str, data: bytes, namespace: str) -> list[KubernetesObject | SkippedObject]:
    text = helm.extract_manifests(decode_text(file_name, data))
    helm.reject_error_output(file_name, text)
    try:
        documents = (Field(origin, node) for origin, node in read_documents(file_name, text))
        return [item for document in documents for item in read_objects(document, namespace)]
    except InputError as error:
        if helm.has_template_action(text):
            cause = f"looks like an unrendered Helm template. {helm.RENDER_HINT} ({error})"
            raise InputError(file_name, cause) from None
        raise


def read_file(path: str) -> bytes:
    """Read at most `MAX_BYTES` + 1 bytes, which detects oversized input and bounds an infinite stream."""
    try:
        if path == STDIN_PATH:
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with Path(path).open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise _convert_os_error(STDIN_NAME if path == STDIN_PATH else path, error) from None


def _convert_os_error(file_name: str, error: OSError) -> InputError:
    return InputError(file_name, error.strerror or "cannot be read")
