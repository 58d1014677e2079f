"""A job that holds its executors open for the tasks that it is fed."""

import threading
from collections.abc import Iterable, Iterator, Sequence

from berth._channel import Channel, Deadline
from berth._errors import Invalid, NotFound, TimedOut
from berth._pb import model_pb2 as model
from berth._pb import wire_pb2 as wire
from berth._reading import EventReader, joined, read_job, read_output
from berth._requests import Command, Word, as_command, request_key, task_message
from berth._views import Event, EventKind, Logs, State, Task, job_of


def ended_task(event: Event) -> Task:
    return Task(
        group=event.group or "",
        index=event.index or 0,
        attempt=event.attempt or 0,
        state=event.state or State.LOST,
        exit_code=event.exit_code,
        reason=event.reason,
        node=event.node or "",
    )


def _final_tasks(channel: Channel, job: int, count: int) -> list[Task]:
    """For a pool that has ended. The tasks that never began had no events."""
    tasks = list(job_of(read_job(channel, job, count)).tasks)
    reason = "the scheduler was restored without it"
    return tasks + [
        Task("main", i, 0, State.LOST, None, reason, "") for i in range(len(tasks), count)
    ]


class Pool:
    """From `Client.open_pool`. Threads may share it. Leaving a `with` block closes it."""

    def __init__(self, channel: Channel, job: int) -> None:
        view = read_job(channel, job)
        if not view.spec.HasField("pool"):
            raise Invalid(f"job {job} is no pool")
        self.id = job
        self._channel = channel
        self._events = EventReader(channel, view, 0, True)
        self._changed = threading.Condition()
        self._reading = False  # One of the threads that wait reads for all.
        self._count = view.spec.groups[0].count
        self._ended: dict[int, Task] = {}
        self._order: list[Task] = []

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def feed(self, command: Command | Sequence[Word], *, key: str | bytes | None = None) -> int:
        """Returns the task's index. `key` is as for `Client.submit`, within this pool."""
        return self.feed_many([command], key=key)[0]

    def feed_many(
        self, commands: Iterable[Command | Sequence[Word]], *, key: str | bytes | None = None
    ) -> range:
        """All of them in one write, or none."""
        tasks = [task_message(as_command(command)) for command in commands]
        request = wire.Feed(job=self.id, tasks=tasks, request_key=request_key(key))
        first = self._channel.wait(wire.Envelope(feed=request)).fed.first_index
        with self._changed:
            self._count = max(self._count, first + len(tasks))
        return range(first, first + len(tasks))

    def close(self, timeout: float | None = None) -> None:
        """What was fed still runs. The job then ends, and its executors are given up."""
        request = wire.Envelope(feed=wire.Feed(job=self.id, close=True))
        self._channel.wait(request, Deadline(timeout))

    def wait(self, index: int, timeout: float | None = None) -> Task:
        deadline = Deadline(timeout)
        with self._changed:
            if not 0 <= index < self._count:
                raise NotFound(f"job {self.id} has no task {index}")
            while index not in self._ended:
                self._await_news(deadline)
            return self._ended[index]

    def as_completed(self, timeout: float | None = None) -> Iterator[Task]:
        """Each task, from the first to end, until all that were fed have ended.

        Those that are fed on the way count too.
        """
        deadline = Deadline(timeout)
        position = 0
        while True:
            with self._changed:
                if position >= self._count:
                    return
                while position == len(self._order):
                    self._await_news(deadline)
                task = self._order[position]
            position += 1
            yield task

    def logs(self, task: Task) -> Logs:
        """What the last attempt of a task that has ended wrote."""
        if task.attempt == 0:
            return Logs(b"", b"")
        attempt = model.ContainerRef(job=self.id, index=task.index, attempt=task.attempt)
        return joined(read_output(self._channel, attempt, True))

    def _await_news(self, deadline: Deadline) -> None:
        """The lock is held before and after."""
        if self._reading:
            if not self._changed.wait(deadline.left()):
                raise TimedOut("the timeout has passed")
            return
        self._reading = True
        self._changed.release()
        try:
            tasks = self._read_ends(deadline)
        finally:
            self._changed.acquire()
            self._reading = False
            self._changed.notify_all()
        for task in tasks:
            self._count = max(self._count, task.index + 1)  # Another process may feed it too.
            if self._ended.setdefault(task.index, task) is task:
                self._order.append(task)

    def _read_ends(self, deadline: Deadline) -> list[Task]:
        if self._events.exhausted:
            return _final_tasks(self._channel, self.id, self._count)
        events = self._events.read_page(deadline)
        return [ended_task(event) for event in events if event.kind is EventKind.TASK_ENDED]
