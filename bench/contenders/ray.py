"""Ray from conda-forge, with workers that are reused. It has no kernel isolation and syncs nothing.

Its head cannot be restarted without Redis, so no restart is measured.
"""

import json
import os
import shutil
from pathlib import Path

from bench.contenders import GPUS, Contender
from bench.harness import Word, run


def drive(*arguments: Word) -> str:
    python = Path(str(shutil.which("ray"))).with_name("python")
    return run(python, "-m", "bench.contenders.ray_driver", *arguments)


class Ray(Contender):
    @staticmethod
    def is_installed() -> bool:
        return shutil.which("ray") is not None

    def configure(self) -> None:
        # Left alone it looks for its address towards a public server, reports that reporting is
        # off, and asks the metadata services of three clouds and of TPUs.
        os.environ.update(
            RAY_ADDRESS="127.0.0.1:6379",
            RAY_TMPDIR=str(Path.cwd()),
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="off:",
            TPU_ACCELERATOR_TYPE="none",
            TPU_NAME="none",
            TPU_TOPOLOGY="none",
            TPU_WORKER_ID="0",
        )
        (Path.home() / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")

    def start(self) -> None:
        run(
            "ray",
            "start",
            "--head",
            "--node-ip-address=127.0.0.1",
            "--port=6379",
            f"--num-cpus={GPUS}",
            f"--num-gpus={GPUS}",
            "--disable-usage-stats",
            "--include-dashboard=false",
            "--object-store-memory=200000000",
        )

    def run(self, command: list[str | Path]) -> None:
        drive("run", *command)

    def tasks_per_second(self) -> float:
        return float(drive("rate").splitlines()[-1])

    def connected_start_ms(self, samples: int) -> list[float]:
        return list(json.loads(drive("starts", samples).splitlines()[-1]))
