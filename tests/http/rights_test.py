"""A token gives its holder what the socket gives the user who made it, and nothing else."""

import json
import os
import pwd
import shutil
import subprocess
import unittest

from served import API, Served, Visitor, answer_on, skip_suite

from harness import BIN, PATIENCE

OTHER = pwd.getpwnam("nobody")


class Rights(Served):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        # The checkout may be closed to other users.
        cls.program = shutil.copy(BIN / "berth", cls.cluster.dir)
        cls.made = json.loads(cls.as_other("token", "--json").stdout)
        cls.user = Visitor(cls.made["address"], cls.made["token"])

    @classmethod
    def as_other(cls, *words):
        return subprocess.run(
            [cls.program, *map(str, words)],
            **{"user": OTHER.pw_uid, "group": OTHER.pw_gid, "extra_groups": []},
            **{"env": cls.cluster.env, "cwd": "/", "timeout": PATIENCE},
            capture_output=True,
            text=True,
        )

    def test_a_job_runs_as_the_user_of_the_token(self):
        status = self.user.get("/status")
        self.assertEqual((status["user"], status["admin"]), ("nobody", False))
        job = self.user.submit("id -u; id -G; echo $USER")
        self.assertEqual(self.user.output(job)[0], f"{OTHER.pw_uid}\n{OTHER.pw_gid}\nnobody\n")

    def test_the_socket_and_http_refuse_the_same(self):
        job = self.admin.submit()
        self.admin.await_event(job, "task_started")
        held = self.user.submit(hold=True)
        self.admin.post(f"/jobs/{held}/hold")
        backup = self.cluster.dir / "backup"
        for words, method, path, body in [
            (["logs", job], "GET", f"/jobs/{job}/logs", None),
            (["cancel", job], "POST", f"/jobs/{job}/cancel", None),
            (["hold", job], "POST", f"/jobs/{job}/hold", None),
            (["release", job], "POST", f"/jobs/{job}/release", None),
            (["rerun", job], "POST", f"/jobs/{job}/rerun", None),
            (["release", held], "POST", f"/jobs/{held}/release", None),
            (["drain", "node-1"], "POST", "/nodes/node-1/drain", None),
            (["resume", "node-1"], "POST", "/nodes/node-1/resume", None),
            (["label", "node-1", "a=b"], "POST", "/nodes/node-1/labels", {"set": {"a": "b"}}),
            (["remove-node", "node-1"], "DELETE", "/nodes/node-1", None),
            (["reload"], "POST", "/reload", None),
            (["backup", backup], "POST", "/backup", {"folder": str(backup)}),
        ]:
            with self.subTest(words[0]):
                answer, ran = self.user.ask(method, API + path, body), self.as_other(*words)
                self.assertEqual(answer.status, 403)
                self.assertNotEqual(ran.returncode, 0)
                self.assertIn(answer.message, ran.stderr)
        shown = self.admin.get(f"/jobs/{job}")
        self.assertEqual((shown["state"], shown["held"]), ("running", False))
        node = self.admin.get("/nodes/node-1")
        self.assertEqual((node["state"], node["labels"]), ("online", {}))
        self.assertFalse(backup.exists())

    def test_no_route_gives_away_the_command_or_environment_of_another_user(self):
        stage = {"name": "only", "env": {"STAGE": "hunter2"}, "cpu": 1}
        job = self.admin.post(
            "/jobs", {"command": "sleep 600 #hunter2", "env": {"JOB": "hunter2"}, "stages": [stage]}
        )["id"]
        self.admin.await_event(job, "task_started")
        session = self.admin.post(f"/jobs/{job}/exec", {"command": "env"})["id"]
        self.assertIn(
            "hunter2", self.admin.get(f"/sessions/{session}/output", follow=True)["stdout"]
        )
        for method, path in self.user.description.operations:
            if method == "GET":
                target = path.format(job=job, node="node-1", session=session)
                self.assertNotIn("hunter2", self.user.ask(method, target).text)
        self.assertIn("JOB=hunter2", self.admin.get(f"/jobs/{job}")["environment"])
        self.assertEqual(
            self.user.get(f"/jobs/{job}"), json.loads(self.as_other("show", job, "--json").stdout)
        )
        self.assertEqual(self.user.get("/jobs", search="hunter2")["jobs"], [])
        self.assertEqual(self.user.get("/jobs", own=True)["jobs"], [])

    def test_only_its_owner_gives_a_job_input_commands_or_tasks(self):
        for owner, other in (self.user, self.admin), (self.admin, self.user):
            job, pool = owner.submit(input=True), owner.submit([], pool={})
            owner.await_event(job, "task_started")
            run = {"command": ["cat"]}
            session = "/sessions/" + owner.post(f"/jobs/{job}/exec", {**run, "input": True})["id"]
            for method, path, body in [
                ("POST", f"/jobs/{job}/input", {"text": "x"}),
                ("POST", f"/jobs/{job}/exec", run),
                ("POST", f"/jobs/{pool}/tasks", {"tasks": [run]}),
                ("POST", f"{session}/input", {"text": "x"}),
                ("POST", f"{session}/signal", None),
                ("DELETE", session, None),
            ]:
                with self.subTest(path):
                    self.assert_refused(other.ask(method, API + path, body), 403, "another user")
                    owner.call(method, path, body)

    def test_only_its_owner_and_admins_remove_the_files_of_a_job(self):
        staged = [{"name": "in", "text": ""}]
        jobs = [who.submit(": > result", files=staged) for who in (self.admin, self.user)]
        for job in jobs:
            self.admin.await_event(job, "ended")
        self.assert_refused(self.user.ask("DELETE", f"{API}/jobs/{jobs[0]}/files"), 403)
        self.assertEqual(len(self.admin.get(f"/jobs/{jobs[0]}/files")["files"]), 1)
        self.admin.call("DELETE", f"/jobs/{jobs[1]}/files")
        self.assert_refused(self.user.ask("GET", f"{API}/jobs/{jobs[1]}/files"), 410)

    def test_not_even_an_admin_reruns_the_job_of_another(self):
        job = self.user.submit("true")
        self.assert_refused(self.admin.ask("POST", f"{API}/jobs/{job}/rerun"), 403, "its owner")
        again = self.user.post(f"/jobs/{job}/rerun")["id"]
        self.assertEqual(self.user.get(f"/jobs/{again}")["user"], "nobody")

    def test_an_admin_controls_any_job(self):
        job = self.user.submit("echo mine; exec sleep 600")
        self.assertEqual(self.admin.get(f"/jobs/{job}/logs", follow=True)["stdout"], "mine\n")
        self.admin.post(f"/jobs/{job}/cancel")
        self.assertIn("by an admin", self.user.await_event(job, "ended")["reason"])

    def test_only_an_admin_sees_and_revokes_the_tokens_of_others(self):
        self.assertEqual([token["id"] for token in self.user.get("/tokens")], [self.made["id"]])
        admins = next(token["id"] for token in self.admin.get("/tokens") if token["admin"])
        self.assert_refused(self.user.ask("DELETE", f"{API}/tokens/{admins}"), 404)
        self.assertEqual(self.as_other("token", "revoke", admins).returncode, 1)
        spare = json.loads(self.as_other("token", "--json").stdout)
        self.admin.call("DELETE", f"/tokens/{spare['id']}")
        self.assert_refused(Visitor(spare["address"], spare["token"]).ask("GET", API), 401)

    def test_a_connection_keeps_no_rights_from_one_request_to_the_next(self):
        with self.admin.connect() as peer:
            for visitor, status in (self.admin, 200), (self.user, 403), (self.stranger, 401):
                peer.sendall(visitor.head("POST", f"{API}/reload"))
                self.assertEqual(answer_on(peer).status, status)


if __name__ == "__main__":
    if os.geteuid() != 0:
        skip_suite("acting as a second user needs root")
    unittest.main()
