"""The caller's use of a Dask client. Nothing here blocks on a worker, which may have died."""

import asyncio
import threading
import uuid
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# Seconds. A client sends one message in 10 ms, so a prompt release would hold the next task up.
LINGER = 0.03

_wires: set["Wire"] = set()  # those that are open
_subscribing = threading.Lock()


class Wire:
    """Runs coroutines on the client's own loop, and wakes the searching thread for their ends."""

    def __init__(self, client: Any) -> None:
        if client.asynchronous:
            raise ValueError("client must not be asynchronous. Make it with Client(address).")
        if client.status != "running":
            raise ValueError(f"client is {client.status}. Connect a new Client to the cluster.")
        self.client = client
        # The scheduler clears the events under a client's id some time after it has gone.
        self.topic: str = client.id
        self.readers: dict[str, Callable[[Any], None]] = {}  # called on the loop, by errand
        self._running: set[Future[Any]] = set()
        self._futures: WeakValueDictionary[int, Any] = WeakValueDictionary()  # of Dask
        self._woken = threading.Event()
        with _subscribing:
            _wires.add(self)
            client.subscribe_topic(self.topic, _deliver)

    def new_name(self, label: str) -> str:
        """For a task or an errand. Dask's dashboard groups tasks by the label."""
        return f"shmtune-{label}-{uuid.uuid4().hex}"

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        future = asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)
        self._running.add(future)
        future.add_done_callback(self._finished)
        return future

    def wait(self, seconds: float) -> None:
        """Until a coroutine ends or an event comes, or one has since the last wait."""
        self._woken.wait(seconds)
        self._woken.clear()

    def wake(self) -> None:
        self._woken.set()

    def submit(
        self, workers: Sequence[str] | None, label: str, call: Callable[..., Any], *inputs: Any
    ) -> Any:
        """`inputs` are Dask futures. Other arguments go in a partial, where Dask does not look."""
        return self.own(
            self.client.submit(call, *inputs, key=self.new_name(label), workers=workers)
        )

    def prefer(self, address: str, label: str, call: Callable[..., Any], *inputs: Any) -> Any:
        """Like `submit`, for a task that another worker may repeat if this one leaves."""
        placing = {"workers": address, "allow_other_workers": True}
        return self.own(self.client.submit(call, *inputs, key=self.new_name(label), **placing))

    def own(self, future: Any) -> Any:
        """Release it at the close, even if a traceback still refers to it."""
        self._futures[id(future)] = future
        return future

    async def ask(self, address: str, label: str, call: Callable[..., T], *inputs: Any) -> T:
        future = self.submit([address], label, call, *inputs)
        try:
            answer = await result(future)
        except BaseException:
            future.release()
            raise
        asyncio.get_running_loop().call_later(LINGER, future.release)
        return answer

    async def scatter(self, workers: Sequence[str] | None, value: object) -> Any:
        """Give a value to one of the workers, outside the task graph."""
        name = self.new_name("data")
        sending = asyncio.ensure_future(self.client.scatter({name: value}, workers=workers))
        try:
            # Cut short, it would leave data on the cluster that no future releases.
            return self.own((await asyncio.shield(sending))[name])
        except asyncio.CancelledError:
            sending.add_done_callback(
                lambda sent: sent.exception() or sent.result()[name].release()
            )
            raise

    async def aside(self, workers: Sequence[str], function: Callable[..., Any], *args: Any) -> None:
        """Run something brief on the workers at once, however busy they are."""
        await self.client.run(partial(function, *args), workers=workers, on_error="ignore")

    def close(self) -> None:
        self.readers.clear()
        for future in list(self._running):
            future.cancel()
        for reference in self._futures.valuerefs():
            if (owned := reference()) is not None:
                owned.release()
        # Or the scheduler logs an error when the client closes, as it tells it so.
        with _subscribing:
            _wires.discard(self)
            if self.client.status == "running" and all(w.topic != self.topic for w in _wires):
                self.client.unsubscribe_topic(self.topic)

    def hear(self, errand: str, news: Any) -> None:
        if reader := self.readers.get(errand):
            reader(news)
            self._woken.set()

    def _finished(self, future: Future[Any]) -> None:
        self._running.discard(future)
        self._woken.set()


async def result(future: Any) -> Any:
    """A client fetches results in batches, and cancelling one reader would cancel them all."""
    fetch = asyncio.ensure_future(future.result())
    fetch.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(fetch)


async def finished(future: Any) -> None:
    """Wait for a task without fetching its result."""
    await future.exception()
    if future.status != "finished":
        await result(future)


def _deliver(event: tuple[float, Any]) -> None:
    """A client has one handler for a topic, and may be running several searches."""
    _, message = event
    if isinstance(message, dict) and "errand" in message:
        for wire in list(_wires):
            wire.hear(message["errand"], message["news"])


async def together(tasks: Sequence["asyncio.Future[T]"]) -> list[T]:
    """Their results. The first to fail ends the others."""
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
