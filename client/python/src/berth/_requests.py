"""What to run, and how that becomes a message.

Only what a message cannot express is refused here. The scheduler checks the rest.
"""

import math
import os
import re
import resource
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Union

from berth._errors import Error, Invalid
from berth._pb import model_pb2 as model
from berth._pb.wire_pb2 import Submit

Word = Union[str, bytes, "os.PathLike[str]", int, float]
"""One word of a command. A number is written as `str` writes it."""

WHOLE = 10_000
_KEY_BYTES = 16
_LIMITS = ("as", "core", "cpu", "data", "fsize", "nofile", "nproc", "stack")


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Each field means what the flag of that name means to `berth submit`.

    Amounts count to four decimals. A size is a number of bytes, or a text such as "4G".
    """

    gpu: float | None = None
    fpga: float | None = None
    devices: Mapping[str, float] = field(default_factory=dict)
    cpu: float | None = None
    memory: int | str = 0
    gpu_model: str = ""
    gpu_memory: int | str = 0
    fpga_model: str = ""
    bitstream: str = ""
    constraint: str = ""
    profile: str = ""
    counted: Mapping[str, int | str] = field(default_factory=dict)


@dataclass(frozen=True)
class Mount:
    source: str
    target: str = ""
    writable: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What jobs and pools have in common, named as the flags are. Times are in seconds."""

    name: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    inherit_env: bool = True
    working_dir: "str | os.PathLike[str]" = ""
    image: str = ""
    mounts: Sequence[Mount] = ()
    retries: int = 0
    max_running: int = 0
    time_limit: float = 0
    grace: float | None = None
    queue: str = ""
    priority: int = 0
    after_ok: Sequence[int] = ()
    after_any: Sequence[int] = ()
    output: "str | os.PathLike[str]" = ""
    error: "str | os.PathLike[str]" = ""
    queue_anyway: bool = False


@dataclass(frozen=True)
class Command:
    """A task of a pool that has variables of its own."""

    words: Sequence[Word]
    env: Mapping[str, str] = field(default_factory=dict)


@contextmanager
def checked(what: str) -> Iterator[None]:
    """Reports a value that does not fit its field, such as a negative count, as Invalid."""
    try:
        yield
    except Error:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"{what}: {error}") from None


def request_key(key: str | bytes | None) -> bytes:
    return os.fsencode(key) if key else os.urandom(_KEY_BYTES)


def milliseconds(seconds: float) -> int:
    # Upwards, since 0 means that there is no limit.
    return math.ceil(round(seconds * 1000, 6))


def _word(word: Word) -> bytes:
    if isinstance(word, str | bytes | os.PathLike):
        return os.fsencode(word)
    if not isinstance(word, Real):
        raise Invalid(f"a word of a command is a text, a path or a number, not {word!r}")
    return str(word).encode()


def words_of(command: Sequence[Word]) -> list[bytes]:
    if isinstance(command, str | bytes) or not isinstance(command, Sequence):
        raise Invalid(f"a command is a list of words, such as ['sh', '-c', ...], not {command!r}")
    return [_word(word) for word in command]


def _variables(own: Mapping[str, str], inherited: dict[bytes, bytes]) -> list[bytes]:
    for name, value in own.items():
        if not name or "=" in name:
            raise Invalid(f"{name!r} is not a variable's name")
        if not isinstance(value, str):
            raise Invalid(f"the variable {name} has to be a text, not {value!r}")
    encoded = {os.fsencode(name): os.fsencode(value) for name, value in own.items()}
    return [name + b"=" + value for name, value in (inherited | encoded).items()]


def _amount(what: str, number: float) -> int:
    with suppress(InvalidOperation, ValueError, OverflowError):
        # From the text, since the float 0.29 lies just below 0.29.
        units = int(Decimal(str(number)) * WHOLE)
        if (number == 0 and what != "cpu") or 0 < units <= 1_000_000 * WHOLE:
            return units
    raise Invalid(f"{what} must be from 0.0001 to 1000000, not {number!r}")


def _size(what: str, size: int | str) -> int:
    if not isinstance(size, str):
        return size
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgtp])i?b?|b)", size.strip().lower())
    if not match:
        raise Invalid(f"{what} is a number of bytes or a size such as '4G', not {size!r}")
    return int(Decimal(match[1]) * 1024 ** "bkmgtp".index(match[2] or "b"))


def resources_message(resources: Resources) -> model.Resources:
    amounts = {**resources.devices}
    for kind, amount in (("gpu", resources.gpu), ("fpga", resources.fpga)):
        if amount is not None:
            amounts[kind] = amount
    devices = {
        kind: model.DeviceRequest(kind=kind, amount=_amount(kind, amount))
        for kind, amount in amounts.items()
    }
    if resources.gpu_model or resources.gpu_memory:
        gpu = devices.setdefault("gpu", model.DeviceRequest(kind="gpu"))
        gpu.model = os.fsencode(resources.gpu_model)
        gpu.memory_bytes = _size("gpu_memory", resources.gpu_memory)
    if resources.fpga_model or resources.bitstream:
        fpga = devices.setdefault("fpga", model.DeviceRequest(kind="fpga"))
        fpga.model = os.fsencode(resources.fpga_model)
        fpga.bitstream = os.fsencode(resources.bitstream)
    return model.Resources(
        cpu=0 if resources.cpu is None else _amount("cpu", resources.cpu),
        memory_bytes=_size("memory", resources.memory),
        devices=devices.values(),
        counted=[
            model.Count(name=name, text=str(quantity).encode())
            for name, quantity in resources.counted.items()
        ],
        constraint=os.fsencode(resources.constraint),
        profile=resources.profile,
    )


def _umask() -> int | None:
    """os.umask tells the mask only by changing it, which other threads would notice."""
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"Umask:"):
                return int(line.split()[1], 8)
    return None


def _limits() -> Iterator[model.ProcessLimit]:
    for name in _LIMITS:
        soft, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
        # Python may give the kernel's unsigned number as a signed one, and "unlimited" as -1.
        yield model.ProcessLimit(name=name, soft=soft % 2**64)


def _pattern_in(folder: str, file: "str | os.PathLike[str]") -> bytes:
    """A percent sign in the folder's name stands for itself."""
    return os.fsencode(os.path.join(folder.replace("%", "%%"), file)) if file else b""


def submission(resources: Resources, settings: Settings, key: str | bytes | None) -> Submit:
    """With one group, that has no command yet."""
    folder = os.path.abspath(settings.working_dir)
    env = {}
    if settings.inherit_env and settings.image in ("", "none"):
        env = {name: value for name, value in os.environb.items() if name and b"=" not in name}
        if b"PWD" in env:
            env[b"PWD"] = os.fsencode(folder)
    group = model.GroupSpec(
        resources=resources_message(resources),
        max_running=settings.max_running,
        image=os.fsencode(settings.image),
        mounts=[
            model.Mount(
                source=os.fsencode(mount.source),
                target=os.fsencode(mount.target or mount.source),
                writable=mount.writable,
            )
            for mount in settings.mounts
        ],
    )
    spec = model.JobSpec(
        name=os.fsencode(settings.name),
        groups=[group],
        working_dir=os.fsencode(folder),
        environment=_variables(settings.env, env),
        inherited=sorted(env.keys() - {os.fsencode(name) for name in settings.env}),
        limits=_limits(),
        retries=settings.retries,
        time_limit_ms=milliseconds(settings.time_limit),
        grace_ms=None if settings.grace is None else milliseconds(settings.grace),
        umask=_umask(),
        queue=settings.queue,
        priority=settings.priority,
        after_ok=settings.after_ok,
        after_any=settings.after_any,
        output_file=_pattern_in(folder, settings.output),
        error_file=_pattern_in(folder, settings.error),
    )
    return Submit(spec=spec, request_key=request_key(key), queue_anyway=settings.queue_anyway)


def as_command(command: Command | Sequence[Word]) -> Command:
    return command if isinstance(command, Command) else Command(command)


def task_message(command: Command) -> model.FedTask:
    with checked("the command"):
        return model.FedTask(
            command=words_of(command.words), environment=_variables(command.env, {})
        )
