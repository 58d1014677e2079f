"""Berth, the installed peers and the kernel's floor, on the same work in one run."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from bench.contenders import Contender, stamps
from bench.contenders.nomad import Nomad
from bench.contenders.ours import PROGRAMS, Berth
from bench.contenders.ray import Ray
from bench.contenders.slurm import Slurm
from bench.harness import (
    cpu_seconds,
    memory_mib,
    other_processes,
    percentile,
    report,
    run,
    wait_until,
)

Figures = dict[str, float]

CONTENDERS: dict[str, type[Contender]] = {
    "slurm": Slurm,
    "nomad": Nomad,
    "ray": Ray,
    "berth": Berth,
}
MEASURES = {
    "start": ("Command line to process start", "ms"),
    "connected": ("The same from a connected client", "ms"),
    "rate": ("One-GPU /bin/true tasks", "/s"),
    "cold": ("Cold start to the first job", "ms"),
    "restart 0": ("Next job after the scheduler's restart", "ms"),
    "restart 1": ("Next job after the node's restart", "ms"),
    "memory": ("Idle memory of all daemons, PSS", "MiB"),
    "cpu": ("Idle CPU of all daemons", "%"),
}
CLOSE_RIVALS = ("ray", "floor", "berth")
ROUNDS = 5
"""The close rivals take turns at the warm measures, since a machine's speed drifts."""
SAMPLES = 30
CONNECTED_SAMPLES = 11
RESTARTS = 3
IDLE_S = 10


def first_start_ms(contender: Contender, bring_up: Callable[[], None]) -> float:
    def launch(command: list[str | Path]) -> None:
        bring_up()
        contender.run(command)

    return stamps.start_ms(launch)


def idle_start_ms(contender: Contender) -> float:
    wait_until(contender.is_idle, 0.1)
    stamps.pause()
    return stamps.start_ms(contender.run)


def restart_ms(contender: Contender, daemon: str) -> float:
    wait_until(contender.is_idle, 0.1)
    contender.kill(daemon)
    stamps.pause()
    return first_start_ms(contender, lambda: contender.restart(daemon))


def measure(contender: Contender) -> Figures:
    """Runs in a confinement of its own, where every other process is the contender's."""
    try:
        contender.configure()
        figures = {"cold": first_start_ms(contender, contender.start)}
        time.sleep(3)
        daemons = other_processes()
        before = cpu_seconds(daemons)
        time.sleep(IDLE_S)
        figures["cpu"] = 100 * (cpu_seconds(daemons) - before) / IDLE_S
        figures["memory"] = memory_mib(daemons)
        figures["start"] = percentile((idle_start_ms(contender) for _ in range(SAMPLES)), 0.5)
        for position, daemon in enumerate(contender.daemons):
            times = [restart_ms(contender, daemon) for _ in range(RESTARTS)]
            figures[f"restart {position}"] = percentile(times, 0.5)
        wait_until(contender.is_idle, 0.1)
        return figures | measure_warm(contender)
    finally:
        contender.stop()


def measure_warm(contender: Contender) -> Figures:
    connected = contender.connected_start_ms(CONNECTED_SAMPLES)
    figures = {"connected": percentile(connected, 0.5)} if connected else {}
    return figures | {"rate": contender.tasks_per_second()}


def measure_again(contender: Contender) -> Figures:
    try:
        contender.configure()
        contender.start()
        return measure_warm(contender)
    finally:
        contender.stop()


def measure_floor() -> Figures:
    floor = json.loads(run(PROGRAMS / "berth-floor"))
    return {"start": floor["start_ms"], "connected": floor["start_ms"], "rate": floor["per_second"]}


def print_table(all_figures: dict[str, Figures]) -> None:
    """In brackets: how many times better Berth is."""
    ours = all_figures["berth"]
    print(f"\n{'':<44}" + "".join(f"{name:>18}" for name in all_figures))
    for key, (title, unit) in MEASURES.items():
        cells = []
        for name, figures in all_figures.items():
            value = figures.get(key)
            if value is None:
                cells.append("")
                continue
            ratio = ours[key] / value if key == "rate" else value / ours[key]
            text = f"{value:.{2 if value < 1 else 1 if value < 100 else 0}f}"
            cells.append(
                text if name == "berth" else f"{text} ({ratio:.{2 if ratio < 10 else 0}f}x)"
            )
        print(f"{title + ', ' + unit:<44}" + "".join(f"{cell:>18}" for cell in cells))
    print()


def judge(all_figures: dict[str, Figures]) -> bool:
    ours = all_figures["berth"]
    slurm, ray = all_figures.get("slurm", {}), all_figures.get("ray", {})
    limits = {
        "start": ("a quarter of srun's", slurm["start"] / 4 if slurm else None),
        "connected": ("Ray's", ray.get("connected")),
        "rate": ("above warm Ray's", ray.get("rate")),
        "cold": ("under 500", 500),
        "restart 0": ("under 250", 250),
        "restart 1": ("under 250", 250),
        "memory": ("under 40", 40),
        "cpu": ("under 0.2", 0.2),
    }
    met = True
    for key, (target, limit) in limits.items():
        title, unit = MEASURES[key]
        if limit is None:
            report(f"{title} (not judged: no peer)", ours[key], unit)
        else:
            good = ours[key] > limit if key == "rate" else ours[key] <= limit
            met &= report(title, ours[key], unit, target, good)
    return met
