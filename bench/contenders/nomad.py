"""Nomad from conda-forge: a server and a client, with raw_exec and no task logs.

It has GPUs only through a plugin, so a slot is 1,000 MHz of CPU. Its agents run as nobody, because
as root they would move tasks out of our cgroups. So it does no isolation here, which favours it.
"""

import json
import os
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

from bench.contenders import GPUS, TASKS, TIME_CAP_S, Contender
from bench.harness import run, start, wait_until

ADDRESS = "http://127.0.0.1:4646"
SLOT_MHZ = 1000


def ask(route: str) -> Any:
    try:
        with urllib.request.urlopen(f"{ADDRESS}/v1/{route}", timeout=10) as answer:
            return json.load(answer)
    except OSError:
        return None


def submit(command: list[str | Path], count: int = 1) -> str:
    name = f"job-{time.time_ns()}"
    task = {
        "Name": "task",
        "Driver": "raw_exec",
        "Config": {"command": str(command[0]), "args": [str(word) for word in command[1:]]},
        "LogConfig": {"Disabled": True},
        "Resources": {"CPU": SLOT_MHZ, "MemoryMB": 64},
    }
    group = {
        "Name": "group",
        "Count": count,
        "RestartPolicy": {"Attempts": 0},
        "ReschedulePolicy": {"Attempts": 0},
        "Tasks": [task],
    }
    job = {"Job": {"ID": name, "Type": "batch", "TaskGroups": [group]}}
    run("nomad", "job", "run", "-detach", "-json", "-", stdin=json.dumps(job))
    return name


class Nomad(Contender):
    daemons = ("server", "client")

    def __init__(self) -> None:
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    @staticmethod
    def is_installed() -> bool:
        return shutil.which("nomad") is not None

    def configure(self) -> None:
        here = Path.cwd()
        os.environ.update(NOMAD_ADDR=ADDRESS, CHECKPOINT_DISABLE="1", TMPDIR=str(here / "tmp"))
        for folder in (*self.daemons, "tmp"):
            Path(folder).mkdir()
            shutil.chown(folder, "nobody")
        # Nobody may have no way to where it is installed.
        shutil.copy(str(shutil.which("nomad")), "nomad")
        # No update check, no cloud probe, and neither the host's Consul nor its Docker.
        common = {
            "bind_addr": "127.0.0.1",
            "advertise": dict.fromkeys(("http", "rpc", "serf"), "127.0.0.1"),
            "log_level": "WARN",
            "disable_update_check": True,
            "consul": [
                {
                    "address": f"unix://{here}/none",
                    "auto_advertise": False,
                    "server_auto_join": False,
                    "client_auto_join": False,
                }
            ],
            "plugin": [
                {"docker": [{"config": [{"endpoint": f"unix://{here}/none"}]}]},
                {"raw_exec": [{"config": [{"enabled": True}]}]},
            ],
        }
        probes = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
        own: dict[str, dict[str, object]] = {
            "server": {"server": {"enabled": True, "bootstrap_expect": 1}},
            "client": {
                "ports": {"http": 5646},
                "client": {
                    "enabled": True,
                    "servers": ["127.0.0.1:4647"],
                    "network_interface": "lo",
                    "cpu_total_compute": GPUS * SLOT_MHZ,
                    "gc_max_allocs": 10 * TASKS,
                    "gc_disk_usage_threshold": 99,
                    "gc_inode_usage_threshold": 99,
                    "options": {"fingerprint.denylist": probes, "driver.allowlist": "raw_exec"},
                },
            },
        }
        for daemon, settings in own.items():
            data = {"data_dir": str(here / daemon / "data")}
            Path(f"{daemon}.json").write_text(json.dumps(common | settings | data))

    def start(self) -> None:
        for daemon in self.daemons:
            self.restart(daemon)

    def run(self, command: list[str | Path]) -> None:
        submit(command)

    def is_idle(self) -> bool:
        return all(job["Status"] == "dead" for job in ask("jobs"))

    def tasks_per_second(self) -> float:
        began = time.monotonic()
        job = submit(["/bin/true"], TASKS)

        def done() -> int:
            return int(ask(f"job/{job}/summary")["Summary"]["group"]["Complete"])

        wait_until(lambda: done() == TASKS or time.monotonic() - began > TIME_CAP_S, 0.25)
        rate = done() / (time.monotonic() - began)
        run("nomad", "job", "stop", "-detach", job)
        return rate

    def kill(self, daemon: str) -> None:
        self.running[daemon].kill()
        self.running[daemon].wait()

    def restart(self, daemon: str) -> None:
        nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        self.running[daemon] = start(*nobody, "./nomad", "agent", f"-config={daemon}.json")
        if daemon == "server":
            wait_until(lambda: ask("status/leader"), 0.05)
