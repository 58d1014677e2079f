"""Reads a job, its events and its output, from as many pages as that takes."""

from collections.abc import Generator, Iterator

from berth._channel import Channel, Deadline
from berth._errors import OutputGone
from berth._pb import model_pb2 as model
from berth._pb import wire_pb2 as wire
from berth._requests import checked
from berth._views import Event, Logs, event_of

_MAX_TASKS_PER_PAGE = 1000


def show_request(job: int) -> wire.Envelope:
    with checked("the job's id"):
        return wire.Envelope(show_job=wire.ShowJob(job=job))


def read_job(channel: Channel, job: int, max_tasks: int = 0) -> wire.JobView:
    request = show_request(job)
    request.show_job.max_tasks = max(0, min(max_tasks, _MAX_TASKS_PER_PAGE))
    view = page = channel.ask(request).job_view
    wanted = min(max_tasks, sum(group.count for group in view.spec.groups))
    while page.tasks and len(view.tasks) < wanted:
        request.show_job.skip_tasks = len(view.tasks)
        request.show_job.max_tasks = min(wanted - len(view.tasks), _MAX_TASKS_PER_PAGE)
        page = channel.ask(request).job_view
        view.tasks.extend(page.tasks)
    return view


class EventReader:
    """It asks by sequence number, so a new connection loses and repeats nothing."""

    def __init__(self, channel: Channel, view: wire.JobView, after: int, follow: bool) -> None:
        self.exhausted = False
        self._channel = channel
        self._spec = view.spec
        with checked("after"):
            self._request = wire.ReadEvents(job=view.status.id, after=after, follow=follow)

    def read_page(self, deadline: Deadline | None = None) -> list[Event]:
        page = self._channel.wait(wire.Envelope(read_events=self._request), deadline).event_list
        self._request.after = page.next
        self.exhausted = page.ended or not (self._request.follow or page.more)
        return [event_of(event, self._spec) for event in page.events]

    def read_all(self, deadline: Deadline) -> Iterator[Event]:
        while not self.exhausted:
            yield from self.read_page(deadline)


def _read_attempt(
    channel: Channel, attempt: model.ContainerRef, follow: bool
) -> Generator[Logs, None, wire.Output]:
    """Returns the last answer. If a part is not kept, it gives all the rest before it raises."""
    request = wire.Envelope(
        read_output=wire.ReadOutput(container=attempt, follow=follow, skip_cuts=True)
    )
    skipped = 0
    while True:
        output = (channel.wait_for_node(request) if follow else channel.ask(request)).output
        skipped += output.stdout_skipped + output.stderr_skipped
        if output.stdout_bytes or output.stderr_bytes:
            yield Logs(output.stdout_bytes, output.stderr_bytes)
        if output.ended or output.no_such_attempt or not (follow or output.more):
            if skipped:
                raise OutputGone(f"the output is incomplete: its node did not keep {skipped} bytes")
            return output
        request.read_output.stdout_offset += output.stdout_skipped + len(output.stdout_bytes)
        request.read_output.stderr_offset += output.stderr_skipped + len(output.stderr_bytes)


def read_output(channel: Channel, task: model.ContainerRef, follow: bool) -> Iterator[Logs]:
    """Of the attempt that `task` names or, if it names none, of all in order."""
    if task.attempt != 0:
        yield from _read_attempt(channel, task, follow)
        return
    # An attempt's output may be lost with its node. That is an error only for the last one.
    gone = None
    while True:
        task.attempt += 1
        try:
            last = yield from _read_attempt(channel, task, follow)
        except OutputGone as error:
            gone = error
            continue
        if last.no_such_attempt and gone:
            raise gone
        if last.no_such_attempt or not last.ended:
            return
        gone = None


def joined(pieces: Iterator[Logs]) -> Logs:
    whole = list(pieces)
    return Logs(b"".join(p.stdout for p in whole), b"".join(p.stderr for p in whole))
