"""A real scheduler under simulated nodes, and a real node with many containers."""

import json
import subprocess
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench import history
from bench.contenders.ours import PROGRAMS, Berth, berth, pid_of
from bench.harness import (
    cpu_seconds,
    kill_and_wait,
    memory_mib,
    percentile,
    report,
    start,
    timed_ms,
    wait_until,
)

QUEUES = ("research", "production", "teaching", "spare")
WINDOW_S = 15
FULL_RATE = 100_000
"""Tasks a second. It is more than the scheduler takes, so the rate that is measured is its own."""
WARM_UP_JOBS = 400_000
"""By then request keys expire as fast as they come, and both rate and memory have levelled off."""
COST_RATE = 1000
"""Tasks a second at which the cost of a job is compared, well within what any size takes."""


class LoadedScheduler:
    """A scheduler with a full cluster and a full queue, where `rate` tasks a second end."""

    def __init__(self, nodes: int, pending: int, rate: int, priorities: int = 1) -> None:
        self.folder = Path(f"{nodes}-{pending}-{rate}-{priorities}").absolute()
        self.folder.mkdir()
        queues = {name: {"guarantee": {"gpu": "20%"}} for name in QUEUES}
        settings = {"state_dir": "state", "socket": "../cluster/berth.sock", "queues": queues}
        (self.folder / "scheduler.yaml").write_text(json.dumps(settings))
        self.scheduler = self.start()
        flags = {
            "--nodes": nodes,
            "--pending": pending,
            "--rate": rate,
            "--priorities": priorities,
            "--queues": ",".join(QUEUES),
        }
        words = [str(word) for flag in flags.items() for word in flag]
        self.load = subprocess.Popen([PROGRAMS / "berth-load", *words], stdout=subprocess.PIPE)
        self.totals: dict[str, Any] = {}
        threading.Thread(target=self.listen, daemon=True).start()
        self.await_totals(lambda totals: totals.get("full"))

    def start(self) -> "subprocess.Popen[bytes]":
        return start(PROGRAMS / "berth-scheduler", "--config", self.folder / "scheduler.yaml")

    def listen(self) -> None:
        for line in self.load.stdout or ():
            self.totals = json.loads(line)

    def await_totals(self, condition: Callable[[dict[str, Any]], object]) -> None:
        wait_until(lambda: self.load.poll() is not None or condition(self.totals), 0.1, 900)

    def watch(self, with_shows: bool = False) -> dict[str, float]:
        time.sleep(3)
        before, cpu = self.totals, cpu_seconds([self.scheduler.pid])
        shows: list[float] = []
        while self.totals["at"] - before["at"] < 1000 * WINDOW_S and self.load.poll() is None:
            time.sleep(0.05)
            if with_shows:
                job = self.totals["newest_job"] - len(shows) % 100 * 97
                shows.append(timed_ms(partial(berth, "show", job)))
        after, cpu = self.totals, cpu_seconds([self.scheduler.pid]) - cpu
        seconds = (after["at"] - before["at"]) / 1000
        rates = {key: (after[key] - before[key]) / seconds for key in ("submitted", "started")}
        # Heartbeats are paid for by the jobs. As events of their own they would flatter many nodes.
        job_us = 1e6 * cpu / (after["started"] - before["started"])
        return rates | {"job_us": job_us, "show_ms": percentile(shows or [0], 0.99)}

    def seconds_to_schedule_again(self) -> float:
        began = time.monotonic()
        self.scheduler.kill()
        self.scheduler.wait()
        self.scheduler = self.start()
        wait_until(lambda: self.totals["online"] == 0)
        started = self.totals["started"]
        wait_until(lambda: self.totals["started"] > started)
        return time.monotonic() - began

    def stop(self) -> None:
        for process in (self.load, self.scheduler):
            process.kill()
            process.wait()


def measure_full_size(priorities: int = 1) -> bool:
    cluster = LoadedScheduler(5000, 100_000, FULL_RATE, priorities)
    cluster.await_totals(lambda totals: totals["started"] >= WARM_UP_JOBS)
    seen = cluster.watch(with_shows=True)
    peak = memory_mib([cluster.scheduler.pid], "VmHWM")
    array = ["--queue", "spare", "--gpu", "1", "--array", "1-1000000", "--", "true"]
    array_ms = timed_ms(lambda: berth("submit", *array))
    again = cluster.seconds_to_schedule_again()
    cluster.await_totals(lambda totals: totals["online"] == 5000)
    time.sleep(3)
    peak_again = memory_mib([cluster.scheduler.pid], "VmHWM")
    cluster.stop()
    print(f"5,000 simulated nodes and 100,000 pending jobs (priorities: {priorities}):")
    return all(
        [
            report(
                "  Durable submissions", seen["submitted"], "/s", "5,000", seen["submitted"] >= 5000
            ),
            report("  Task starts", seen["started"], "/s", "5,000", seen["started"] >= 5000),
            report(
                "  'berth show' meanwhile, p99",
                seen["show_ms"],
                "ms",
                "under 50",
                seen["show_ms"] < 50,
            ),
            report(
                "  An array of a million tasks meanwhile",
                array_ms,
                "ms",
                "under 100",
                array_ms < 100,
            ),
            report("  The scheduler's peak memory", peak, "MiB", "under 1,024", peak < 1024),
            report("  From kill -9 to the next start", again, "s", "under 5", again < 5),
            report(
                "  Its peak memory after that", peak_again, "MiB", "under 1,024", peak_again < 1024
            ),
        ]
    )


def measure_growth() -> bool:
    costs = {}
    for nodes, pending in ((500, 10_000), (5000, 10_000), (500, 100_000), (5000, 100_000)):
        cluster = LoadedScheduler(nodes, pending, COST_RATE)
        costs[nodes, pending] = cluster.watch()["job_us"]
        if (nodes, pending) == (5000, 100_000):
            show_ms = cluster.watch(with_shows=True)["show_ms"]
        cluster.stop()
        report(
            f"CPU for a job, {nodes:,} nodes and {pending:,} pending jobs",
            costs[nodes, pending],
            "us",
        )
    report(f"  'berth show' in the last, at {COST_RATE:,} starts a second, p99", show_ms, "ms")
    growth = max(costs.values()) / costs[500, 10_000]
    return report("  The dearest against the first", growth, "x", "at most 2", growth <= 2)


def measure_recovery() -> bool:
    containers = 1000
    cluster = Berth()
    berth("up", "--dir", "cluster", "--demo-gpus", 8, "--cpus", 16)
    try:
        shape = ["--cpu", "0.01", "--gpu", "0.005"]
        job = berth("submit", *shape, "--array", f"1-{containers}", "--", "sleep", 3600).strip()
        wait_until(
            lambda: json.loads(berth("jobs", "--json"))[0]["task_counts"]["running"] == containers,
            0.2,
        )
        times = []
        for _ in range(3):
            kill_and_wait(pid_of("node-1"))
            began = time.monotonic()
            cluster.restart("node-1")
            # It starts only after the rules of all the others have been applied again.
            berth("run", "--gpu", 1, "--", "true")
            times.append(time.monotonic() - began)
        running = json.loads(berth("show", job, "--json"))["task_counts"]["running"]
    finally:
        cluster.stop()
    median = percentile(times, 0.5)
    what = f"A real node with {running:,} containers, from restart to a new job"
    return report(what, median, "s", "under 1", median < 1 and running == containers)


PARTS: dict[str, Callable[[], bool]] = {
    "size": measure_full_size,
    "priorities": partial(measure_full_size, priorities=3),
    "growth": measure_growth,
    "history": history.measure,
    "recovery": measure_recovery,
}


def measure(parts: list[str]) -> bool:
    Path("cluster").mkdir()
    Berth().configure()
    results = [PARTS[part]() for part in parts or PARTS]
    return all(results)
