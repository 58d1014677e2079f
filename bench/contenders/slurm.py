"""Slurm from Debian, set for throughput, with its devices constrained by cgroup v1."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.contenders import GPUS, TASKS, TIME_CAP_S, Contender
from bench.harness import other_processes, run, start, wait_until

STAND_IN_MAJOR = 120
PROGRAMS = {"controller": "slurmctld", "node": "slurmd"}
CONTROLLERS = ("devices", "freezer")


def own_cgroup(controller: str) -> Path | None:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, name, path = line.split(":", 2)
        if name == controller:
            return Path(f"/sys/fs/cgroup/{controller}{path}")
    return None


def write_settings(file: str, settings: dict[str, object]) -> None:
    Path(file).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))


def remove_when_empty(cgroup: Path) -> None:
    wait_until(lambda: (cgroup / "tasks").read_text() == "")
    cgroup.rmdir()


def has_listener(port: int) -> bool:
    return run("ss", "-Hltn", f"sport = {port}") != ""


class Slurm(Contender):
    daemons = tuple(PROGRAMS)

    def __init__(self) -> None:
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.cgroups: list[Path] = []

    @staticmethod
    def is_installed() -> bool:
        programs = map(shutil.which, ("slurmctld", "slurmd", "munged"))
        return all(programs) and all(map(own_cgroup, CONTROLLERS))

    def configure(self) -> None:
        here = Path.cwd()
        for folder in ("state", "spool", "munge", "cgroups"):
            Path(folder).mkdir()
        for minor in range(GPUS):
            os.mknod(f"gpu{minor}", stat.S_IFCHR | 0o666, os.makedev(STAND_IN_MAJOR, minor))
        # It takes these for the roots, and so stays beneath our own.
        for controller in CONTROLLERS:
            cgroup = Path(str(own_cgroup(controller))) / here.name
            cgroup.mkdir()
            self.cgroups.append(cgroup)
            Path("cgroups", controller).symlink_to(cgroup)
        write_settings(
            "cgroup.conf",
            {
                "CgroupPlugin": "cgroup/v1",
                "CgroupMountpoint": here / "cgroups",
                "ConstrainDevices": "yes",
            },
        )
        write_settings("gres.conf", {"Name": f"gpu File={here}/gpu[0-{GPUS - 1}]"})
        write_settings(
            "slurm.conf",
            {
                "ClusterName": "bench",
                "SlurmctldHost": "localhost(127.0.0.1)",
                "SlurmctldPort": "6820-6823",
                "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
                "AuthInfo": f"socket={here}/munge/socket",
                "StateSaveLocation": here / "state",
                "SlurmdSpoolDir": here / "spool",
                "MailProg": "/bin/true",
                "SlurmctldDebug": "error",
                "SlurmdDebug": "error",
                "ProctrackType": "proctrack/cgroup",
                "TaskPlugin": "task/cgroup",
                "SelectType": "select/cons_tres",
                "SelectTypeParameters": "CR_CPU",
                "SchedulerType": "sched/builtin",
                "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=1",
                "PriorityType": "priority/basic",
                "JobAcctGatherType": "jobacct_gather/none",
                "SlurmdParameters": "config_overrides",
                "ReturnToService": 2,
                "GresTypes": "gpu",
                "NodeName": f"localhost NodeAddr=127.0.0.1 CPUs={GPUS} Gres=gpu:{GPUS}",
                "PartitionName": "all Nodes=ALL Default=YES",
            },
        )
        Path("munge/key").touch(0o600)
        Path("munge/key").write_bytes(os.urandom(1024))
        os.environ["SLURM_CONF"] = str(here / "slurm.conf")
        # Its resolver finds nothing while 127.0.0.1 is the only address.
        run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")

    def start(self) -> None:
        munge = Path("munge").absolute()
        files = [f"--{name}-file={munge}/{name}" for name in ("key", "pid", "seed")]
        start(
            "munged",
            "-F",
            "--num-threads=10",
            "--origin=127.0.0.1",
            f"--socket={munge}/socket",
            *files,
        )
        wait_until((munge / "socket").exists)
        for daemon in self.daemons:
            self.restart(daemon)

    def run(self, command: list[str | Path]) -> None:
        run("srun", "--gres=gpu:1", *command)

    def is_idle(self) -> bool:
        return run("squeue", "--noheader") == ""

    def tasks_per_second(self) -> float:
        """Steps in one allocation, which are several times quicker than an array."""
        began = time.monotonic()
        granted = subprocess.run(
            ["salloc", "--no-shell", f"--ntasks={GPUS}", f"--gres=gpu:{GPUS}"],
            capture_output=True,
            text=True,
            check=True,
        )
        job = granted.stderr.split("Granted job allocation")[1].split()[0]

        def step(_: int) -> bool:
            if time.monotonic() - began > TIME_CAP_S:
                return False
            run("srun", f"--jobid={job}", "--exact", "--ntasks=1", "--gres=gpu:1", "/bin/true")
            return True

        with ThreadPoolExecutor(GPUS) as threads:
            rate = sum(threads.map(step, range(TASKS))) / (time.monotonic() - began)
        run("scancel", job)
        return rate

    def kill(self, daemon: str) -> None:
        # It saves its state every five seconds, and would else wait for a job that it saw end.
        time.sleep(6)
        self.running[daemon].kill()
        self.running[daemon].wait()

    def restart(self, daemon: str) -> None:
        self.running[daemon] = start(PROGRAMS[daemon], "-D")
        if daemon == "controller":
            wait_until(lambda: has_listener(6820))

    def stop(self) -> None:
        for pid in other_processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for cgroup in self.cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                remove_when_empty(Path(folder))
