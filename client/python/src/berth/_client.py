"""The requests that an application makes."""

import logging
import os
from collections.abc import Iterator, Sequence

from berth._channel import Channel, Deadline
from berth._dial import Dialer, find_scheduler
from berth._errors import Invalid, NotFound
from berth._pb import model_pb2 as model
from berth._pb import wire_pb2 as wire
from berth._pool import Pool
from berth._reading import EventReader, joined, read_job, read_output, show_request
from berth._requests import (
    Resources,
    Settings,
    Word,
    checked,
    milliseconds,
    resources_message,
    submission,
    words_of,
)
from berth._views import Device, Event, Job, Logs, devices_of, job_of

_JOBS_PER_PAGE = 200
_NODES_PER_PAGE = 100
_log = logging.getLogger("berth")


class Client:
    """A cluster's scheduler. Threads may share it.

    A request whose connection breaks is repeated on a new one, which never does anything twice, so
    a restart of the scheduler shows only as a pause. Timeouts are in seconds, and raise TimedOut.
    """

    def __init__(
        self,
        address: "str | os.PathLike[str] | None" = None,
        *,
        certificate: "str | os.PathLike[str] | None" = None,
        patience: float = 600,
    ) -> None:
        """Fails at once if the scheduler is not there. Later it is awaited for `patience` seconds.

        `address` is a socket's path or HOST:PORT, which needs the certificate. Both default to
        what the CLI would use.
        """
        dialer = Dialer(
            os.fspath(address) if address else find_scheduler(),
            os.fspath(certificate) if certificate else None,
        )
        self._channel = Channel(dialer, patience)
        # A peer learns whether it is let in only from the answer to its first request.
        self._channel.ask(wire.Envelope(list_jobs=wire.ListJobs()))

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        return self._channel.address

    def close(self) -> None:
        """Hangs up. Jobs and pools go on, and a later request connects again."""
        self._channel.close()

    def submit(
        self,
        command: Sequence[Word],
        resources: Resources | None = None,
        settings: Settings | None = None,
        *,
        tasks: int = 1,
        gang: bool = False,
        key: str | bytes | None = None,
    ) -> int:
        """Returns the job's id, once the job is stored. `resources` are each task's.

        For 15 minutes, a submission with the same `key` of up to 128 bytes returns the same job.
        That makes it safe to repeat after a crash of the caller's own.
        """
        if tasks < 1:
            raise Invalid("a job has at least one task")
        with checked("the job"):
            request = submission(resources or Resources(), settings or Settings(), key)
            request.spec.gang = gang
            request.spec.groups[0].count = tasks
            request.spec.groups[0].command.extend(words_of(command))
        return self._submit(request)

    def open_pool(
        self,
        resources: Resources | None = None,
        settings: Settings | None = None,
        *,
        executors: int = 1,
        executor_resources: Resources | None = None,
        idle_limit: float = 600,
        key: str | bytes | None = None,
    ) -> Pool:
        """Holds `executors` of `executor_resources` each, for tasks of `resources` each.

        With no executors, each task waits in the queue for room of its own. The pool closes by
        itself after `idle_limit` seconds with nothing to run.
        """
        if executors == 0 and executor_resources:
            raise Invalid("the pool describes its executors, but asks for none")
        with checked("the pool"):
            request = submission(resources or Resources(), settings or Settings(), key)
            request.spec.pool.CopyFrom(model.Pool(idle_limit_ms=milliseconds(idle_limit)))
            if executors != 0:
                each = resources_message(executor_resources or Resources())
                request.spec.executors.add(count=executors, resources=each)
                request.spec.groups[0].executors = 1
        return Pool(self._channel, self._submit(request))

    def attach_pool(self, job: int) -> Pool:
        """Takes over a pool of the same user's, with all that it has been fed."""
        return Pool(self._channel, job)

    def show(self, job: int, *, max_tasks: int = 1000) -> Job:
        return job_of(read_job(self._channel, job, max_tasks))

    def wait(self, job: int, timeout: float | None = None) -> Job:
        """The job, without its tasks, once it has ended in any way."""
        request = show_request(job)
        request.show_job.wait = True
        return job_of(self._channel.wait(request, Deadline(timeout)).job_view)

    def cancel(self, job: int, *, kill: bool = False) -> Job:
        """It returns before the job has ended. `kill` skips the grace period."""
        with checked("the job's id"):
            request = wire.Cancel(
                job=job, manner=wire.Cancel.KILL if kill else wire.Cancel.TERMINATE
            )
        return job_of(self._channel.ask(wire.Envelope(cancel=request)).job_view)

    def events(
        self, job: int, *, after: int = 0, follow: bool = True, timeout: float | None = None
    ) -> Iterator[Event]:
        """Those after the sequence number `after`, in order, with none left out and none twice.

        It stops after the job's last event or, without `follow`, after the latest.
        """
        deadline = Deadline(timeout)
        view = self._channel.wait(show_request(job), deadline).job_view
        return EventReader(self._channel, view, after, follow).read_all(deadline)

    def logs(
        self,
        job: int,
        task: int | None = None,
        *,
        group: str = "",
        attempt: int = 0,
        follow: bool = False,
    ) -> Logs:
        """What one task has written, by default the first, in all attempts unless one is named."""
        return joined(self.stream_logs(job, task, group=group, attempt=attempt, follow=follow))

    def stream_logs(
        self,
        job: int,
        task: int | None = None,
        *,
        group: str = "",
        attempt: int = 0,
        follow: bool = True,
    ) -> Iterator[Logs]:
        """The same piece by piece and, with `follow`, until the task has ended."""
        groups = read_job(self._channel, job).spec.groups
        names = [candidate.name for candidate in groups]
        if group and group not in names:
            raise NotFound(f"job {job} has no group {group}")
        position = names.index(group) if group else 0
        first = groups[position].first_index
        index = first if task is None else task
        if not first <= index < first + groups[position].count:
            raise NotFound(f"job {job} has no task {index}")
        with checked("the attempt"):
            container = model.ContainerRef(job=job, group=position, index=index, attempt=attempt)
        return read_output(self._channel, container, follow)

    def jobs(self) -> Iterator[Job]:
        """The unfinished jobs, newest first and without their tasks."""
        request = wire.Envelope(list_jobs=wire.ListJobs(limit=_JOBS_PER_PAGE))
        while True:
            page = self._channel.ask(request).job_list
            yield from map(job_of, page.jobs)
            if not page.more:
                return
            request.list_jobs.before = page.next_before

    def devices(self) -> list[Device]:
        request = wire.Envelope(list_nodes=wire.ListNodes(limit=_NODES_PER_PAGE))
        devices = []
        while True:
            page = self._channel.ask(request).node_list
            for node in page.nodes:
                devices += devices_of(node)
                request.list_nodes.after = node.name
            if not page.more:
                return devices

    def _submit(self, request: wire.Submit) -> int:
        # No time limit: giving up would leave the caller not knowing whether there is a job.
        submitted = self._channel.wait(wire.Envelope(submit=request)).submitted
        for notice in submitted.notices:
            level = logging.WARNING if b"warning:" in notice else logging.INFO
            _log.log(level, "job %d: %s", submitted.job, notice.decode(errors="replace"))
        return submitted.job
