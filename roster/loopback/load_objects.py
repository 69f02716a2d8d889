"""The HSDS objects that the load writes to. Each holds `KEY_COUNT` integer keys."""

import time
from abc import ABC, abstractmethod
from typing import Self

from roster.loopback.load_history import INITIAL_VALUE, KeyHistory
from roster.loopback.load_session import RequestError, Session

KEY_COUNT = 16
"""Bounded, so that a request costs the same at any point of a long run."""

_INTEGER_TYPE = "H5T_STD_I32LE"


class LoadObject(ABC):
    """Alternate writes overwrite key 0. The others rotate through the remaining keys."""

    def __init__(self, session: Session, object_id: str, path: str) -> None:
        self._session, self._path = session, path
        self.histories = [KeyHistory(object_id, f"{path}[{index}]") for index in range(KEY_COUNT)]
        self._last_value, self._acknowledged_count = INITIAL_VALUE, 0

    async def write_next_value(self) -> None:
        # A failed write does not advance the index. The next write to the same key exposes a late effect.
        rotation, is_overwrite = divmod(self._acknowledged_count, 2)
        index = 0 if is_overwrite else 1 + rotation % (KEY_COUNT - 1)
        self._last_value += 1
        try:
            await self._write_value(index, self._last_value)
        except RequestError:
            self.histories[index].record_failed_write(self._last_value)
            raise
        self.histories[index].record_acknowledged_write(self._last_value, time.time())
        self._acknowledged_count += 1

    async def check_values(self) -> list[bool]:
        """Read all keys in one request. Return for each whether its value is current."""
        values = await self._read_values()
        return [history.check_read(value) for history, value in zip(self.histories, values, strict=True)]

    @classmethod
    @abstractmethod
    async def create(cls, session: Session) -> Self: ...

    @abstractmethod
    async def _write_value(self, index: int, value: int) -> None: ...

    @abstractmethod
    async def _read_values(self) -> list[int]: ...


class AttributeGroup(LoadObject):
    """A group whose attributes are the keys."""

    @classmethod
    async def create(cls, session: Session) -> Self:
        group_id = (await session.send_request("POST", "/groups", {}))["id"]
        return cls(session, group_id, f"/groups/{group_id}/attributes")

    async def _write_value(self, index: int, value: int) -> None:
        body = {"type": _INTEGER_TYPE, "value": value}
        await self._session.send_request("PUT", f"{self._path}/{index}?replace=1", body)

    async def _read_values(self) -> list[int]:
        response = await self._session.send_request("GET", f"{self._path}?IncludeData=1")
        values = {attribute["name"]: attribute["value"] for attribute in response["attributes"]}
        return [values.get(str(index), INITIAL_VALUE) for index in range(KEY_COUNT)]


class DatasetChunk(LoadObject):
    """A dataset with one chunk, whose elements are the keys."""

    @classmethod
    async def create(cls, session: Session) -> Self:
        body = {"type": _INTEGER_TYPE, "shape": [KEY_COUNT]}
        dataset_id = (await session.send_request("POST", "/datasets", body))["id"]
        return cls(session, f"c{dataset_id[1:]}_0", f"/datasets/{dataset_id}/value")

    async def _write_value(self, index: int, value: int) -> None:
        body = {"start": index, "stop": index + 1, "value": [value]}
        await self._session.send_request("PUT", self._path, body)

    async def _read_values(self) -> list[int]:
        return list((await self._session.send_request("GET", self._path))["value"])
