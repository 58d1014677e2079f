"""What the routes do. Every answer on the way is held against the description."""

import copy
import os
import pwd
import re
import unittest

from served import API, FOREVER, Served, append

from harness import Gate, eventually


class Routes(Served):
    shape = ("--nodes", "2", "--demo-gpus", "2", "--cpus", "4")

    def test_the_server_and_the_description_have_the_same_routes_and_parameters(self):
        described = self.admin.description
        self.assertEqual(
            {(r["method"], r["path"]): set(r["parameters"]) for r in self.admin.get("")},
            {
                route: set(described.query_parameters(route))
                for route in described.operations
                if route[1].startswith(API)
            },
        )

    def test_every_described_operation_succeeds(self):
        job, pool = self.admin.submit(gpu=1, input=True), self.admin.submit([], pool={})
        node = self.admin.await_event(job, "task_started")["node"]
        session = self.admin.post(f"/jobs/{job}/exec", {"command": FOREVER, "input": True})["id"]
        token = self.cluster.json("token")["id"]
        names = {"node": node, "token": token, "session": session}
        ended = self.admin.submit("echo 1 > result", files=[{"name": "in", "text": ""}])
        self.admin.await_event(ended, "ended")
        jobs = {"feedPool": pool, "rerunJob": ended, "listFiles": ended, "readFile": ended}
        jobs["removeFiles"] = self.admin.submit(": > result", files=[{"name": "in", "text": ""}])
        self.admin.await_event(jobs["removeFiles"], "ended")
        queries = {"readFile": {"path": "result"}}
        bodies = {
            "submitJob": {"command": FOREVER},
            "startSession": {"command": FOREVER},
            "backUp": {"folder": str(self.cluster.dir / "backup")},
            "labelNode": {"remove": ["rack"]},
        }
        for (method, path), operation in self.admin.description.operations.items():
            name = operation["operationId"]
            if name == "removeNode":  # It has a test of its own.
                continue
            with self.subTest(name):
                visitor = self.stranger if operation.get("security") == [] else self.admin
                target = path.format(**names, job=jobs.get(name, job))
                answer = visitor.ask(method, target, bodies.get(name), **queries.get(name, {}))
                self.assertLess(answer.status, 300, answer.text)
        self.assertTrue((self.cluster.dir / "backup").is_dir())

    def test_the_files_that_a_task_has_left_are_listed_and_given_whole(self):
        script = "seq 900000 > 'a b'; : > empty; ln -s /etc/shadow link"
        job = self.admin.submit(script, files=[{"name": "in", "text": ""}])
        self.admin.await_event(job, "ended")
        self.assertTrue(self.admin.get(f"/jobs/{job}")["has_files"])
        listed = self.admin.get(f"/jobs/{job}/files")["files"]
        self.assertEqual(
            [(file["path"], file["size"], file["link"]) for file in listed],
            [("a b", 6188895, None), ("empty", 0, None), ("link", 0, "/etc/shadow")],
        )

        def read(path):
            return self.admin.ask("GET", f"{API}/jobs/{job}/file", path=path)

        self.assertTrue(read("a b").text == "".join(f"{n}\n" for n in range(1, 900001)))
        self.assertEqual(read("empty").text, "")
        self.assert_refused(read("link"), 400, "symbolic link")
        for path in ("in", "../spec", "/etc/passwd"):
            self.assert_refused(read(path), 404, "no such file")

        for _ in range(2):
            self.assertEqual(self.admin.call("DELETE", f"/jobs/{job}/files"), {"attempt": 1})
        self.assert_refused(read("empty"), 410, "have been removed")

    def test_a_file_whose_name_is_not_utf8_is_given_under_its_listed_name(self):
        script = r"echo one > $(printf 'a\377'); echo two > 'b\xff'"
        job = self.admin.submit(script, files=[{"name": "in", "text": ""}])
        self.admin.await_event(job, "ended")
        texts = {
            file["path"]: self.admin.ask("GET", f"{API}/jobs/{job}/file", path=file["path"]).text
            for file in self.admin.get(f"/jobs/{job}/files")["files"]
        }
        self.assertEqual(texts, {r"a\xff": "one\n", r"b\xff": "two\n"})

    def test_the_check_of_answers_notices_a_difference(self):
        right = self.admin.get("/nodes/node-1")
        schema = {"$ref": "#/components/schemas/NodeDetails"}
        for spoil in (
            lambda node: node.pop("cpu"),
            lambda node: node.update(more=1),
            lambda node: node.update(state="asleep"),
            lambda node: node["device_list"][0].update(healthy=1),
        ):
            wrong = copy.deepcopy(right)
            spoil(wrong)
            self.assertRaises(AssertionError, self.admin.description.check, schema, wrong, "")

    def test_parameters_are_checked_as_described(self):
        described = self.admin.description
        job = self.admin.submit()
        for method, path in described.operations:
            if not path.startswith(API):
                continue
            target = path.format(job=job, node="node-1", token="0", session="1-0-0-1-1")
            self.assert_refused(self.admin.ask(method, target, colour="red"), 400, "colour")
            for name, schema in described.query_parameters((method, path)).items():
                wrong = ["", "maybe"] if schema["type"] != "string" or "enum" in schema else []
                wrong += [schema["minimum"] - 1] if "minimum" in schema else []
                wrong += [schema["maximum"] + 1] if "maximum" in schema else []
                for value in wrong:
                    with self.subTest(path=path, name=name, value=value):
                        answer = self.admin.ask(method, target, **{name: value})
                        self.assert_refused(answer, 400, name)

    def test_the_answers_are_those_of_the_command_line(self):
        job = self.admin.submit(gpu=0.3, env={"A": "b"})
        self.admin.await_event(job, "task_started")
        for path, words in {
            "/nodes": ["nodes"],
            "/devices": ["devices"],
            "/queues": ["queues"],
            "/tokens": ["token", "list"],
            "/nodes/node-2/topology": ["topology", "node-2"],
            f"/jobs/{job}": ["show", job],
            f"/jobs/{job}/why": ["why", job],
        }.items():
            self.assertEqual(self.admin.get(path), self.cluster.json(*words))
        self.assertEqual(self.admin.get("/jobs")["jobs"], self.cluster.json("jobs")[-1:])

    def test_a_job_runs_with_its_own_settings_and_nothing_of_the_scheduler(self):
        script = (
            'pwd; echo "$WORD ${BERTH_ADDRESS-none} $BERTH_DEVICE_PATHS"; echo $HOME >&2; exit 3'
        )
        job = self.admin.submit(script, gpu=1, env={"WORD": "hello"})
        out, err = self.admin.output(job)
        self.assertRegex(out, r"\A/\nhello none /\S+gpu\d\n\Z")
        self.assertEqual(err.strip(), pwd.getpwuid(os.geteuid()).pw_dir)
        events = list(self.admin.events(job))
        self.assertEqual(
            [event["kind"] for event in events],
            ["submitted", "task_assigned", "task_started", "task_ended", "ended"],
        )
        self.assertEqual((events[-1]["state"], events[-1]["exit_code"]), ("failed", 3))

    def test_a_repeated_submission_makes_one_job(self):
        first, second, third = (
            self.admin.ask("POST", f"{API}/jobs", {"command": FOREVER}, {"Idempotency-Key": key})
            for key in "aab"
        )
        self.assertEqual(first.json["id"], second.json["id"])
        self.assertNotEqual(first.json["id"], third.json["id"])
        self.assertEqual(
            self.admin.ask("GET", first.headers["Location"]).json["id"], first.json["id"]
        )

    def test_a_dry_run_reads_back_as_itself_and_submits_nothing(self):
        job = {"command": ["true"], "gpu": 0.3, "memory": "4G", "array": "3-9", "env": {"A": "1"}}
        spec = self.admin.post("/jobs", job, dry_run=True)["spec"]
        self.assertEqual({key: spec[key] for key in job}, job)
        self.assertEqual(self.admin.post("/jobs", spec, dry_run=True)["spec"], spec)
        self.assertEqual(self.admin.get("/jobs")["jobs"], [])

    def test_a_bad_job_is_refused_with_the_cause(self):
        run = {"command": ["true"]}
        for body, status, words in [
            ({}, 400, "command"),
            ({**run, "gpus": 1}, 400, "gpu"),
            ({**run, "gpu": 1.5}, 400, "gpu"),
            ({**run, "gpu": 64}, 422, "gpu"),
            ({**run, "working_dir": "here"}, 400, "absolute"),
            ({**run, "image": "./x.tar"}, 400, "absolute"),
            ({**run, "image": "x", "mounts": ["data:/data"]}, 400, "absolute"),
            ({**run, "fpga_model": ["U250"]}, 400, "add --fpga 1"),
            ({**run, "fpga": 1, "bitstream": "a/b.aocx"}, 400, "absolute"),
            ({**run, "files": [str(self.cluster.dir / "scheduler.yaml")]}, 400, "staged"),
            ("command: true", 400, "not valid JSON"),
            ('{"command": "a", "command": "b"}', 400, "command"),
            ("[]", 400, "object"),
            ("[" * 100_000, 400, "nested"),
            (b'{"command": "\xff"}', 400, "not valid JSON"),
        ]:
            with self.subTest(str(body)[:60]):
                self.assert_refused(self.admin.ask("POST", f"{API}/jobs", body), status, words)
        waiting = self.admin.post("/jobs", {**run, "gpu": 64}, queue_anyway=True)["id"]
        self.assertTrue(self.admin.get(f"/jobs/{waiting}/why")["never"])

    def test_what_does_not_exist_is_named(self):
        for path, status, words in [
            ("/jobs/99999", 404, "99999"),
            ("/jobs/99999/events", 404, "99999"),
            ("/jobs/x", 400, "id"),
            (f"/jobs/{self.admin.submit()}/logs?index=1", 404, "task 1"),
            ("/jobs?state=asleep", 400, "asleep"),
            ("/jobs?limit=1&limit=2", 400, "twice"),
            ("/nodes/node-9", 404, "node-9"),
            ("/nothing", 404, "route"),
        ]:
            self.assert_refused(self.admin.send("GET", API + path), status, words)
        wrong = self.admin.ask("PUT", f"{API}/jobs")
        self.assertEqual((wrong.status, wrong.headers["Allow"]), (405, "GET, POST"))

    def test_hold_release_cancel_and_rerun(self):
        job = self.admin.submit(hold=True, name="twice")
        self.assertTrue(self.admin.get(f"/jobs/{job}")["held"])
        self.assertFalse(self.admin.post(f"/jobs/{job}/release")["held"])
        self.admin.await_event(job, "task_started")
        self.assertTrue(self.admin.post(f"/jobs/{job}/hold")["held"])
        self.admin.post(f"/jobs/{job}/cancel")
        self.assertEqual(self.admin.await_event(job, "ended")["state"], "cancelled")
        again = self.admin.post(f"/jobs/{job}/rerun")["id"]
        self.admin.await_event(again, "task_started")
        self.assertEqual(self.admin.get(f"/jobs/{again}")["name"], "twice")

    def test_jobs_are_searched_and_paged(self):
        jobs = [self.admin.submit(hold=True, name=f"Page-{n}") for n in range(5)]
        running = self.admin.submit(name="other")
        self.admin.await_event(running, "task_started")

        def found(**query):
            page = self.admin.get("/jobs", limit=2, **query)
            ids = [job["id"] for job in page["jobs"]]
            more = page["next_before"]
            return ids + (found(**{**query, "before": more}) if more else [])

        self.assertEqual(found(search="page sleep"), jobs[::-1])
        self.assertEqual(found(name="Page-3"), [jobs[3]])
        self.assertEqual(found(state="running,lost"), [running])
        self.assertEqual(found(queue="none"), [])
        self.admin.post(f"/jobs/{jobs[1]}/cancel")
        self.assertEqual(found(search="page-", finished=True), [jobs[1]])

    def test_tasks_are_paged_and_each_attempt_has_its_output(self):
        script = "echo $BERTH_TASK_INDEX.$BERTH_ATTEMPT; [ $BERTH_ATTEMPT = 2 ]"
        job = self.admin.submit(script, array="5-7", retries=1)
        self.admin.await_event(job, "ended")
        tasks = self.admin.get(f"/jobs/{job}", skip_tasks=1, max_tasks=1)["tasks"]
        self.assertEqual([(task["index"], len(task["attempts"])) for task in tasks], [(6, 2)])
        self.assertEqual(self.admin.output(job)[0], "5.1\n")
        self.assertEqual(self.admin.output(job, index=7, attempt=2)[0], "7.2\n")
        self.assertTrue(self.admin.get(f"/jobs/{job}/logs", attempt=3)["no_such_attempt"])

    def test_output_is_never_cut_within_a_character(self):
        gate = Gate(self.cluster)
        job = self.admin.submit(rf"printf 'a\342\202'; {gate.command[2]}; printf '\254\377\342'")
        first = self.admin.get(f"/jobs/{job}/logs", follow=True)
        self.assertEqual((first["stdout"], first["stdout_offset"]), ("a", 1))
        gate.open()
        self.assertEqual(self.admin.output(job)[0], "a€\ufffd\ufffd")

    def test_long_output_comes_whole(self):
        job = self.admin.submit("yes €uro | head -n 300000")
        self.assertTrue(self.admin.output(job)[0] == "€uro\n" * 300_000)

    def test_a_training_job_has_endpoints_and_links(self):
        job = self.admin.post(
            "/jobs",
            {
                "framework": "pytorch",
                "command": FOREVER,
                "checkpoint_path": str(self.cluster.dir / "checkpoints"),
                "quicklinks": ["Notebook=http://chief-0:8888"],
                "roles": {"worker": {"replicas": 2}},
            },
        )["id"]
        eventually("both listen", lambda: len(self.admin.get("/endpoints", job=job)) == 2)
        self.assertRegex(self.admin.get(f"/jobs/{job}")["links"]["Notebook"], ":8888")
        self.assertEqual(self.admin.get(f"/jobs/{job}/logs", group="worker")["stdout"], "")

    def test_the_map_counts_an_executor_and_its_tasks_once(self):
        job = self.admin.submit(gpu=0.5, array="0-1", executors={"count": 1, "gpu": 1, "cpu": 1})
        eventually(
            "both run", lambda: self.admin.get(f"/jobs/{job}")["task_counts"]["running"] == 2
        )
        name = self.admin.get(f"/jobs/{job}")["executors"][0]["node"]
        held = self.admin.get(f"/nodes/{name}")["container_list"]
        self.assertEqual(
            [(one["is_executor"], one["in_executor"]) for one in held],
            [(True, False), (False, True), (False, True)],
        )

        def owners():
            devices = [d for node in self.admin.get("/map")["nodes"] for d in node["devices"]]
            return [(o["job"], o["share"], o["executor"]) for d in devices for o in d["owners"]]

        eventually("the map has it", lambda: owners() == [(job, 1, True)])
        tag = {"If-None-Match": self.admin.ask("GET", f"{API}/map").headers["ETag"]}
        self.assertEqual(self.admin.ask("GET", f"{API}/map", None, tag).status, 304)
        self.admin.post(f"/jobs/{job}/cancel")
        eventually(
            "it changes", lambda: self.admin.ask("GET", f"{API}/map", None, tag).status == 200
        )
        self.assertGreater(self.admin.get("/usage", by="user")[0]["hours"]["gpu"], 0)

    def test_nodes_are_drained_and_labelled(self):
        def first_device():
            return self.admin.get("/map")["nodes"][0]["devices"][0]

        card = {"device": first_device()["id"]}
        self.admin.post("/nodes/node-1/drain", {**card, "reason": "fan noise"})
        eventually("the map has it", lambda: first_device()["drained"])
        self.assertIn("fan noise", first_device()["reason"])
        self.admin.post("/nodes/node-1/resume", card)
        self.assertEqual(self.admin.post("/nodes/node-1/drain")["state"], "drained")
        self.assertEqual(self.admin.post("/nodes/node-1/resume")["state"], "online")
        labelled = self.admin.post("/nodes/node-1/labels", {"set": {"rack": "r2", "row": "7"}})
        self.assertEqual(labelled["labels"], {"rack": "r2", "row": "7"})
        left = self.admin.post("/nodes/node-1/labels", {"remove": ["rack", "row"]})
        self.assertEqual(left["labels"], {})
        misspelt = self.admin.ask("POST", f"{API}/nodes/node-1/drain", {"devise": "gpu0"})
        self.assert_refused(misspelt, 400, "device")

    def test_a_node_tells_of_its_recovery_and_usage(self):
        job = self.admin.submit(constraint="node = node-1")
        self.admin.await_event(job, "task_started")
        self.cluster.restart("node-1")
        node = self.admin.get("/nodes/node-1")
        self.assertEqual((node["recoveries"], node["incidents"][-1]["kind"]), (1, "recovery"))
        eventually("it has a sample", lambda: self.admin.get("/nodes/node-1")["usage"])

    def test_only_an_offline_node_is_removed(self):
        self.addCleanup(self.cluster.up)
        self.assertGreaterEqual(self.admin.ask("DELETE", f"{API}/nodes/node-2").status, 400)
        self.cluster.kill("node-2")
        eventually("it is offline", lambda: self.admin.get("/status")["nodes_online"] == 1)
        self.admin.call("DELETE", "/nodes/node-2")
        self.assertEqual([node["name"] for node in self.admin.get("/nodes")], ["node-1"])

    def test_a_reload_applies_queues_and_names_what_needs_a_restart(self):
        file = self.cluster.dir / "scheduler.yaml"
        self.addCleanup(self.admin.post, "/reload")
        self.addCleanup(file.write_text, file.read_text())
        append(file, "http: false\nqueues: {lab: {guarantee: {gpu: 50%}}}\n")
        self.assertTrue(re.search("http.*next start", self.admin.post("/reload")["notices"][0]))
        self.assertEqual(self.admin.get("/queues")[0]["guarantee"], {"gpu": 2})


if __name__ == "__main__":
    unittest.main()
