"""Where the server listens, and TLS."""

import gzip
import http.client
import json
import os
import pwd
import socket
import ssl
import subprocess
import unittest

from served import API, Visitor, append

from harness import BIN, CHECKOUT, PATIENCE, Cluster, eventually, must

USUAL_PORT = 7471


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Settings(unittest.TestCase):
    def setUp(self):
        self.cluster = Cluster("--demo-gpus", "1", "--cpus", "2")
        self.addCleanup(self.cluster.down)
        self.file = self.cluster.dir / "scheduler.yaml"
        self.plain = self.file.read_text()
        self.addCleanup(self.file.write_text, self.plain)

    def make_certificate(self, name):
        must(
            *["openssl", "req", "-x509", "-nodes"],
            *["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
            *["-subj", "/CN=berth", "-addext", "subjectAltName=IP:127.0.0.1"],
            *["-keyout", f"{name}.key", "-out", f"{name}.pem"],
            cwd=self.cluster.dir,
        )

    def run_scheduler(self, *flags):
        command = [BIN / "berth-scheduler", "--config", self.file, *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    def ports(self):
        """Where the scheduler listens by TCP, as the kernel writes it."""
        process = f"/proc/{self.cluster.pid_of('scheduler')}"
        own = {
            os.path.realpath(f"{process}/fd/{fd}").split("/")[-1]
            for fd in os.listdir(f"{process}/fd")
        }
        with open(f"{process}/net/tcp") as four, open(f"{process}/net/tcp6") as six:
            rows = [line.split() for line in [*four, *six]]
        return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]

    def test_a_job_stores_nothing_of_the_schedulers_host_and_gets_its_nodes_account(self):
        visitor = Visitor.of(self.cluster)
        job = visitor.submit("printenv a.b HOME USER", env={"a.b": "own"})
        self.assertEqual(self.cluster.json("show", job)["environment"], ["a.b=own"])
        account = pwd.getpwuid(os.geteuid())
        self.assertEqual(visitor.output(job)[0], f"own\n{account.pw_dir}\n{account.pw_name}\n")

    def test_each_cluster_has_a_loopback_port_and_keeps_it_if_it_can(self):
        second = Cluster("--demo-gpus", "1")
        self.addCleanup(second.down)
        first = Visitor.of(self.cluster)
        self.assertEqual(self.ports(), [f"0100007F:{first.port:04X}"])
        visitor = Visitor.of(second)
        self.assertNotIn(USUAL_PORT, (first.port, visitor.port))
        self.assertNotEqual(
            visitor.get("/status")["cluster_id"], first.get("/status")["cluster_id"]
        )
        second.kill()
        self.assertIn(f"Web page: {visitor.address} ", second.berth("up", "--dir", second.dir))
        second.berth("down", "--dir", second.dir)
        second.berth("down", "--dir", second.dir)  # The first keeps the port, for the token's sake.
        with socket.create_server(("127.0.0.1", visitor.port)):
            second.up()
        moved = Visitor(Visitor.of(second).address, visitor.token)
        self.assertNotEqual(moved.port, visitor.port)
        moved.get("/status")

    def test_the_examples_of_the_manual_run(self):
        blocks = (CHECKOUT / "docs/http.md").read_text().split("```sh\n")[1:]
        script = "".join(block.split("```")[0] for block in blocks)
        env = {**self.cluster.env, "PATH": f"{BIN}:{os.environ['PATH']}", "no_proxy": "*"}
        answers = [json.loads(line) for line in must("bash", "-ec", script, env=env).splitlines()]
        submitted, output, devices, _, _, listing, *_ = answers
        self.assertEqual(submitted, {"id": 1, "notices": []})
        self.assertEqual(output["stdout"].split(), devices[0]["paths"])
        self.assertEqual(listing["stdout"], "job.sh\n")
        self.assertEqual([self.cluster.berth("logs", "-f", job) for job in (2, 3)], ["5\n", "1\n"])

    def test_it_listens_on_ipv6(self):
        try:
            with socket.create_server(("::1", 0), family=socket.AF_INET6) as probe:
                address = f"[::1]:{probe.getsockname()[1]}"
        except OSError:
            self.skipTest("this host has no IPv6")
        append(self.file, f"http: {{listen: '{address}'}}\n")
        self.cluster.restart()
        visitor = Visitor.of(self.cluster)
        self.assertEqual(visitor.address, f"http://{address}")
        self.assertTrue(visitor.get("/status")["admin"])

    def test_it_can_be_turned_off(self):
        append(self.file, "http: false\n")
        self.cluster.kill()
        self.assertNotIn("Web page", self.cluster.berth("up", "--dir", self.cluster.dir))
        self.assertEqual(self.ports(), [])
        self.assertIn("http: false", self.cluster.run("token").stderr)

    def test_the_check_and_a_start_refuse_the_same_settings(self):
        self.make_certificate("web")
        self.make_certificate("other")
        self.cluster.kill()
        # Should a refusal fail, the port is taken, so that nothing opens to the network.
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            for settings, cause in [
                (f"listen: '0.0.0.0:{port}'", "not a loopback address"),
                (f"listen: ':{port}'", "not a loopback address"),
                (f"listen: '[::]:{port}'", "not a loopback address"),
                ("listen: 7471", "HOST:PORT"),
                ("certificate: web.pem", "go together"),
                ("certificate: none.pem, key: web.key", "none.pem"),
                ("certificate: web.key, key: web.key", "not a certificate"),
                ("certificate: web.pem, key: other.key", "not the key"),
            ]:
                self.file.write_text(f"{self.plain}http: {{{settings}}}\n")
                with self.subTest(settings):
                    checked = self.run_scheduler("--check-config")
                    self.assertEqual(checked.returncode, 2)
                    self.assertIn(cause, checked.stderr)
                    self.assertIn(cause, self.run_scheduler().stderr)
            self.file.write_text(f"{self.plain}http: {{listen: '127.0.0.1:{port}'}}\n")
            self.assertIn("in use", self.run_scheduler().stderr)
        self.file.write_text(
            f"{self.plain}http: {{listen: ':1', certificate: web.pem, key: web.key}}\n"
        )
        self.assertEqual(self.run_scheduler("--check-config").returncode, 0)

    @unittest.skipUnless(os.geteuid() == 0, "a small file system needs root")
    def test_with_a_full_disk_it_is_healthy_but_not_ready(self):
        self.cluster.kill()
        small = self.cluster.dir / "small"
        small.mkdir()
        address = f"127.0.0.1:{free_port()}"
        self.file.write_text(
            f"state_dir: small\nsocket: full.sock\nhttp: {{listen: '{address}'}}\n"
        )
        script = 'mount -t tmpfs -o size=30M,mode=700 small "$0" && exec "$@"'
        scheduler = [BIN / "berth-scheduler", "--config", self.file]
        command = ["unshare", "--mount", "sh", "-c", script, small, *scheduler]
        process = self.enterContext(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        self.addCleanup(process.kill)
        eventually("it listens", (self.cluster.dir / "full.sock").exists)
        visitor = Visitor(f"http://{address}")
        self.assertEqual(visitor.ask("GET", "/healthz").status, 200)
        refusal = visitor.ask("GET", "/readyz")
        self.assertEqual((refusal.status, refusal.json["error"]["code"]), (503, "disk_full"))
        self.assertEqual(visitor.metrics()["berth_disk_full"], {(): 1})

    @unittest.skipUnless(os.geteuid() == 0, "namespaces need root")
    def test_the_cluster_with_the_default_socket_has_the_usual_port(self):
        script = 'mount -t tmpfs own /var/lib && exec "$0"'
        apart = ["unshare", "--mount-proc", "--net", "--pid", "--kill-child"]
        command = [*apart, "sh", "-c", script, BIN / "berth-scheduler"]
        process = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.addCleanup(process.kill)
        told = next(line for line in process.stderr if "web page" in line)
        self.assertIn(f"http://127.0.0.1:{USUAL_PORT}", told)

    def test_tls(self):
        self.make_certificate("web")
        address = f"127.0.0.1:{free_port()}"
        append(self.file, f"http: {{listen: '{address}', certificate: web.pem, key: web.key}}\n")
        self.cluster.restart()
        trusting = ssl.create_default_context(cafile=self.cluster.dir / "web.pem")
        visitor = Visitor.of(self.cluster, tls=trusting)
        self.assertEqual(visitor.address, f"https://{address}")
        job = visitor.submit("yes | head -c 2000000", env={"PADDING": "x" * 100_000})
        self.assertEqual(len(visitor.output(job)[0]), 2_000_000)

        named = {"Host": "berth.example", "Origin": "https://berth.example"}
        self.assertEqual(visitor.ask("GET", API, None, named).status, 200)
        self.assertEqual(
            visitor.ask("GET", API, None, {**named, "Origin": "http://berth.example"}).status, 403
        )
        packed = visitor.send("GET", "/openapi.json", None, {"Accept-Encoding": "br, gzip"})
        self.assertEqual(gzip.decompress(packed.body), visitor.send("GET", "/openapi.json").body)

        with self.assertRaises((OSError, http.client.HTTPException)):
            Visitor(f"http://{address}", visitor.token).send("GET", API)
        with self.assertRaises(ssl.SSLCertVerificationError):
            Visitor(visitor.address, tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)).send("GET", "/")
        visitor.get("/status")

    def test_a_token_has_the_role_of_its_certificate_and_ends_with_it(self):
        address = self.cluster.listen()
        remote = {"BERTH_ADDRESS": address, "BERTH_CERTIFICATE": str(self.cluster.dir / "me.pem")}
        link = must(BIN / "berth", "token", "--url", env=remote)
        visitor = Visitor(*link.strip().split("/#token="))
        me = pwd.getpwuid(os.geteuid()).pw_name
        self.assertEqual(visitor.get("/status")["user"], me)
        self.assertEqual(visitor.ask("POST", f"{API}/reload").status, 403)
        self.cluster.berth("cert", "revoke", "user", me, "--dir", "ca")
        eventually("it is refused", lambda: visitor.ask("GET", API).status == 401)


if __name__ == "__main__":
    unittest.main()
