"""The client of Berth, a scheduler for GPUs and FPGAs.

with berth.Client() as client:
    job = client.submit(["nvidia-smi"], berth.Resources(gpu=1))
    print(client.wait(job).state, client.logs(job).stdout)
"""

from berth._client import Client
from berth._errors import (
    Denied,
    DiskFull,
    Error,
    Invalid,
    Limit,
    NeverFits,
    NotFound,
    OutputGone,
    TimedOut,
    Unavailable,
)
from berth._executor import Completed, Executor, TaskFailed
from berth._pool import Pool
from berth._requests import Command, Mount, Resources, Settings, Word
from berth._views import Device, Event, EventKind, Job, Logs, Owner, State, Task

__all__ = [
    "Client",
    "Command",
    "Completed",
    "Denied",
    "Device",
    "DiskFull",
    "Error",
    "Event",
    "EventKind",
    "Executor",
    "Invalid",
    "Job",
    "Limit",
    "Logs",
    "Mount",
    "NeverFits",
    "NotFound",
    "OutputGone",
    "Owner",
    "Pool",
    "Resources",
    "Settings",
    "State",
    "Task",
    "TaskFailed",
    "TimedOut",
    "Unavailable",
    "Word",
]
