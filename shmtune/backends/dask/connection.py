"""The caller's use of a Dask client. Nothing here blocks on a worker, which may have died."""

import asyncio
import threading
import uuid
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from distributed import CancelledError, KilledWorker
from distributed.comm.core import CommClosedError

from shmtune.backends.dask.agent import Gone
from shmtune.backends.dask.dask_private import loop_of

T = TypeVar("T")

# Seconds. A client sends one message in 10 ms, so a prompt release would hold the next task up.
LINGER = 0.03
LANES = 3  # pieces of data on their way at a time

# A client has one handler for a topic, and may be running several searches.
_inboxes: WeakValueDictionary[str, deque[Any]] = WeakValueDictionary()
_n_subscribed = Counter[str]()  # open connections, by topic
_subscribing = threading.Lock()


class Connection:
    """Runs coroutines on the client's own loop. Closing it releases all that they have made."""

    def __init__(self, client: Any) -> None:
        if client.asynchronous:
            raise ValueError("client must not be asynchronous. Make it with Client(address).")
        if client.status != "running":
            raise ValueError(f"client is {client.status}. Connect a new Client to the cluster.")
        self.client = client
        # The scheduler clears the events under a client's id some time after it has gone.
        self.topic: str = client.id
        self.woken = threading.Event()  # set whenever a coroutine ends
        self._running: set[Future[Any]] = set()
        self._futures: WeakValueDictionary[int, Any] = WeakValueDictionary()  # of Dask
        with _subscribing:
            _n_subscribed[self.topic] += 1
            client.subscribe_topic(self.topic, _deliver)

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run a coroutine on the client's loop. Cancelling the future cancels it."""
        future = asyncio.run_coroutine_threadsafe(coroutine, loop_of(self.client))
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        future.add_done_callback(lambda _: self.woken.set())
        return future

    def submit(
        self, worker: Any, label: str, call: Callable[..., Any], *inputs: Any, loose: bool = False
    ) -> Any:
        """Submit a task for one worker's address, for any of several, or with None for any at all.

        `inputs` are Dask futures. Other arguments go in a partial, where Dask does not look.
        Another worker may repeat a `loose` task if this one leaves.
        """
        options = {"key": new_name(label), "workers": worker, "allow_other_workers": loose}
        return self.own(self.client.submit(call, *inputs, **options))

    def own(self, future: Any) -> Any:
        """Release this Dask future at the close, even if a traceback still refers to it."""
        self._futures[id(future)] = future
        return future

    async def ask(self, address: str, label: str, call: Callable[..., T], *inputs: Any) -> T:
        """Run a task on one worker and return its result. Cancelling this releases the task."""
        future = self.submit(address, label, call, *inputs)
        try:
            answer = await result(future)
        except BaseException:
            future.release()
            raise
        asyncio.get_running_loop().call_later(LINGER, future.release)
        return answer

    async def scatter(self, address: str | None, value: object) -> Any:
        """Give a value to a worker, outside the task graph, and return its Dask future."""
        name = new_name("data")
        sending = asyncio.ensure_future(self.client.scatter({name: value}, workers=address))
        try:
            # Cut short, it would leave data on the cluster that no future releases.
            return self.own((await asyncio.shield(sending))[name])
        except asyncio.CancelledError:
            sending.add_done_callback(
                lambda sent: sent.exception() or sent.result()[name].release()
            )
            raise

    async def aside(self, workers: Sequence[str], function: Callable[[], object]) -> None:
        """Run something brief on the workers at once, however busy they are."""
        await self.client.run(function, workers=workers, on_error="ignore")

    def close(self) -> None:
        for future in list(self._running):
            future.cancel()
        for reference in self._futures.valuerefs():
            if (owned := reference()) is not None:
                owned.release()
        # Or the scheduler logs an error when the client closes, as it tells it so.
        with _subscribing:
            _n_subscribed[self.topic] -= 1
            if self.client.status == "running" and not _n_subscribed[self.topic]:
                self.client.unsubscribe_topic(self.topic)


def new_name(label: str) -> str:
    """Return a name that nothing else has. Dask's dashboard groups tasks by the label."""
    return f"shmtune-{label}-{uuid.uuid4().hex}"


def new_inbox() -> tuple[str, deque[Any]]:
    """Return a name, and a queue of what workers `post` to it for as long as the queue lives."""
    inbox = _inboxes[name := new_name("inbox")] = deque[Any]()
    return name, inbox


def _deliver(event: tuple[float, Any]) -> None:
    _, message = event
    if isinstance(message, dict) and (inbox := _inboxes.get(message.get("inbox", ""))) is not None:
        inbox.append(message["content"])


def is_lost(done: Future[Any]) -> bool:
    """Whether a coroutine failed because a worker went, and not because of what it was to do."""
    losses = Gone, CancelledError, KilledWorker, CommClosedError
    return done.cancelled() or isinstance(done.exception(), losses)


async def result(future: Any) -> Any:
    """Fetch a task's result. A client fetches in batches, so no reader may cancel the fetch."""
    fetch = asyncio.ensure_future(future.result())
    fetch.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(fetch)


async def finished(future: Any) -> None:
    """Wait for a task without fetching its result, and raise its error if it has one."""
    await future.exception()
    if future.status != "finished":
        await result(future)


async def together(coroutines: Iterable[Awaitable[T]]) -> list[T]:
    """Run the coroutines at once and return their results. The first to fail ends the others."""
    tasks = [asyncio.ensure_future(each) for each in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def in_lanes(coroutines: Iterable[Awaitable[object]], n_lanes: int = LANES) -> None:
    """Run a generator's coroutines in order, a few at once. The first to fail ends the others."""

    async def lane() -> None:
        for coroutine in coroutines:
            await coroutine

    await together(lane() for _ in range(n_lanes))
