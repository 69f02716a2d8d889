"""The table's store: one key of a ConfigMap, changed by compare-and-swap on its resource version."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from roster.core.revision import Revision
from roster.kubernetes.api import ApiClient, ApiError
from roster.kubernetes.watch import Watch

TABLE_KEY, HISTORY_KEY = "table", "history"
PAUSE_ANNOTATION = "roster/paused"
MAX_PAUSE_NOTE_LENGTH = 500
REQUEST_TIMEOUT = 3.0
"""Seconds. Short, because the lease can expire during the request."""
_MISSING: tuple[str | None, Revision] = None, Revision()
_METADATA_ONLY_HEADERS = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}


class ConfigMapStore:
    def __init__(self, api: ApiClient, name: str) -> None:
        self._api, self.name = api, name
        self._path = api.build_path("configmaps", name)
        self._cached = _MISSING

    async def watch(
        self, on_change: Callable[[str | None, Revision], None], on_error: Callable[[str], None]
    ) -> NoReturn:
        def handle_objects(objects: list[tuple[str | None, Revision]], _listed_at: float) -> None:
            on_change(*(objects[0] if objects else _MISSING))

        watch = Watch(self._api, "configmaps", {"fieldSelector": f"metadata.name={self.name}"}, self._parse)
        await watch.run(handle_objects, on_error)

    async def read(self) -> tuple[str | None, Revision]:
        """Request only the metadata first, because the cached resource version is nearly always current."""
        get = partial(
            self._api.send_request, f"get configmaps/{self.name}", self._path, timeout=REQUEST_TIMEOUT
        )
        try:
            resource_version = self._get_resource_version(await get(headers=_METADATA_ONLY_HEADERS))
            if resource_version == self._cached[1].resource_version:
                return self._cached
            return self._parse(await get())
        except ApiError as error:
            if error.status == 404:
                return _MISSING
            raise

    async def write(self, text: str, history: str, expected_version: str) -> Revision | None:
        if not expected_version:
            # Unlike a POST, an apply lets RBAC limit `create` to this one name. It has no precondition,
            # so it only creates the object; the next compare-and-swap writes the text.
            empty_config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}}
            await self._patch("create", "apply-patch+yaml", empty_config_map, "roster-create")
            return None
        data = {TABLE_KEY: text, HISTORY_KEY: history}
        patch = {"metadata": {"resourceVersion": expected_version}, "data": data}
        try:
            return self._parse(await self._patch("patch", "merge-patch+json", patch, "roster"))[1]
        except ApiError as error:
            if error.status in (404, 409):
                return None
            raise

    async def set_pause_note(self, note: str | None) -> None:
        """None resumes."""
        patch = {"metadata": {"annotations": {PAUSE_ANNOTATION: note}}}
        await self._patch("patch", "merge-patch+json", patch, "roster-pause")

    async def _patch(self, verb: str, patch_type: str, body: object, field_manager: str) -> dict[str, Any]:
        return await self._api.send_request(
            f"{verb} configmaps/{self.name}",
            self._path,
            {"fieldManager": field_manager},
            method="PATCH",
            body=body,
            headers={"Content-Type": f"application/{patch_type}"},
            timeout=REQUEST_TIMEOUT,
        )

    def _parse(self, config_map: Any) -> tuple[str | None, Revision]:
        resource_version, data = self._get_resource_version(config_map), config_map.get("data")
        note = _get_text(config_map["metadata"].get("annotations"), PAUSE_ANNOTATION)
        pause_note = "" if note is None else note[:MAX_PAUSE_NOTE_LENGTH] or "with no reason"
        revision = Revision(resource_version, pause_note, _get_text(data, HISTORY_KEY) or "")
        self._cached = _get_text(data, TABLE_KEY), revision
        return self._cached

    def _get_resource_version(self, config_map: Any) -> str:
        try:
            return str(config_map["metadata"]["resourceVersion"])
        except LookupError, TypeError:
            raise ApiError(f"cannot read the table in {self.name}: resourceVersion is missing") from None


def _get_text(mapping: object, key: str) -> str | None:
    text = mapping.get(key) if isinstance(mapping, dict) else None
    return text if isinstance(text, str) else None
