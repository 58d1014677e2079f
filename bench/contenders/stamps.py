"""A job that tells when it started, so that every contender is timed by the same clock."""

import itertools
import random
import time
from collections.abc import Callable
from pathlib import Path

from bench.harness import wait_until

_numbers = itertools.count()


def start_ms(launch: Callable[[list[str | Path]], object]) -> float:
    """From the call of `launch` to the start of the command that it is given."""
    stamp = Path(f"stamps/{next(_numbers)}-{time.time_ns()}").absolute()
    began = time.time_ns()
    launch(["/bin/sh", "-c", 'exec date +%s%N >"$0"', stamp])
    wait_until(lambda: stamp.exists() and stamp.stat().st_size > 0)
    return (int(stamp.read_text()) - began) / 1e6


def pause() -> None:
    """Long enough for all to fall idle, and in step with nobody's timer."""
    time.sleep(random.uniform(0.2, 0.4))
