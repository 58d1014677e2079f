"""The schedulers that are compared. Each runs on 8 stand-in GPUs, in the current folder."""

from abc import ABC, abstractmethod
from pathlib import Path

GPUS = 8
TASKS = 500
TIME_CAP_S = 20
"""A slow contender's rate is taken from the tasks that it has finished by then."""


class Contender(ABC):
    daemons: tuple[str, ...] = ()
    """Those that can be killed and started again on their own."""

    @staticmethod
    @abstractmethod
    def is_installed() -> bool: ...

    @abstractmethod
    def configure(self) -> None:
        """All that is not timed."""

    @abstractmethod
    def start(self) -> None:
        """Returns as soon as a job can be submitted."""

    @abstractmethod
    def run(self, command: list[str | Path]) -> None:
        """Starts a one-GPU job from the command line, by the quickest way that there is."""

    @abstractmethod
    def tasks_per_second(self) -> float:
        """For TASKS one-GPU runs of /bin/true, by the quickest way that there is."""

    def connected_start_ms(self, samples: int) -> list[float]:
        """From a Python program that is connected already. Empty if there is no such library."""
        return []

    def is_idle(self) -> bool:
        return True

    def kill(self, daemon: str) -> None:
        raise NotImplementedError(daemon)

    def restart(self, daemon: str) -> None:
        raise NotImplementedError(daemon)

    def stop(self) -> None:
        """Removes what would outlast the namespaces."""
        return
