"""A real cluster on stand-in devices, driven through its programs as a user would."""

import json
import os
import pwd
import select
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
import unittest
from contextlib import suppress
from pathlib import Path

import berth
from berth._pb.wire_pb2 import Envelope

CHECKOUT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("BERTH_BIN", CHECKOUT / "build/bin"))
PATIENCE = 60
SMALL = berth.Resources(cpu=0.25)


def eventually(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain until {what}")
        time.sleep(0.01)
    return result


def must(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE, **options)
    assert ran.returncode == 0, f"{command} exited with {ran.returncode}: {ran.stdout}{ran.stderr}"
    return ran.stdout


class Cluster:
    def __init__(self, *shape):
        # Not /tmp, which is often mounted nodev.
        self.dir = Path(tempfile.mkdtemp(prefix="berth-test-", dir="/var/tmp"))
        self.dir.chmod(0o755)
        self.address = str(self.dir / "berth.sock")
        self.env = {**os.environ, "BERTH_ADDRESS": self.address}
        try:
            self.up(*shape)
        except BaseException:
            self.down()
            raise

    def run(self, *words):
        return subprocess.run(
            [BIN / "berth", *map(str, words)],
            **{"env": self.env, "cwd": self.dir, "stdin": subprocess.DEVNULL, "timeout": PATIENCE},
            capture_output=True,
            text=True,
        )

    def berth(self, *words):
        ran = self.run(*words)
        assert ran.returncode == 0, f"berth {words} exited with {ran.returncode}: {ran.stderr}"
        return ran.stdout

    def json(self, *words):
        return json.loads(self.berth(*words, "--json"))

    def up(self, *shape):
        self.berth("up", "--dir", self.dir, *shape)

    def down(self):
        try:
            self.berth("down", "--dir", self.dir)
        finally:
            shutil.rmtree(self.dir)

    def pid_of(self, daemon):
        return int((self.dir / f"{daemon}.pid").read_text())

    def kill(self, daemon="scheduler"):
        process = os.pidfd_open(self.pid_of(daemon))
        signal.pidfd_send_signal(process, signal.SIGKILL)
        assert select.select([process], [], [], PATIENCE)[0]
        os.close(process)

    def restart(self, daemon="scheduler"):
        self.kill(daemon)
        self.up()

    def listen(self):
        """Opens the scheduler to TLS on loopback, and issues me.pem. Returns the address."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.berth("cert", "init", "--dir", "ca")
        me = pwd.getpwuid(os.geteuid()).pw_name
        self.berth("cert", "user", me, "--out", "me.pem", "--dir", "ca")
        with open(self.dir / "scheduler.yaml", "a") as configuration:
            configuration.write(f"listen: {address}\ncertificate: ca/scheduler.pem\n")
        self.restart()
        return address


class Gate:
    """A command that runs until the test opens its gate."""

    def __init__(self, cluster):
        self._file = Path(tempfile.mkdtemp(dir=cluster.dir)) / "open"
        self.command = ["sh", "-c", f"until [ -e {self._file} ]; do sleep 0.02; done"]

    def open(self):
        self._file.touch()


class LossyProxy:
    """Hands on every request, but hangs up in place of the first answer to each that writes."""

    def __init__(self, cluster):
        self.address = str(cluster.dir / "lossy.sock")
        self.cuts = 0
        self._scheduler = cluster.address
        self._seen = set()
        self._listener = socket.create_server(self.address, family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        os.unlink(self.address)

    def _accept(self):
        with suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[peer], daemon=True).start()

    def _serve(self, peer):
        def frame_from(source):
            head = source.recv(4, socket.MSG_WAITALL)
            return head + source.recv(struct.unpack(">I", head)[0], socket.MSG_WAITALL)

        with peer, socket.socket(socket.AF_UNIX) as scheduler, suppress(OSError, struct.error):
            scheduler.connect(self._scheduler)
            while True:
                request = frame_from(peer)
                scheduler.sendall(request)
                answer = frame_from(scheduler)
                kind = Envelope.FromString(request[4:]).WhichOneof("body")
                if kind in ("submit", "feed") and request not in self._seen:
                    self._seen.add(request)
                    self.cuts += 1
                    return
                peer.sendall(answer)


class OnCluster(unittest.TestCase):
    """The tests of a class share one cluster, and each leaves it empty."""

    shape = ("--demo-gpus", "2", "--cpus", "4")

    @classmethod
    def setUpClass(cls):
        cls.cluster = Cluster(*cls.shape)
        cls.addClassCleanup(cls.cluster.down)

    def setUp(self):
        self.client = berth.Client(self.cluster.address, patience=PATIENCE)
        self.addCleanup(self._end_all_jobs)

    def _end_all_jobs(self):
        self.cluster.up()
        for job in self.client.jobs():
            self.client.cancel(job.id, kill=True)
            self.client.wait(job.id, PATIENCE)

    def free_gpus(self):
        return sum(device.free for device in self.client.devices())

    def await_event(self, job, kind):
        return next(e for e in self.client.events(job, timeout=PATIENCE) if e.kind == kind)
