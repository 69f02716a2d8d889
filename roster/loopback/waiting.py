"""Poll a condition until it is true, from trio code or from synchronous code."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import overload

import trio
from attrs import define, field

type ExceptionTypes = type[Exception] | tuple[type[Exception], ...]


class WaitTimeoutError(TimeoutError):
    """A condition was still false at its timeout."""


@overload
async def wait_until[T](
    condition: Callable[[], Awaitable[T | None]],
    timeout: float = ...,
    *,
    poll_interval: float = ...,
    describe_state: Callable[[], object] | None = ...,
    retry_on: ExceptionTypes = ...,
) -> T: ...
@overload
async def wait_until[T](
    condition: Callable[[], T | None],
    timeout: float = ...,
    *,
    poll_interval: float = ...,
    describe_state: Callable[[], object] | None = ...,
    retry_on: ExceptionTypes = ...,
) -> T: ...
async def wait_until(
    condition: Callable[[], object],
    timeout: float = 60,
    *,
    poll_interval: float = 0.02,
    describe_state: Callable[[], object] | None = None,
    retry_on: ExceptionTypes = (),
) -> object:
    """Call `condition` every `poll_interval` seconds and return its first true result.

    An awaitable result is awaited, and an exception in `retry_on` counts as false. A call in progress is not
    interrupted. After `timeout` seconds, raise `WaitTimeoutError` with the last result and the value of
    `describe_state()`.
    """
    __tracebackhide__ = True
    poller = _Poller(condition, timeout, poll_interval, describe_state, retry_on, trio.current_time)
    await trio.lowlevel.checkpoint()
    while True:
        with poller.record_error():
            result = condition()
            if result := poller.record_result(await result if inspect.isawaitable(result) else result):
                return result
        await trio.sleep(poller.compute_delay())


def wait_until_sync[T](
    condition: Callable[[], T | None],
    timeout: float = 60,
    *,
    poll_interval: float = 0.25,
    describe_state: Callable[[], object] | None = None,
    retry_on: ExceptionTypes = (),
) -> T:
    """The blocking form of `wait_until`."""
    __tracebackhide__ = True
    poller = _Poller(condition, timeout, poll_interval, describe_state, retry_on, time.monotonic)
    while True:
        with poller.record_error():
            if result := poller.record_result(condition()):
                return result
        time.sleep(poller.compute_delay())


@define
class _Poller:
    """The deadline and the error message, which both forms share."""

    _condition: Callable[[], object]
    _timeout: float
    _poll_interval: float
    _describe_state: Callable[[], object] | None
    _retry_on: ExceptionTypes
    _clock: Callable[[], float]
    _deadline: float = field(init=False)
    _last_result: object = field(init=False, default=None)
    _last_error: Exception | None = field(init=False, default=None)

    def __attrs_post_init__(self) -> None:
        self._deadline = self._clock() + self._timeout

    def record_result[T](self, result: T) -> T:
        self._last_result, self._last_error = result, None
        return result

    @contextmanager
    def record_error(self) -> Iterator[None]:
        try:
            yield
        except self._retry_on as error:
            self._last_error = error

    def compute_delay(self) -> float:
        """Return the seconds until the next poll, or raise `WaitTimeoutError` if the deadline has passed."""
        __tracebackhide__ = True
        if (remaining := self._deadline - self._clock()) > 0:
            return min(self._poll_interval, remaining)
        outcome = f"raised {self._last_error!r}" if self._last_error else f"returned {self._last_result!r}"
        message = f"timed out after {self._timeout:g} s: {_describe_function(self._condition)} last {outcome}"
        if self._describe_state:
            message += f"; state: {self._describe_state()}"
        raise WaitTimeoutError(message) from self._last_error


def _describe_function(function: Callable[[], object]) -> str:
    if code := getattr(function, "__code__", None):
        return f"{code.co_name} ({Path(code.co_filename).name}:{code.co_firstlineno})"
    return "the condition"
