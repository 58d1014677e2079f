"""The part of the comparison that runs in Ray's own Python. Its last line is its answer."""

import json
import subprocess
import sys
import time
from pathlib import Path

import ray  # type: ignore[import]

from bench.contenders import TASKS, stamps
from bench.harness import percentile


def main(what: str, *arguments: str) -> None:
    ray.init(log_to_driver=False, logging_level="ERROR")
    # By default every GPU task would get a new Python process.
    task = ray.remote(num_gpus=1, max_calls=0, max_retries=0)(
        lambda command: subprocess.check_call(command)
    )

    def launch(command: list[str | Path]) -> None:
        ray.get(task.remote(command))

    def rate() -> float:
        began = time.monotonic()
        ray.get([task.remote(["/bin/true"]) for _ in range(TASKS)])
        return TASKS / (time.monotonic() - began)

    if what == "run":
        launch(list(arguments))
    elif what == "rate":
        rate()  # Starts the workers.
        print(percentile((rate() for _ in range(5)), 0.5))
    else:
        times = []
        for _ in range(int(arguments[0]) + 1):
            stamps.pause()
            times.append(stamps.start_ms(launch))
        print(json.dumps(times[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
