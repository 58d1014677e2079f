"""The Python client against real daemons."""

import os
import resource
import socket
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import berth
from berth import Resources, Settings
from harness import PATIENCE, SMALL, Gate, LossyProxy, OnCluster


class Jobs(OnCluster):
    def test_a_job_gets_its_devices_and_surroundings(self):
        script = 'echo "$BERTH_RESOURCES"; pwd; umask; echo "$MINE $INHERITED $0" >&2; exit 3'
        self.addCleanup(os.umask, os.umask(0o027))
        with mock.patch.dict(os.environ, INHERITED="too"):
            job = self.client.submit(
                ["sh", "-c", script, b"\xff"],
                Resources(gpu=0.29, memory="1.5G"),
                Settings(name="mine", env={"MINE": "set"}, working_dir=self.cluster.dir),
            )
        ended = self.client.wait(job)
        self.assertEqual((ended.state, ended.exit_code, ended.name), ("failed", 3, "mine"))
        out, err = self.client.logs(job)
        self.assertRegex(out.decode(), rf'"share":0\.29}}}}\n{self.cluster.dir}\n0027\n')
        self.assertEqual(err, b"set too \xff\n")
        self.assertEqual(self.cluster.json("show", job)["resources"]["memory_bytes"], 3 << 29)

    def test_a_job_inherits_any_name_but_nothing_of_a_task_that_submits_it(self):
        task = {"BERTH_JOB_ID": "9", "BERTH_ROLE": "worker", "RANK": "1", "WORLD_SIZE": "2"}
        with mock.patch.dict(os.environ, {**task, "a.b-c": "odd"}):
            job = self.client.submit(["env"], SMALL, Settings(env={"RANK": "3"}))
        lines = self.client.logs(job, follow=True).stdout.decode().splitlines()
        seen = {line for line in lines if line.split("=")[0] in {*task, "a.b-c"}}
        self.assertEqual(seen, {f"BERTH_JOB_ID={job}", "RANK=3", "a.b-c=odd"})

    def test_a_job_gets_the_soft_limits_also_without_the_environment(self):
        before = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, before)
        resource.setrlimit(resource.RLIMIT_NOFILE, (321, before[1]))
        job = self.client.submit(["sh", "-c", "ulimit -S -n"], SMALL, Settings(inherit_env=False))
        self.assertEqual(self.client.logs(job, follow=True).stdout, b"321\n")

    def test_output_of_several_pages_and_attempts_comes_in_order(self):
        command = ["sh", "-c", "echo $BERTH_ATTEMPT >&2; seq 300000; [ $BERTH_ATTEMPT = 2 ]"]
        job = self.client.submit(command, settings=Settings(retries=1))
        numbers = "".join(f"{n}\n" for n in range(1, 300001)).encode()
        self.assertTrue(self.client.logs(job, follow=True) == (2 * numbers, b"1\n2\n"))
        self.assertEqual(self.client.logs(job, attempt=2).stderr, b"2\n")
        kinds = [event.kind for event in self.client.events(job)]
        attempt = ["task_assigned", "task_started"]
        self.assertEqual(
            kinds, ["submitted", *attempt, "task_retrying", *attempt, "task_ended", "ended"]
        )

    def test_a_timeout_leaves_the_job_alone_and_cancel_ends_it(self):
        job = self.client.submit(Gate(self.cluster).command, Resources(gpu=1))
        self.await_event(job, "task_started")
        with self.assertRaises(TimeoutError):
            self.client.wait(job, 0)
        held = [device for device in self.client.devices() if device.owners]
        self.assertEqual([(d.free, d.owners[0].job) for d in held], [(0, job)])
        self.assertTrue(self.client.cancel(job).cancel_requested)
        self.assertEqual(self.client.wait(job).state, berth.State.CANCELLED)
        self.assertEqual(self.free_gpus(), 2)

    def test_devices_are_as_free_as_the_cli_says(self):
        def compare(expected):
            free = {device.id: device.free for device in self.client.devices()}
            self.assertEqual(free, {d["id"]: d["free"] for d in self.cluster.json("devices")})
            self.assertEqual(sorted(free.values()), expected)

        half = Resources(gpu=0.5)
        pool = self.client.open_pool(half, executor_resources=Resources(gpu=1))
        pool.feed(Gate(self.cluster).command)
        self.await_event(pool.id, "task_started")
        self.await_event(self.client.submit(Gate(self.cluster).command, half), "task_started")
        compare([0, 0.5])
        shared = next(device.id for device in self.client.devices() if device.free)
        for target in (["node-1", "--device", shared], ["node-1"]):
            self.cluster.berth("drain", *target)
            compare([0, 0])
            self.cluster.berth("resume", *target)

    def test_show_reads_all_pages_of_tasks(self):
        job = self.client.submit(
            ["true"], Resources(gpu=9), Settings(queue_anyway=True), tasks=2500
        )
        tasks = self.client.show(job, max_tasks=9999).tasks
        self.assertEqual([task.index for task in tasks], list(range(2500)))

    def test_events_and_output_go_on_across_kills_of_the_scheduler(self):
        job = self.client.submit(["printenv", "BERTH_TASK_INDEX"], SMALL, tasks=60)
        seen = []
        for event in self.client.events(job, timeout=PATIENCE):
            seen.append(event)
            if event.sequence in (1, 70, 140):
                self.cluster.restart()
        self.assertEqual([event.sequence for event in seen], list(range(1, len(seen) + 1)))
        ends = sorted(event.index for event in seen if event.kind == "task_ended")
        self.assertEqual(ends, list(range(60)))
        self.assertEqual(list(self.client.events(job, after=50)), seen[50:])
        self.assertEqual(self.client.logs(job, 59).stdout, b"59\n")

    def test_waits_outlast_a_scheduler_that_is_away_but_keep_their_timeout(self):
        gate = Gate(self.cluster)
        job = self.client.submit(gate.command)
        with ThreadPoolExecutor() as threads:
            waits = [threads.submit(self.client.wait, job, PATIENCE) for _ in range(3)]
            self.cluster.kill()
            with self.assertRaises(berth.TimedOut):
                self.client.wait(job, 0.1)
            with self.assertRaisesRegex(berth.Unavailable, "berth up"):
                berth.Client(self.cluster.address)
            gate.open()
            self.cluster.up()
        self.assertEqual([wait.result().exit_code for wait in waits], [0, 0, 0])

    def test_a_lost_answer_makes_one_job_and_one_task(self):
        proxy = LossyProxy(self.cluster)
        self.addCleanup(proxy.close)
        client = berth.Client(proxy.address)
        job = client.submit(["true"])
        with client.open_pool() as pool:
            self.assertEqual([pool.feed(["true"]), pool.feed(["true"])], [0, 1])
        self.assertEqual(proxy.cuts, 5)
        self.assertEqual((pool.id, client.wait(pool.id).task_count), (job + 1, 2))
        self.assertEqual(self.client.submit(["true"]), job + 2)

    def test_a_job_and_its_end_take_one_request_each_and_nothing_sleeps(self):
        sent = mock.Mock(wraps=socket.socket.sendall)
        counted = mock.patch.object(socket.socket, "sendall", lambda *given: sent(*given))
        with counted, mock.patch("time.sleep") as slept:
            ended = self.client.wait(self.client.submit(["sleep", "0.2"]))
            self.assertEqual((ended.state, sent.call_count), ("succeeded", 2))
            with berth.Executor(SMALL, client=self.client) as executor:
                self.assertEqual(len(list(executor.map(["echo"], range(5)))), 5)
        slept.assert_not_called()

    def test_a_key_outlasts_the_client_and_the_scheduler(self):
        job = self.client.submit(["true"], key="once")
        self.cluster.restart()
        self.assertEqual(berth.Client(self.cluster.address).submit(["true"], key="once"), job)

    def test_a_forked_child_has_connections_of_its_own(self):
        job = self.client.submit(["true"])
        child = os.fork()
        same = False
        try:
            same = all(self.client.show(job).id == job for _ in range(200))
        finally:
            if child == 0:
                os._exit(0 if same else 1)
        self.assertEqual((same, os.waitpid(child, 0)[1]), (True, 0))

    def test_bad_input_names_its_cause(self):
        def submit(resources=None, **settings):
            self.client.submit(["true"], resources, Settings(**settings))

        job = self.client.submit(["true"])
        for error, cause, request in [
            (berth.Invalid, "list of words", lambda: self.client.submit("echo hi")),
            (berth.Invalid, "no command", lambda: self.client.submit([])),
            (berth.Invalid, "NUL", lambda: self.client.submit(["a\0b"])),
            (berth.Invalid, "one task", lambda: self.client.submit(["true"], tasks=0)),
            (berth.Invalid, "128 bytes", lambda: self.client.submit(["true"], key="k" * 129)),
            (berth.NeverFits, "U250", lambda: submit(Resources(fpga=1, fpga_model="U250"))),
            (berth.Invalid, "whole number", lambda: submit(Resources(gpu=1.5))),
            (berth.Invalid, "gpu must", lambda: submit(Resources(gpu=1e-5))),
            (berth.Invalid, "gpu must", lambda: submit(Resources(gpu=float("nan")))),
            (berth.Invalid, "cpu must", lambda: submit(Resources(cpu=0))),
            (berth.Invalid, "'4'", lambda: submit(Resources(memory="4"))),
            (berth.Invalid, "variable", lambda: submit(env={"A=B": "c"})),
            (berth.Invalid, "variable SEED", lambda: submit(env={"SEED": 1})),
            (berth.Invalid, "not None", lambda: self.client.submit(["echo", None])),
            (berth.Invalid, "the job", lambda: submit(retries="2")),
            (berth.Invalid, "range", lambda: submit(retries=-1)),
            (berth.Invalid, "job's id", lambda: self.client.wait(-1)),
            (berth.Invalid, "no pool", lambda: self.client.attach_pool(job)),
            (berth.Limit, "16M", lambda: submit(env={"A": "x" * (17 << 20)})),
            (berth.NeverFits, "gpu", lambda: submit(Resources(gpu=3))),
            (berth.NotFound, "no job 9999", lambda: self.client.events(9999)),
            (berth.NotFound, "no task 1", lambda: self.client.logs(job, 1)),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(error, cause):
                request()

    def test_another_kind_of_server_is_named_as_such(self):
        path = str(self.cluster.dir / "web.sock")
        with socket.create_server(path, family=socket.AF_UNIX) as server:

            def answer():
                with server.accept()[0] as peer:
                    peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

            threading.Thread(target=answer).start()
            with self.assertRaisesRegex(berth.Error, "not Berth's scheduler"):
                berth.Client(path)


class OverTls(OnCluster):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.address = cls.cluster.listen()

    def client_of(self, holder):
        return berth.Client(self.address, certificate=self.cluster.dir / f"{holder}.pem")

    def test_the_environment_selects_it_and_events_go_on_across_a_kill(self):
        certificate = str(self.cluster.dir / "me.pem")
        with mock.patch.dict(os.environ, BERTH_ADDRESS=self.address, BERTH_CERTIFICATE=certificate):
            client = berth.Client()
        gate = Gate(self.cluster)
        job = client.submit(gate.command)
        sequences = []
        for event in client.events(job, timeout=PATIENCE):
            sequences.append(event.sequence)
            if event.kind == "task_started":
                self.cluster.restart()
                gate.open()
        self.assertEqual(sequences, [1, 2, 3, 4, 5])
        with self.assertRaises(berth.TimedOut):
            client.wait(client.submit(Gate(self.cluster).command), 0)

    def test_only_the_owner_feeds_cancels_and_reads(self):
        self.cluster.berth("cert", "user", "guest", "--dir", "ca")
        guest = self.client_of("guest")
        with self.client_of("me").open_pool() as pool:
            task = pool.wait(pool.feed(["echo", "secret"]))
            self.assertEqual(pool.logs(task).stdout, b"secret\n")
            for request in [
                lambda: guest.attach_pool(pool.id).feed(["true"]),
                lambda: guest.attach_pool(pool.id).close(),
                lambda: guest.cancel(pool.id),
                lambda: guest.logs(pool.id),
            ]:
                self.assertRaisesRegex(berth.Denied, "another user", request)

    def test_a_certificate_that_does_not_count_is_refused_at_once(self):
        self.cluster.berth("cert", "init", "--dir", "other")
        self.cluster.berth("cert", "user", "stranger", "--dir", "other")
        self.cluster.berth("cert", "user", "gone", "--dir", "ca")
        self.cluster.berth("cert", "revoke", "user", "gone", "--dir", "ca")
        self.cluster.berth("cert", "node", "host", "--dir", "ca")
        self.cluster.restart()
        (self.cluster.dir / "empty.pem").touch()
        for holder, cause in [
            ("stranger", "another cluster's authority"),
            ("gone", "revoked"),
            ("host", "a node's certificate"),
            ("ca/scheduler", "broke off"),
            ("empty", "not a whole file"),
            ("missing", "No such file"),
        ]:
            with self.subTest(holder), self.assertRaisesRegex(berth.Denied, cause):
                self.client_of(holder)
        self.assertRaisesRegex(berth.Invalid, "HOST:PORT", berth.Client, "127.0.0.1:70000")


if __name__ == "__main__":
    unittest.main()
