"""Tokens, the pages of other sites, and text that looks like something else."""

import hashlib
import json
import re
import unittest

from served import API, FOREVER, HOSTILE, Served, Visitor

from harness import eventually

JOB = {"command": FOREVER}


class Safety(Served):
    def test_every_route_of_the_api_needs_a_token(self):
        digest = hashlib.sha256(self.admin.token.encode()).hexdigest()
        for method, path in self.admin.description.operations:
            if not path.startswith(API):
                continue
            target = path.format(job=1, node="node-1", token=digest[:12], session="1-0-0-1-1")
            for headers in (
                {},
                {"Authorization": "Bearer "},
                {"Authorization": f"Bearer {digest}"},
                {"Authorization": f"Basic {self.admin.token}"},
                {"Cookie": f"token={self.admin.token}"},
            ):
                answer = self.stranger.ask(method, target, JOB, headers)
                self.assertEqual(
                    (answer.status, answer.headers["WWW-Authenticate"]), (401, "Bearer")
                )
        self.assertEqual(self.admin.get("/jobs")["jobs"], [])

    def test_a_token_is_one_line_or_a_link_and_is_kept_nowhere(self):
        secret = self.cluster.berth("token", "create").removesuffix("\n")
        self.assertRegex(secret, r"\Aberth_[0-9a-f]{48}\Z")
        address, linked = self.cluster.berth("token", "--url").strip().split("/#token=")
        for token in secret, linked:
            self.assertTrue(Visitor(address, token).get("/status")["admin"])
        files = [file for file in self.cluster.dir.rglob("*") if file.is_file()]
        stored = b"".join(file.read_bytes() for file in files)
        self.assertTrue(hashlib.sha256(secret.encode()).hexdigest().encode() in stored)
        self.assertFalse(secret.encode() in stored)

    def test_a_token_ends_when_it_is_revoked_or_expires_and_not_at_a_restart(self):
        made = self.cluster.json("token")
        revoked = Visitor(made["address"], made["token"])
        revoked.get("/status")
        self.cluster.berth("token", "revoke", made["id"])
        self.assert_refused(revoked.ask("GET", API), 401, "revoked")
        brief = Visitor.of(self.cluster, "--valid", "0.2s")
        eventually("it has expired", lambda: brief.ask("GET", API).status == 401)
        self.cluster.restart()
        self.assertEqual(
            [v.ask("GET", API).status for v in (self.admin, revoked, brief)], [200, 401, 401]
        )

    def test_the_token_command_names_what_is_wrong(self):
        for words, cause in [
            (["--valid", "soon"], "--valid"),
            (["--valid", "0"], "more than 0"),
            (["--name", "x" * 300], "256"),
            (["revoke", "0123456789ab"], "no token"),
            (["revoke", "no id"], "not a token's id"),
            (["revoke"], "ID"),
            (["lsit"], "lsit"),
        ]:
            ran = self.cluster.run("token", *words)
            self.assertEqual((ran.returncode > 0, ran.stdout), (True, ""))
            self.assertIn(cause, ran.stderr)

    def test_a_page_of_another_origin_is_refused_even_with_a_token(self):
        own = self.admin.address
        for origin in (
            "https://other.example",
            "null",
            "http://127.0.0.1:1",
            f"{own}.example",
            "https" + own[4:],
        ):
            for method, path in ("POST", f"{API}/jobs"), ("GET", "/metrics"), ("OPTIONS", API):
                answer = self.admin.ask(method, path, JOB, {"Origin": origin})
                self.assert_refused(answer, 403, "another site")
                self.assertNotIn("access-control", str(answer.headers).lower())
        self.assertEqual(self.admin.get("/jobs")["jobs"], [])
        self.assertEqual(self.admin.ask("POST", f"{API}/jobs", JOB, {"Origin": own}).status, 201)

    def test_what_a_form_can_send_does_nothing(self):
        for kind in (
            "text/plain",
            "application/x-www-form-urlencoded",
            "multipart/form-data; boundary=x",
        ):
            answer = self.stranger.ask(
                "POST", f"{API}/jobs", JOB, {"Content-Type": kind}, token=self.admin.token
            )
            self.assert_refused(answer, 401)
            # With a token the body is JSON whatever its type, as with a plain `curl -d`.
            answer = self.admin.ask(
                "POST", f"{API}/jobs", JOB, {"Content-Type": kind}, dry_run=True
            )
            self.assertEqual(answer.json["spec"]["command"], FOREVER)
        self.assertEqual(self.admin.get("/jobs")["jobs"], [])

    def test_a_name_that_another_site_points_here_is_refused(self):
        port = self.admin.port
        for host in (
            f"other.example:{port}",
            "127.0.0.1.example",
            "localhost.example",
            "0.0.0.0",
            "",
        ):
            for path in "/", "/metrics", API:
                answer = self.admin.send("GET", path, None, {"Host": host})
                self.assert_refused(answer, 403, "Host")
        for host in f"localhost:{port}", "LOCALHOST", "[::1]:8000", "127.0.0.2:8000":
            self.assertEqual(self.admin.ask("GET", API, None, {"Host": host}).status, 200)

    def test_no_answer_can_be_embedded_sniffed_or_cached_by_others(self):
        for path in "/", "/assets/app.js", "/metrics", f"{API}/jobs", "/nothing", "/" + "x" * 9000:
            headers = self.admin.send("GET", path).headers
            self.assertRegex(
                headers["Content-Security-Policy"], "^default-src 'self';.*frame-ancestors 'none'"
            )
            self.assertEqual(headers["X-Content-Type-Options"], "nosniff")
            self.assertEqual(headers["Cross-Origin-Resource-Policy"], "same-origin")
            self.assertIn(headers["Cache-Control"], ("no-store", "no-cache"))
            self.assertIsNone(headers["Set-Cookie"])

    def test_only_the_built_in_files_are_served(self):
        page = self.stranger.send("GET", "/")
        named = re.findall(r'(?:src|href)="(assets/[^"]+)"', page.text)
        self.assertTrue(named)
        for file in named:
            self.assertEqual(self.stranger.send("GET", f"/{file}").status, 200, file)
        again = self.stranger.send("GET", "/", None, {"If-None-Match": page.headers["ETag"]})
        self.assertEqual((again.status, again.body), (304, b""))
        own = self.cluster.dir / "scheduler.yaml"
        for path in f"/assets/../../../..{own}", f"/assets/%2e%2e{own}", str(own), "/assets/":
            self.assert_refused(self.stranger.send("GET", path), 404)

    def test_names_commands_and_output_stay_text(self):
        job = self.admin.submit(["printf", "%s", HOSTILE], name=HOSTILE)
        self.assertEqual(self.admin.output(job)[0], HOSTILE)
        shown = self.admin.get(f"/jobs/{job}")
        self.assertEqual((shown["name"], shown["command"][2]), (HOSTILE, HOSTILE))
        broken = self.cluster.berth("submit", "--hold", "--name", "a\udcffb", "--", "true").strip()
        self.assertEqual(self.admin.get(f"/jobs/{broken}")["name"], "a\ufffdb")

        token = self.cluster.json("token", "--name", HOSTILE)
        self.assertIn(HOSTILE, [one["name"] for one in self.admin.get("/tokens")])
        table = self.cluster.berth("token", "list")
        self.assertNotIn("\x1b", table)
        self.assertRegex(table, rf"(?m)^{token['id']} .*<img .* é$")

    def test_a_query_is_decoded_once_and_a_stray_percent_sign_stays(self) -> None:
        for sent, meant in ("a+b%2B%2541%3d", "a b+%41="), ("%zz%4", "%zz%4"):
            answer = self.admin.send("GET", f"{API}/jobs?&{sent}=1&")
            self.assert_refused(answer, 400, f"no parameter '{meant}'")

    def test_a_request_cannot_write_its_own_answer(self):
        forged = "%0d%0aX-Forged:%201%0d%0a%0d%0a%3Cb%3E%ff"
        for path in (
            f"/{forged}",
            f"{API}/nodes/{forged}",
            f"{API}/jobs?{forged}=1",
            f"{API}/jobs?state={forged}",
        ):
            answer = self.admin.send("GET", path)
            self.assertIsNone(answer.headers["X-Forged"])
            self.assertEqual(answer.headers["Content-Type"], "application/json")
            self.assertNotIn("\r", json.loads(answer.body)["error"]["message"])


if __name__ == "__main__":
    unittest.main()
