"""What a program that stays in touch with its job can do: files, input, sessions and pools."""

import base64
import hashlib
import json
import random
import socket
import unittest

from served import API, FOREVER, Served, answer_on

from harness import eventually

MIB = 1 << 20


def encoded(data):
    return base64.b64encode(data).decode()


class Live(Served):
    def running(self, **keys):
        job = self.admin.submit(**keys)
        self.admin.await_event(job, "task_started")
        return job

    def exec(self, job, command, query=(), **keys):
        made = self.admin.post(f"/jobs/{job}/exec", {"command": command, **keys}, **dict(query))
        return f"/sessions/{made['id']}"

    def finish(self, path, **query):
        """All that `path` has to tell on standard output, and its last answer."""
        pieces, offsets = [], {}
        while True:
            part = self.admin.get(path, follow=True, base64=True, **offsets, **query)
            pieces.append(base64.b64decode(part["stdout"]))
            offsets = {name: part[name] for name in ("stdout_offset", "stderr_offset")}
            if part["ended"]:
                return b"".join(pieces), part

    def test_files_arrive_whole_up_to_the_limit_and_again_in_a_rerun(self):
        data = random.Random(1).randbytes(8 * MIB - 100)
        files = [
            {"name": "run.sh", "text": "#!/bin/sh\nsha256sum <in/é.bin\n", "executable": True},
            {"name": "in/é.bin", "base64": encoded(data)},
        ]
        job = self.admin.submit(["./run.sh"], files=files)
        for one in job, self.admin.post(f"/jobs/{job}/rerun")["id"]:
            self.assertEqual(self.admin.output(one)[0].split()[0], hashlib.sha256(data).hexdigest())
        files.append({"name": "more", "text": "x" * 101})
        answer = self.admin.ask("POST", f"{API}/jobs", {"command": "true", "files": files})
        self.assert_refused(answer, 400, "at most 8M")

    def test_a_stage_gets_the_files_of_the_job_and_its_own(self):
        stages = [
            {"name": name, "cpu": 0.25, "files": [{"name": "own", "text": name}]} for name in "ab"
        ]
        body = {"command": "cat all own", "files": [{"name": "all", "text": "+"}], "stages": stages}
        job = self.admin.post("/jobs", body)["id"]
        self.assertEqual([self.admin.output(job, group=name)[0] for name in "ab"], ["+a", "+b"])

    def test_only_a_few_large_jobs_are_read_at_once(self):
        head = self.admin.head("POST", f"{API}/jobs?dry_run=true", f"Content-Length: {2 * MIB}")
        body = b'{"command": "true"}'.ljust(2 * MIB)
        with self.admin.connect() as first, self.admin.connect() as second:
            # More than the kernel buffers for nobody, so the server has begun to read each.
            for peer in first, second:
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
                peer.sendall(head + body[:-1])
            refused = self.admin.ask("POST", f"{API}/jobs", body, dry_run=True)
            self.assert_refused(refused, 429, "large")
            self.admin.post("/jobs", {"command": "true"}, dry_run=True)
            for peer in first, second:
                peer.sendall(b" ")
                self.assertEqual(answer_on(peer).status, 200)
        self.admin.post("/jobs", body, dry_run=True)

    def test_input_arrives_once_through_repeats_and_restarts(self):
        data = random.Random(2).randbytes(600_000)
        job = self.admin.submit(["cat"], input=True)
        first = {"offset": 0, "base64": encoded(data[:200_000])}
        for _ in range(2):
            answer = self.admin.post(f"/jobs/{job}/input", first)
            self.assertEqual((answer["taken"], answer["offset"]), (True, 200_000))
        self.cluster.restart("scheduler")
        self.cluster.restart("node-1")
        gap = self.admin.ask("POST", f"{API}/jobs/{job}/input", {"offset": 200_001, "text": "x"})
        self.assert_refused(gap, 400, "missing")
        rest = {"offset": 150_000, "base64": encoded(data[150_000:]), "close": True}
        self.assertEqual(self.admin.post(f"/jobs/{job}/input", rest)["offset"], len(data))
        self.assertEqual(self.finish(f"/jobs/{job}/logs")[0], data)
        self.admin.await_event(job, "ended")
        late = self.admin.post(f"/jobs/{job}/input", {"offset": 0, "text": "x"}, attempt=2)
        self.assertEqual(
            late, {"taken": False, "offset": 0, "ended": True, "no_such_attempt": True}
        )

    def test_a_terminal_has_its_size_and_follows_a_change(self):
        script = "stty size; read line; stty size"
        job = self.admin.submit(script, terminal={"rows": 30, "columns": 100})
        host = self.running()
        session = self.exec(host, script, terminal={"rows": 30, "columns": 100})
        for output, keys in (f"/jobs/{job}/logs", f"/jobs/{job}"), (f"{session}/output", session):
            eventually("it tells", lambda o=output: "30 100" in self.admin.get(o)["stdout"])
            self.admin.post(f"{keys}/input", {"terminal": {"rows": 50, "columns": 132}})
            self.admin.post(f"{keys}/input", {"text": "\r"})
            self.assertEqual(self.finish(output)[0], b"30 100\r\n\r\n50 132\r\n")

    def test_a_session_has_the_devices_of_its_task_and_an_exit_code(self):
        job = self.running(gpu=1, env={"A": "task", "B": "task"})
        paths = self.admin.get(f"/jobs/{job}")["tasks"][0]["devices"][0]["id"]
        script = "echo $A $B; echo $BERTH_RESOURCES; tr a-z A-Z; exit 7"
        session = self.exec(job, script, env={"B": "own"}, input=True)
        self.assertIsNone(self.admin.get(f"{session}/output")["exit_code"])
        self.cluster.restart("scheduler")
        eventually("the node is back", lambda: self.admin.get("/status")["nodes_online"] == 1)
        self.admin.post(f"{session}/input", {"text": "shout", "close": True})
        output, last = self.finish(f"{session}/output")
        variables, resources, rest = output.decode().split("\n")
        self.assertEqual((variables, rest, last["exit_code"]), ("task own", "SHOUT", 7))
        self.assertEqual(json.loads(resources)["gpu"]["addresses"], [paths])
        self.admin.call("DELETE", session)
        for gone in session, f"/sessions/{job}-0-0-1-77":
            answer = self.admin.ask("GET", f"{API}{gone}/output", follow=True)
            self.assert_refused(answer, 410, "no such session")

    def test_input_without_an_offset_goes_at_the_end(self):
        job = self.admin.submit(["cat"], input=True)
        bodies = {"text": "hello"}, {"text": "abc"}, {}, {"text": "!", "close": True}
        offsets = [self.admin.post(f"/jobs/{job}/input", body)["offset"] for body in bodies]
        self.assertEqual((offsets, self.admin.output(job)[0]), ([5, 8, 8, 9], "helloabc!"))

    def test_a_session_takes_signals_and_ends_with_its_task(self):
        job = self.running()
        signalled, outlived = self.exec(job, FOREVER), self.exec(job, FOREVER)
        self.assertFalse(self.admin.post(f"{signalled}/signal", {"signal": 15})["ended"])
        self.assertEqual(self.finish(f"{signalled}/output")[1]["exit_code"], 128 + 15)
        self.admin.post(f"/jobs/{job}/cancel", {"interrupt": True})
        self.assertEqual(self.admin.await_event(job, "ended")["exit_code"], 128 + 2)
        self.assertIsNone(self.finish(f"{outlived}/output")[1]["exit_code"])

    def test_a_repeated_exec_starts_one_process_in_the_chosen_task(self):
        job = self.admin.submit(array="3-4")
        eventually(
            "both run", lambda: all(t["pid"] for t in self.admin.get(f"/jobs/{job}")["tasks"])
        )
        marks = self.cluster.dir / "marks"
        body, key = {"command": f"echo $BERTH_TASK_INDEX >>{marks}"}, {"Idempotency-Key": "once"}
        self.assert_refused(self.admin.ask("POST", f"{API}/jobs/{job}/exec", body), 400, "several")
        for _ in range(2):
            made = self.admin.ask("POST", f"{API}/jobs/{job}/exec", body, key, index=4).json
            self.finish(f"/sessions/{made['id']}/output")
        other = self.admin.ask("POST", f"{API}/jobs/{job}/exec", {"command": "true"}, key, index=4)
        self.assert_refused(other, 400, "another command")
        for _ in range(16):
            self.finish(self.exec(job, ["true"], {"index": 4}) + "/output")
        again = self.admin.ask("POST", f"{API}/jobs/{job}/exec", body, key, index=4).json
        self.assert_refused(self.admin.ask("GET", f"{API}/sessions/{again['id']}/output"), 410)
        self.assertEqual(marks.read_text(), "4\n")

    def test_a_pool_holds_its_executors_and_takes_each_feed_once(self):
        body = {"pool": {"idle_limit": "1h"}, "gpu": 0.5, "executors": {"count": 2, "gpu": 1}}
        understood = self.admin.post("/jobs", body, dry_run=True)["spec"]
        self.assertEqual(understood["pool"], {"idle_limit": "1h"})
        job = self.admin.post("/jobs", body)["id"]
        tasks = [{"command": "echo $N", "env": {"N": n}} for n in range(3)]
        for _ in range(2):
            path, key = f"{API}/jobs/{job}/tasks", {"Idempotency-Key": "first"}
            self.assertEqual(
                self.admin.ask("POST", path, {"tasks": tasks}, key).json["first_index"], 0
            )
        self.assertEqual(
            [self.admin.output(job, index=n)[0] for n in range(3)], ["0\n", "1\n", "2\n"]
        )
        self.assertEqual([device["free"] for device in self.admin.get("/devices")], [0, 0])
        last = {"tasks": [{"command": ["false"]}], "close": True}
        self.assertEqual(self.admin.post(f"/jobs/{job}/tasks", last)["first_index"], 3)
        self.assertEqual(self.admin.await_event(job, "ended")["exit_code"], 1)
        self.assert_refused(self.admin.ask("POST", path, last), 400, "closed")

    def test_bad_input_is_refused_with_the_cause(self):
        job, waiting = self.running(), self.admin.submit(hold=True)
        session, run = self.exec(job, FOREVER), {"command": "true"}
        for path, body, words in [
            ("/jobs", {**run, "files": [{"text": ""}]}, "needs a name"),
            ("/jobs", {**run, "files": [{"name": "../x", "text": ""}]}, "inside the working"),
            ("/jobs", {**run, "files": [{"name": "/x", "text": ""}]}, "inside the working"),
            ("/jobs", {**run, "files": [{"name": "x"}, {"name": "x"}]}, "two files"),
            ("/jobs", {**run, "files": [{"name": "x", "base64": "a*=="}]}, "Base64"),
            ("/jobs", {**run, "files": [{"name": "x", "text": "", "base64": ""}]}, "either"),
            ("/jobs", {**run, "input": True, "array": "0-1"}, "one task"),
            ("/jobs", {**run, "terminal": {"rows": 0}}, "rows"),
            ("/jobs", {**run, "pool": {}}, "gets its tasks"),
            (f"/jobs/{job}/input", {"text": "x"}, "without input"),
            (f"/jobs/{job}/input", {"offset": -1}, "offset"),
            (f"/jobs/{job}/tasks", {"tasks": [run]}, "no pool"),
            (f"/jobs/{job}/tasks", {"tasks": [{}]}, "no command"),
            (f"/jobs/{job}/exec", {}, "no command"),
            (f"/jobs/{job}/exec", {**run, "env": {"A=B": "c"}}, "variable"),
            (f"/jobs/{job}/tasks", {"close": True}, "no pool"),
            (f"{session}/input", {"text": "x"}, "without input"),
            ("/jobs", {**run, "terminal": True}, "an object"),
            ("/jobs", {**run, "files": [{"name": n} for n in ("a", "a.b", "a/b")]}, "a folder"),
            (f"/jobs/{job}/cancel", {"kill": True, "interrupt": True}, "either"),
            (f"{session}/signal", {"signal": 65}, "signal"),
            (f"/sessions/{job}-0-0-1-0/signal", {}, "not a session"),
            (f"/sessions/{job}-0-0-1-4294967297/signal", {}, "not a session"),
            ("/sessions/x/input", {}, "not a session"),
        ]:
            with self.subTest(path=path, body=body):
                self.assert_refused(self.admin.ask("POST", API + path, body), 400, words)
        early = self.admin.ask("POST", f"{API}/jobs/{waiting}/exec", run)
        self.assert_refused(early, 503, "yet to start")


if __name__ == "__main__":
    unittest.main()
