"""concurrent.futures for commands, on a pool."""

import atexit
import concurrent.futures
import dataclasses
import functools
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from typing import Any

from berth._client import Client
from berth._errors import Error, Invalid, Limit
from berth._pool import Pool, ended_task
from berth._requests import Command, Resources, Settings, Word, as_command, words_of
from berth._views import EventKind, Logs, State, Task


@dataclasses.dataclass(frozen=True)
class Completed:
    """A command that has ended. The streams are those of its last attempt."""

    words: tuple[str, ...]
    job: int
    task: Task
    stdout: bytes
    stderr: bytes

    @property
    def exit_code(self) -> int | None:
        return self.task.exit_code


class TaskFailed(Error):
    """A command failed, was lost, or was cancelled with its pool."""

    def __init__(self, result: Completed) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result, task = self.result, self.result.task
        return f"task {task.index} of job {result.job}, {list(result.words)}: {task.reason}"


@dataclasses.dataclass
class _Work:
    command: Command
    future: "Future[Completed]"


@dataclasses.dataclass
class _Lease:
    """One pool, and the work that it has been fed, by index."""

    pool: Pool
    running: dict[int, _Work] = dataclasses.field(default_factory=dict)
    unassigned: set[int] = dataclasses.field(default_factory=set)
    # Held from a feed until its indices are noted, since their events may come first.
    feeding: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class Executor(concurrent.futures.Executor):
    """Runs commands, where other executors run functions. The arguments are `Client.open_pool`'s.

    `submit(command, *args)` and `map(command, *iterables)` append the arguments to the command.
    A future gives a Completed. It raises TaskFailed if the command did not succeed, unless `check`
    is off. Without `capture`, the output stays on the cluster.

    Only `prefetch` commands beyond those that have room are handed to the scheduler. The others
    wait here, and their futures can still be cancelled. After `idle_limit` the executors are given
    up, and the next command opens a new pool.
    """

    def __init__(
        self,
        resources: Resources | None = None,
        settings: Settings | None = None,
        *,
        executors: int = 1,
        executor_resources: Resources | None = None,
        idle_limit: float = 600,
        client: Client | None = None,
        check: bool = True,
        capture: bool = True,
        prefetch: int = 64,
    ) -> None:
        if prefetch < 1:
            raise Invalid("prefetch must be at least 1")
        settings = settings or Settings()
        self._client = client or Client()
        self._open_pool = functools.partial(
            self._client.open_pool,
            resources,
            dataclasses.replace(settings, working_dir=os.path.abspath(settings.working_dir)),
            executors=executors,
            executor_resources=executor_resources,
            idle_limit=idle_limit,
        )
        self._check = check
        self._capture = capture
        self._prefetch = prefetch

        self._changed = threading.Condition()  # Guards all that follows, and the leases' work.
        self._waiting: deque[_Work] = deque()
        self._lease = _Lease(self._open_pool())
        self._followed = deque([self._lease])  # Those that have not ended, oldest first.
        self._shutting_down = False
        self._fed_all = False
        self._broken: BaseException | None = None

        self._threads = [
            threading.Thread(target=work, name=f"berth{work.__name__}", daemon=True)
            for work in (self._feed, self._follow)
        ]
        for thread in self._threads:
            thread.start()
        # As with the standard executors, a program does not end before its work.
        atexit.register(self.shutdown)

    @property
    def job(self) -> int:
        """The id of its latest pool."""
        return self._lease.pool.id

    def submit(  # type: ignore[override]
        self, command: Command | Sequence[Word], /, *args: Word
    ) -> "Future[Completed]":
        given = as_command(command)
        work = _Work(Command(words_of(given.words) + words_of(args), dict(given.env)), Future())
        with self._changed:
            if self._broken:
                raise BrokenExecutor(str(self._broken)) from self._broken
            if self._shutting_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._waiting.append(work)
            self._changed.notify_all()
        return work.future

    def map(  # type: ignore[override]
        self,
        command: Command | Sequence[Word],
        *iterables: Iterable[Word],
        timeout: float | None = None,
        **options: Any,
    ) -> Iterator[Completed]:
        return super().map(command, *iterables, timeout=timeout, **options)  # type: ignore[arg-type]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more commands. The executors are given up once the rest has run."""
        with self._changed:
            self._shutting_down = True
            dropped = self._take_waiting() if cancel_futures else []
            self._changed.notify_all()
        for work in dropped:
            work.future.cancel()
            work.future.set_running_or_notify_cancel()
        if wait and threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()

    def terminate(self, *, kill: bool = False) -> None:
        """Shuts down, cancels the waiting commands, stops the running ones and waits for that."""
        self.shutdown(wait=False, cancel_futures=True)
        if threading.current_thread() is not self._threads[0]:
            self._threads[0].join()
        self._client.cancel(self.job, kill=kill)
        self.shutdown()

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for the work. Ctrl-C, before or during that, stops it instead."""
        try:
            if kind is not KeyboardInterrupt:
                self.shutdown()
                return
        except KeyboardInterrupt:
            self.terminate()
            raise
        self.terminate()

    def _take_waiting(self) -> list[_Work]:
        return [self._waiting.popleft() for _ in range(len(self._waiting))]

    def _break(self, cause: BaseException, batch: Sequence[_Work] = ()) -> None:
        """Fails the batch and all that waits here, and takes no more."""
        with self._changed:
            self._broken = self._broken or cause
            waiting = self._take_waiting()
            self._changed.notify_all()
        for work in [*batch, *(w for w in waiting if w.future.set_running_or_notify_cancel())]:
            error = BrokenExecutor(str(cause))
            error.__cause__ = cause
            if not work.future.done():
                work.future.set_exception(error)

    # ---- The thread that feeds ----

    def _feed(self) -> None:
        batch: list[_Work] = []
        try:
            while batch := self._next_batch():
                self._hand_over(batch)
            # What broke it may have used up the client's patience already.
            self._lease.pool.close(0 if self._broken else None)
        except Exception as error:
            self._break(error, batch)
            with suppress(Error):
                self._lease.pool.close(0)
        finally:
            with self._changed:
                self._fed_all = True
                self._changed.notify_all()

    def _room(self) -> int:
        """None until half of what was fed ahead has found room, so that a feed takes many."""
        ahead = len(self._lease.unassigned)
        return self._prefetch - ahead if ahead <= self._prefetch // 2 else 0

    def _next_batch(self) -> list[_Work]:
        """Empty when there will be no more."""
        batch: list[_Work] = []
        with self._changed:
            while True:
                room = self._room()
                while self._waiting and len(batch) < room:
                    work = self._waiting.popleft()
                    if work.future.set_running_or_notify_cancel():
                        batch.append(work)
                if batch or self._broken or (self._shutting_down and not self._waiting):
                    return batch
                self._changed.wait()

    def _hand_over(self, batch: list[_Work]) -> None:
        lease = self._lease
        try:
            with lease.feeding:
                indices = lease.pool.feed_many(work.command for work in batch)
                with self._changed:
                    lease.running.update(zip(indices, batch, strict=True))
                    lease.unassigned.update(indices)
        except (Invalid, Limit) as error:
            job = self._client.show(lease.pool.id, max_tasks=0)
            if job.cancel_requested:
                raise Error(f"job {job.id} was cancelled") from None
            if not job.open:
                self._renew_lease()
                self._hand_over(batch)
            elif len(batch) == 1:
                batch[0].future.set_exception(error)
            else:
                # One wrong command must not take the others with it.
                for work in batch:
                    self._hand_over([work])

    def _renew_lease(self) -> None:
        lease = _Lease(self._open_pool())
        with self._changed:
            self._lease = lease
            self._followed.append(lease)
            self._changed.notify_all()

    # ---- The thread that follows the events, and completes the futures ----

    def _follow(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._followed or self._fed_all)
                if not self._followed:
                    atexit.unregister(self.shutdown)
                    return
                lease = self._followed.popleft()
            try:
                self._follow_pool(lease)
            except Exception as error:
                self._break(error)
                self._threads[0].join()
                self._break(error, list(lease.running.values()))

    def _follow_pool(self, lease: _Lease) -> None:
        for event in self._client.events(lease.pool.id):
            if event.kind in (EventKind.TASK_ASSIGNED, EventKind.TASK_ENDED):
                with lease.feeding, self._changed:
                    lease.unassigned.discard(event.index or 0)
                    if self._waiting and self._room():
                        self._changed.notify_all()
            if event.kind is EventKind.TASK_ENDED:
                self._complete(lease, ended_task(event))
        # The tasks that never began had no events.
        with lease.feeding, self._changed:
            left = list(lease.running)
            lease.unassigned.clear()
            self._changed.notify_all()
        for index in left:
            self._complete(lease, lease.pool.wait(index))

    def _complete(self, lease: _Lease, task: Task) -> None:
        with self._changed:
            work = lease.running.pop(task.index, None)
        if work is None:
            return  # Another process has fed it.
        try:
            logs = lease.pool.logs(task) if self._capture else Logs(b"", b"")
        except Error as error:
            if task.state is State.SUCCEEDED:
                work.future.set_exception(error)
                return
            logs = Logs(b"", b"")
        words = tuple(os.fsdecode(word) for word in words_of(work.command.words))
        result = Completed(words, lease.pool.id, task, *logs)
        if self._check and task.state is not State.SUCCEEDED:
            work.future.set_exception(TaskFailed(result))
        else:
            work.future.set_result(result)
