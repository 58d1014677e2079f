"""What every benchmark needs: confinement, clocks, and readings of processes."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

MIB = 1 << 20
Word = str | Path | int


def run(*command: Word, timeout: float = 300, stdin: str = "") -> str:
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=timeout,
        input=stdin or None,
        stdin=None if stdin else subprocess.DEVNULL,
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def start(*command: Word) -> "subprocess.Popen[bytes]":
    """Starts a daemon, which logs to a file in the current folder."""
    with Path("daemons.log").open("ab") as log:
        words = [str(word) for word in command]
        return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def wait_until(condition: Callable[[], object], pause: float = 0.01, limit: float = 120) -> None:
    deadline = time.monotonic() + limit
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {limit} s for {condition}")
        time.sleep(pause)


def timed_ms(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return 1000 * (time.monotonic() - began)


def percentile(samples: Iterable[float], share: float) -> float:
    ordered = sorted(samples)
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


def confined(command: Sequence[Word]) -> list[str]:
    """The command in namespaces of its own, with no network but loopback and none of the host's
    sockets in /run. All that it starts ends with it."""
    prepare = (
        'ip link set lo up && hostname localhost && mount -t tmpfs tmpfs /run && "$@"; exit $?'
    )
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*unshare, "sh", "-c", prepare, "sh", *map(str, command)]


def require_confinement() -> None:
    if os.getppid() != 1 or len(run("ip", "-o", "link", "show", "up").splitlines()) != 1:
        sys.exit("this part runs only in the namespaces that scripts/bench makes")


def other_processes() -> list[int]:
    """In a confinement, those that the benchmark has started."""
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return [pid for pid in pids if pid not in (1, os.getpid())]


def read_if_alive(path: Path) -> str:
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def memory_mib(pids: Iterable[int], measure: str = "Pss") -> float:
    """`measure` is a line of smaps_rollup or status, such as Pss or VmHWM."""
    file = "status" if measure.startswith("Vm") else "smaps_rollup"
    lines = (
        line for pid in pids for line in read_if_alive(Path(f"/proc/{pid}/{file}")).splitlines()
    )
    return sum(int(line.split()[1]) for line in lines if line.startswith(measure + ":")) / 1024


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of the threads that exist now, to the nanosecond."""
    threads = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int((read_if_alive(file) or "0").split()[0]) for file in threads) / 1e9


def kill_and_wait(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    status = Path(f"/proc/{pid}/status")
    wait_until(
        lambda: (
            (text := read_if_alive(status)) == "" or "Threads:\t1\n" in text and "State:\tZ" in text
        ),
        0.001,
    )


def report(what: str, value: float, unit: str, target: str = "", met: bool = True) -> bool:
    verdict = f"{target}: {'met' if met else 'MISSED'}" if target else ""
    digits = 2 if value < 10 else 1 if value < 1000 else 0
    print(f"{what:<62} {value:>9.{digits}f} {unit:<4} {verdict}", flush=True)
    return met
