"""A scheduler's start and listing with a long history, against those with a short one."""

import json
import os
import shutil
import time
from pathlib import Path

from bench.compare import Figures
from bench.contenders.ours import PROGRAMS, berth
from bench.harness import cpu_seconds, percentile, report, run, start, timed_ms, wait_until

SHORT = 1000
LONG = (100_000, 1_000_000)
ROUNDS = 20
"""Each adds a table to the long store, so these go through its whole cycle of compaction."""
SOCKET = Path("cluster/berth.sock")


class Scheduler:
    """It forgets no job. Only one runs at a time."""

    def __init__(self, name: str) -> None:
        self.folder = Path(name).absolute()
        self.folder.mkdir()
        settings = {"state_dir": "state", "socket": f"../{SOCKET}", "history_jobs": 10_000_000}
        (self.folder / "scheduler.yaml").write_text(json.dumps(settings))

    def start(self) -> None:
        SOCKET.unlink(missing_ok=True)
        self.process = start(
            PROGRAMS / "berth-scheduler", "--config", self.folder / "scheduler.yaml"
        )
        wait_until(SOCKET.exists, 0.0005)
        berth("queues")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def work(self, jobs: int) -> None:
        """The jobs have no request keys, as if they were over 15 minutes old."""
        self.start()
        load = ["--nodes", "10", "--pending", "100", "--rate", "100000", "--keys", "0"]
        run(PROGRAMS / "berth-load", *load, "--jobs", jobs, timeout=3600)

    def is_at_rest(self) -> bool:
        before = cpu_seconds([self.process.pid])
        time.sleep(0.05)
        return cpu_seconds([self.process.pid]) - before < 0.001

    def restart_ms(self) -> float:
        self.kill()
        return timed_ms(self.start)

    def measure(self) -> Figures:
        self.work(SHORT)
        figures = {"Start after kill -9 at work": self.restart_ms()}
        listings = (timed_ms(lambda: berth("jobs")) for _ in range(9))
        figures["'berth jobs' just after"] = percentile(listings, 0.5)
        wait_until(self.is_at_rest)
        restarts = (self.restart_ms() for _ in range(3))
        figures["Start after kill -9 at rest"] = percentile(restarts, 0.5)
        self.kill()
        return figures


def measure_short() -> Figures:
    scheduler = Scheduler("short")
    figures = scheduler.measure()
    shutil.rmtree(scheduler.folder)
    return figures


def make_history(jobs: int) -> Path:
    scheduler = Scheduler(f"history-{jobs}")
    scheduler.work(jobs)
    wait_until(scheduler.is_at_rest)
    scheduler.kill()
    return scheduler.folder / "state"


def measure_series(history: Path) -> list[tuple[Figures, Figures]]:
    """The two take turns, since the machine's speed drifts by more than they differ."""
    veteran = Scheduler("long")
    shutil.copytree(history, veteran.folder / "state")
    os.sync()
    rounds = [(measure_short(), veteran.measure()) for _ in range(ROUNDS)]
    shutil.rmtree(veteran.folder)
    return rounds


def measure_with(jobs: int) -> None:
    rounds = measure_series(make_history(jobs))
    for what in rounds[0][0]:
        pairs = [(short[what], long[what]) for short, long in rounds]
        for size, times in zip((SHORT, jobs), zip(*pairs, strict=True), strict=True):
            report(f"{what}, history of {size:,} jobs", percentile(times, 0.5), "ms")
        growth = percentile((long / short for short, long in pairs), 0.5)
        report("  Long against short", growth, "x")


def measure() -> bool:
    """It only reports, since these figures have no target."""
    for jobs in LONG:
        measure_with(jobs)
    return True
