"""Berth as `berth up` starts it: with synced stores, isolation and the web page."""

import os
import time
from pathlib import Path

from bench.contenders import GPUS, TASKS, Contender, stamps
from bench.harness import Word, kill_and_wait, percentile, run

PROGRAMS = Path(os.environ.get("BERTH_BIN", Path(__file__).parents[2] / "build/bin"))


def berth(*arguments: Word, timeout: float = 300) -> str:
    return run(PROGRAMS / "berth", *arguments, timeout=timeout)


def pid_of(daemon: str) -> int:
    return int(Path(f"cluster/{daemon}.pid").read_text())


def run_array(tasks: int) -> float:
    """Returns the tasks a second."""
    began = time.monotonic()
    berth("submit", "--wait", "--gpu", 1, "--array", f"1-{tasks}", "--", "/bin/true", timeout=3600)
    return tasks / (time.monotonic() - began)


class Berth(Contender):
    daemons = ("scheduler", "node-1")

    @staticmethod
    def is_installed() -> bool:
        return True

    def configure(self) -> None:
        os.environ["BERTH_ADDRESS"] = str(Path("cluster/berth.sock").absolute())

    def start(self) -> None:
        if "isolation is off" in berth("up", "--dir", "cluster", "--demo-gpus", GPUS):
            raise RuntimeError("isolation is off, so the figures would flatter Berth")

    def run(self, command: list[str | Path]) -> None:
        berth("run", "--gpu", 1, "--", *command)

    def tasks_per_second(self) -> float:
        return percentile((run_array(TASKS) for _ in range(5)), 0.5)

    def connected_start_ms(self, samples: int) -> list[float]:
        import berth as library

        one_gpu = library.Resources(gpu=1)
        with library.Client() as client:

            def launch(command: list[str | Path]) -> None:
                client.wait(client.submit([str(word) for word in command], one_gpu))

            times = []
            for _ in range(samples + 1):
                stamps.pause()
                times.append(stamps.start_ms(launch))
            return times[1:]

    def kill(self, daemon: str) -> None:
        kill_and_wait(pid_of(daemon))

    def restart(self, daemon: str) -> None:
        berth("up", "--dir", "cluster")

    def stop(self) -> None:
        berth("down", "--dir", "cluster")
