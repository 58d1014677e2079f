"""What the scheduler tells, as plain values."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum
from typing import NamedTuple

from berth._pb import model_pb2 as model
from berth._pb import wire_pb2 as wire
from berth._requests import WHOLE


class _Named(str, Enum):
    """A member equals its name in the CLI's JSON, and prints as that."""

    def __str__(self) -> str:
        return str(self.value)


class State(_Named):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"

    @property
    def ended(self) -> bool:
        return self not in (State.PENDING, State.RUNNING)


class EventKind(_Named):
    UNKNOWN = "unknown"  # From a later release.
    SUBMITTED = "submitted"
    TASK_ASSIGNED = "task_assigned"
    TASK_STARTED = "task_started"
    TASK_RETRYING = "task_retrying"
    TASK_ENDED = "task_ended"
    EXECUTOR_ADDED = "executor_added"
    EXECUTOR_REMOVED = "executor_removed"
    HELD = "held"
    RELEASED = "released"
    CANCELLING = "cancelling"
    CLOSED = "closed"
    ENDED = "ended"
    TASK_RETURNED = "task_returned"


@dataclass(frozen=True)
class Task:
    """As of its latest attempt, which is 0 if it never began."""

    group: str
    index: int
    attempt: int
    state: State
    exit_code: int | None
    reason: str
    node: str


@dataclass(frozen=True)
class Job:
    id: int
    name: str
    user: str
    queue: str
    state: State
    exit_code: int | None  # Of the first task, by index, that did not succeed; or 0.
    reason: str  # Why it waits, or why it ended as it did.
    cancel_requested: bool
    open: bool  # A pool that still takes tasks.
    task_count: int
    tasks_running: int
    tasks_ended: int
    executors: int  # Held now.
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    tasks: tuple[Task, ...]
    attempts_with_files: int = 0  # They have left files, which `berth fetch` brings.
    attempts_cut: int = 0  # A part of their output is not kept.


@dataclass(frozen=True)
class Event:
    sequence: int
    at: datetime
    kind: EventKind
    group: str | None  # Only for a task.
    index: int | None  # The task's or the executor's.
    attempt: int | None  # Only for a task.
    node: str | None
    state: State | None  # The task's or the job's.
    exit_code: int | None
    reason: str


@dataclass(frozen=True)
class Owner:
    job: int
    user: str
    share: float
    is_executor: bool


@dataclass(frozen=True)
class Device:
    node: str
    id: str
    kind: str
    model: str
    stand_in: bool
    problem: str  # Why it takes no work. Empty if it does.
    free: float  # The share that new work can have.
    memory_bytes: int | None
    memory_used_bytes: int | None
    utilization_percent: float | None
    owners: tuple[Owner, ...]  # An executor stands for the tasks in it.


class Logs(NamedTuple):
    stdout: bytes
    stderr: bytes


_STATES = {number: State[name] for name, number in model.State.items()}
_KINDS = {number: EventKind[name] for name, number in model.JobEvent.Kind.items()}


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _time(wall_ms: int) -> datetime:
    return datetime.fromtimestamp(wall_ms / 1000, timezone.utc)


def _user(user: model.User) -> str:
    return _text(user.name) or str(user.uid)


def _exit_code(message: model.JobStatus | model.ContainerResult | model.JobEvent) -> int | None:
    return message.exit_code if message.HasField("exit_code") else None


def _task(task: model.Task, spec: model.JobSpec) -> Task:
    last = task.attempts[-1] if task.attempts else model.Attempt()
    return Task(
        group=spec.groups[task.group].name,
        index=task.index,
        attempt=len(task.attempts),
        state=_STATES[task.state],
        exit_code=_exit_code(last.result),
        reason=_text(task.reason),
        node=last.node,
    )


def job_of(view: wire.JobView) -> Job:
    status, spec = view.status, view.spec
    state = _STATES[status.state]
    stopping = status.HasField("stop")
    return Job(
        id=status.id,
        name=_text(spec.name),
        user=_user(view.user),
        queue=spec.queue,
        state=state,
        exit_code=_exit_code(status) if state.ended else None,
        reason=_text(status.reason),
        cancel_requested=stopping,
        open=spec.HasField("pool") and not (status.closed or stopping or state.ended),
        task_count=sum(group.count for group in spec.groups),
        tasks_running=status.running,
        tasks_ended=status.succeeded + status.failed + status.cancelled + status.lost,
        executors=len(view.executors),
        submitted_at=_time(view.submitted_at),
        started_at=_time(status.started_at) if status.started_at else None,
        ended_at=_time(status.ended_at) if status.ended_at else None,
        tasks=tuple(_task(task, spec) for task in view.tasks),
        attempts_with_files=status.attempts_with_files,
        attempts_cut=status.attempts_cut,
    )


def event_of(event: model.JobEvent, spec: model.JobSpec) -> Event:
    kind = _KINDS.get(event.kind, EventKind.UNKNOWN)
    of_executor = kind in (EventKind.EXECUTOR_ADDED, EventKind.EXECUTOR_REMOVED)
    subject = event.container if event.HasField("container") else None
    task = subject if subject and subject.group < len(spec.groups) else None
    return Event(
        sequence=event.sequence,
        at=_time(event.at),
        kind=kind,
        group=spec.groups[task.group].name if task else None,
        index=subject.index if subject else None,
        attempt=task.attempt if task else None,
        node=event.node or None,
        state=None if of_executor else _STATES[event.state],
        exit_code=_exit_code(event),
        reason=_text(event.reason),
    )


def _problem(device: model.Device, node: wire.NodeView) -> str:
    if not node.online:
        return "its node is offline"
    if any(not order.device for order in node.drains):
        return "its node is drained"
    if not device.healthy:
        return "unhealthy: " + _text(device.reason)
    return "withheld: " + _text(device.withheld) if device.withheld else ""


def devices_of(node: wire.NodeView) -> list[Device]:
    executors = [executor.container for executor in node.executors]
    holders = [(executor, True) for executor in node.executors]
    holders += [(task, False) for task in node.assignments if task.executor not in executors]
    held: defaultdict[str, int] = defaultdict(int)
    owners = defaultdict(list)
    for holder, is_executor in holders:
        for part in holder.devices:
            held[part.id] += part.share
            owners[part.id].append(
                Owner(holder.container.job, _user(holder.user), part.share / WHOLE, is_executor)
            )
    return [
        Device(
            node=node.name,
            id=device.id,
            kind=device.kind,
            model=_text(device.model),
            stand_in=device.stand_in,
            problem=(problem := _problem(device, node)),
            free=0 if problem else max(0, WHOLE - held[device.id]) / WHOLE,
            memory_bytes=device.memory_mib << 20 if device.HasField("memory_mib") else None,
            memory_used_bytes=(
                device.memory_used_mib << 20 if device.HasField("memory_used_mib") else None
            ),
            utilization_percent=(
                device.utilization_percent if device.HasField("utilization_percent") else None
            ),
            owners=tuple(owners[device.id]),
        )
        for device in node.status.devices
    ]
