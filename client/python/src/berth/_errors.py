"""One exception for each way in which a request can fail."""

from berth._pb.wire_pb2 import Failure


class Error(Exception):
    """The base of all. By itself, a fault of the scheduler's own."""


class Invalid(Error, ValueError):
    """The request is wrong."""


class NotFound(Error):
    """There is no such job or task."""


class Denied(Error):
    """The caller lacks the right, or a certificate that is accepted."""


class NeverFits(Error):
    """No known node could hold the job."""


class Unavailable(Error):
    """Asking again later may work."""


class OutputGone(Error):
    """The output was removed, or lost with its node."""


class Limit(Error):
    """The request is too large, or the caller has too much of something."""


class DiskFull(Error):
    """The scheduler's disk is full. Nothing was done."""


class TimedOut(Error, TimeoutError):
    """The caller's own timeout has passed. Whatever was awaited goes on."""


_BY_CODE: dict[int, type[Error]] = {
    Failure.INVALID: Invalid,
    Failure.NOT_FOUND: NotFound,
    Failure.DENIED: Denied,
    Failure.NEVER_FITS: NeverFits,
    Failure.UNAVAILABLE: Unavailable,
    Failure.OUTPUT_GONE: OutputGone,
    Failure.LIMIT: Limit,
    Failure.DISK_FULL: DiskFull,
    Failure.UNAUTHENTICATED: Denied,
}


def error_of(failure: Failure) -> Error:
    return _BY_CODE.get(failure.code, Error)(failure.message.decode(errors="replace"))
