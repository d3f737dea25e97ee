"""The result of `forwardAsync`."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import halidepy as hl
from dnn.errors import error
from dnn.graph import Array


class AsyncArray:
    """An array that another thread is computing, with the methods of `cv2.AsyncArray`."""

    def __init__(self, compute: Callable[[], Array]) -> None:
        worker = ThreadPoolExecutor(1)
        self._future: Future[Array] | None = worker.submit(hl.with_thread_mask(compute))
        worker.shutdown(wait=False)

    def valid(self) -> bool:
        """Whether there is still a result to fetch."""
        return self._future is not None

    def wait_for(self, timeoutNs: float) -> bool:
        """Whether the result is ready within this many nanoseconds. A negative time waits for ever."""
        return bool(wait([self._awaited()], None if timeoutNs < 0 else timeoutNs / 1e9).done)

    def get(self, timeoutNs: float | None = None) -> Array | tuple[bool, Array | None]:
        """The result, which can be fetched once. With a timeout, a pair: whether it was ready, and the result."""
        if timeoutNs is not None and not self.wait_for(timeoutNs):
            return False, None
        future, self._future = self._awaited(), None
        return future.result() if timeoutNs is None else (True, future.result())

    def release(self) -> None:
        """Give up the result. The computation still runs to its end."""
        self._future = None

    def _awaited(self) -> Future[Array]:
        if self._future is None:
            raise error("the result has already been fetched or released")
        return self._future
