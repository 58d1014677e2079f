"""Whether anything grows with the number of real tasks that a cluster has run."""

import json
from pathlib import Path

from bench.contenders.ours import Berth, berth, pid_of, run_array
from bench.harness import MIB, memory_mib, percentile, report, run

TASKS_PER_JOB = 100
HISTORY_JOBS = 200
"""Small enough that the history is full after a tenth of the run."""
READINGS = 20


def read_levels(cgroup: Path) -> dict[str, float]:
    daemons = [pid_of(daemon) for daemon in Berth.daemons]
    descriptors = [fd for pid in daemons for fd in Path(f"/proc/{pid}/fd").iterdir()]
    return {
        "Memory, MiB": memory_mib(daemons),
        "Descriptors": len(descriptors),
        "Cgroups": sum(
            1
            for parent in Path("/sys/fs/cgroup").rglob(cgroup.name)
            for _ in parent.rglob("cgroup.procs")
        ),
        "BPF programs": sum(fd.exists() and "bpf-prog" in str(fd.readlink()) for fd in descriptors),
        "State folders, MiB": int(
            run("du", "-sbc", "cluster/scheduler", "cluster/node-1").split()[-2]
        )
        / MIB,
    }


def measure(tasks: int) -> bool:
    cluster = Berth()
    cluster.configure()
    cluster.start()
    try:
        with Path("cluster/scheduler.yaml").open("a") as settings:
            settings.write(f"history_jobs: {HISTORY_JOBS}\n")
        cluster.kill("scheduler")
        cluster.restart("scheduler")
        job = berth("submit", "--wait", "--memory", "64M", "--", "true").strip()
        cgroup = Path(json.loads(berth("show", job, "--json"))["tasks"][0]["cgroup"]).parent
        readings = []
        for done in range(1, READINGS + 1):
            rates = [run_array(TASKS_PER_JOB) for _ in range(tasks // READINGS // TASKS_PER_JOB)]
            readings.append(read_levels(cgroup))
            levels = ", ".join(f"{what} {value:.0f}" for what, value in readings[-1].items())
            rate = percentile(rates, 0.5)
            print(f"{done * tasks // READINGS:>7} tasks, {rate:.0f} a second: {levels}", flush=True)
    finally:
        cluster.stop()
    met = True
    for what in readings[0]:
        # Stores and their buffers rise and fall, so the halves' peaks are compared.
        first = max(reading[what] for reading in readings[: READINGS // 2])
        second = max(reading[what] for reading in readings[READINGS // 2 :])
        met &= report(
            f"{what}: peak of the second half",
            second,
            "",
            f"within 15% of {first:.0f}",
            second <= 1.15 * first,
        )
    return met
