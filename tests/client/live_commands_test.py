"""`berth events` and `berth top`, the latter in a real terminal."""

import json
import os
import signal
import subprocess
import unittest
from pathlib import Path

from berth import Resources, Settings
from harness import BIN, PATIENCE, Gate, OnCluster, eventually, must


class Events(OnCluster):
    def test_it_follows_across_a_kill_and_resumes_after_a_number(self):
        gate = Gate(self.cluster)
        job = self.client.submit(gate.command)
        command = [BIN / "berth", "events", "-f", "--json", str(job)]
        with subprocess.Popen(command, env=self.cluster.env, stdout=subprocess.PIPE) as follower:
            lines = [follower.stdout.readline() for _ in range(3)]
            self.assertEqual(len(self.cluster.berth("events", job).splitlines()), 3)
            self.cluster.restart()
            gate.open()
            lines += follower.communicate(timeout=PATIENCE)[0].splitlines()
        events = [json.loads(line) for line in lines]
        self.assertEqual(
            ([e["sequence"] for e in events], follower.returncode), ([1, 2, 3, 4, 5], 0)
        )
        expected = {"kind": "task_ended", "group": "main", "index": 0, "attempt": 1, "exit_code": 0}
        self.assertEqual(events[3], events[3] | expected)
        self.assertRegex(
            self.cluster.berth("events", "--after", 3, job),
            r"^4 .* task_ended +task 0 on node-1: succeeded\n5 .* ended +succeeded\n$",
        )

    def test_bad_input_and_text_from_users(self):
        for words, code, cause in [(["99"], 1, "no job 99"), (["--after", "x", "1"], 2, "--after")]:
            ran = self.cluster.run("events", *words)
            self.assertEqual((ran.returncode, ran.stdout), (code, ""))
            self.assertIn(cause, ran.stderr)
        output = self.cluster.berth("events", "-f", self.client.submit(["/no/\033[2Jsuch"]))
        self.assertIn(r"/no/\x1b[2Jsuch", output)
        self.assertNotIn("\033", output)


class Top(OnCluster):
    shape = ("--nodes", "4", "--demo-gpus", "2", "--cpus", "4")

    def tmux(self, *words):
        socket = self.cluster.dir / f"{self._testMethodName[:20]}.tmux"
        return must(
            "tmux", "-u", "-f", os.devnull, "-S", socket, *map(str, words), env=self.cluster.env
        )

    def start(self, rows=30):
        """The shell tells how it ended, and whether it left the terminal as it was."""
        script = (
            f"trap : INT; before=$(stty -g); sh -c 'echo $$ >top.pid; exec {BIN}/berth top'; "
            'echo "exit $? $([ "$before" = "$(stty -g)" ] && echo restored)"; sleep 600'
        )
        self.tmux(
            "new-session", "-d", "-x", 100, "-y", rows, "-c", self.cluster.dir, "sh", "-c", script
        )
        self.addCleanup(self.tmux, "kill-server")
        self.await_screen("4 of 4 nodes online")

    def await_screen(self, *parts):
        def shown():
            screen = self.tmux("capture-pane", "-p")
            return all(part in screen for part in parts) and screen

        return eventually(f"the screen shows {parts}", shown)

    def await_exit(self, code):
        self.await_screen(f"exit {code} restored")
        modes = self.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}")
        self.assertEqual(modes, "0 1 1\n")

    def test_without_a_terminal_it_prints_one_frame(self):
        hostile = Settings(name="\033]0;x\a\nforged")
        job = self.client.submit(Gate(self.cluster).command, Resources(gpu=0.5), hostile)
        self.await_event(job, "task_started")
        frame = self.cluster.berth("top")
        self.assertRegex(frame, rf"gpu \(stand-in\) +####\.\.\.\. +{job} \(")
        self.assertRegex(frame, rf"\n{job} +\\x1b\]0;x\\x07\S* .* running +0.5 gpu")
        self.assertNotIn("\033", frame)

    def test_it_follows_the_cluster_the_window_and_the_keys(self):
        self.start()
        self.await_screen("HELD", "No job")
        for _ in range(12):
            self.client.submit(Gate(self.cluster).command, Resources(gpu=1))
        self.await_screen("8 jobs running, 4 pending", "########")
        self.assertRegex(self.tmux("capture-pane", "-p", "-e"), r"\033\[33m\S+ .* pending ")

        self.tmux("resize-window", "-x", 60, "-y", 12)
        screen = self.await_screen("DEVICES", "node-2", "more nodes follow", "(and 10 older)")
        self.assertIn("4 of 4 nodes online", screen.splitlines()[0])
        self.tmux("send-keys", "n")
        self.assertNotIn("node-1", self.await_screen("node-4"))
        self.tmux("send-keys", "p", "d")
        self.await_screen("node-1", "HELD")
        self.tmux("send-keys", "q")
        self.await_exit(0)

    def test_it_outlasts_the_scheduler_and_leaves_at_a_signal_while_that_hangs(self):
        self.start()
        self.cluster.kill()
        self.await_screen("Out of date", "node-1")
        self.cluster.up()
        self.await_screen("q quit")

        scheduler = self.cluster.pid_of("scheduler")
        os.kill(scheduler, signal.SIGSTOP)
        self.addCleanup(os.kill, scheduler, signal.SIGCONT)
        os.kill(int((self.cluster.dir / "top.pid").read_text()), signal.SIGTERM)
        self.await_exit(143)

    def test_it_hands_the_terminal_back_while_it_is_stopped(self):
        self.start()
        top = int((self.cluster.dir / "top.pid").read_text())
        os.kill(top, signal.SIGTSTP)
        eventually("it stops", lambda: ") T " in Path(f"/proc/{top}/stat").read_text())
        self.assertEqual(self.tmux("display", "-p", "#{alternate_on}"), "0\n")
        os.kill(top, signal.SIGCONT)
        self.await_screen("nodes online")
        self.tmux("send-keys", "C-c")
        self.await_exit(130)


class Figures(OnCluster):
    def test_top_and_the_library_show_what_a_device_reports(self):
        card = {"id": "card0", "model": "T4", "memory_mib": 16384, "memory_used_mib": 1536}
        report = {"kind": "gpu", "devices": [{**card, "utilization": 87}]}
        script = self.cluster.dir / "list-cards"
        script.write_text(f"#!/bin/sh\necho '{json.dumps(report)}'\n")
        script.chmod(0o755)
        with open(self.cluster.dir / "node-1.yaml", "a") as configuration:
            configuration.write("  script: {discover: list-cards}\nlock_dir: .\n")
        self.cluster.restart("node-1")

        (device,) = eventually(
            "it is found", lambda: [d for d in self.client.devices() if d.id == "card0"]
        )
        self.assertEqual(
            (device.memory_bytes, device.memory_used_bytes, device.utilization_percent),
            (16 << 30, 3 << 29, 87),
        )
        self.assertRegex(self.cluster.berth("top"), r"card0 +T4 +\.{8} +87% +1\.5/16G +-\n")


if __name__ == "__main__":
    unittest.main()
