"""A real cluster, as a client of its HTTP server sees it."""

import http.client
import json
import re
import socket
import sys
import unittest
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlencode, urlsplit

from description import Description

from harness import PATIENCE, Cluster, eventually

API = "/api/v1"
HOSTILE = '<img src=x onerror="alert(1)">\\ \'}\n# \x1b[2J é'
FOREVER = ["sleep", "600"]


def skip_suite(why):
    print(f"Skipped: {why}")
    sys.exit(77)


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def message(self):
        return self.json["error"]["message"]


def answer_on(peer, method="GET"):
    response = http.client.HTTPResponse(peer, method=method)
    response.begin()
    return Answer.read(response)


@cache
def description_at(address, tls):
    return Description(Visitor(address, tls=tls).send("GET", "/openapi.json").json)


class Visitor:
    def __init__(self, address, token=None, tls=None):
        self.address, self.token, self.tls = address, token, tls
        self.authority = urlsplit(address).netloc
        self.port = urlsplit(address).port

    @classmethod
    def of(cls, cluster, *flags, tls=None):
        made = cluster.json("token", *flags)
        return cls(made["address"], made["token"], tls)

    @property
    def description(self):
        return description_at(self.address, self.tls)

    def send(self, method, target, body=None, headers=()):
        connection = (
            http.client.HTTPSConnection(self.authority, timeout=PATIENCE, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(self.authority, timeout=PATIENCE)
        )
        own = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            payload = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, target, payload, {**own, **dict(headers)})
            return Answer.read(connection.getresponse())
        finally:
            connection.close()

    def ask(self, method, path, /, body=None, headers=(), **query):
        """Whatever is answered has to be as described."""
        words = {k: str(v).lower() if isinstance(v, bool) else v for k, v in query.items()}
        answer = self.send(method, path + (f"?{urlencode(words)}" if words else ""), body, headers)
        self.description.check_answer(method, path, answer)
        return answer

    def call(self, method, path, body=None, **query):
        answer = self.ask(method, API + path, body, **query)
        assert answer.status < 300, f"{method} {path}: {answer.status} {answer.text}"
        return answer.json

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def post(self, path, body=None, **query):
        return self.call("POST", path, body, **query)

    def submit(self, command=FOREVER, **keys):
        return self.post("/jobs", {"command": command, "cpu": 0.25, **keys})["id"]

    def events(self, job):
        page = {"next": 0, "ended": False}
        while not page["ended"]:
            page = self.get(f"/jobs/{job}/events", after=page["next"], follow=True)
            yield from page["events"]

    def await_event(self, job, kind):
        return next(event for event in self.events(job) if event["kind"] == kind)

    def output(self, job, **choice):
        texts, offsets = {"stdout": "", "stderr": ""}, {}
        while True:
            part = self.get(f"/jobs/{job}/logs", follow=True, **offsets, **choice)
            texts = {name: text + part[name] for name, text in texts.items()}
            offsets = {f"{name}_offset": part[f"{name}_offset"] for name in texts}
            if part["ended"] or part["no_such_attempt"]:
                return texts["stdout"], texts["stderr"]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def head(self, method, target, *lines):
        """A request's head as bytes, for `connect`."""
        own = [f"Host: {self.authority}", f"Authorization: Bearer {self.token}"]
        return "\r\n".join([f"{method} {target} HTTP/1.1", *own, *lines, "", ""]).encode()

    def metrics(self):
        """By name and then by labels, which are sorted pairs."""
        found = {}
        for line in self.ask("GET", "/metrics").text.split("\n")[:-1]:
            if line.startswith("#"):
                continue
            name, labels, value = re.fullmatch(r"(\w+)(?:{(.*)})? (\S+)", line).groups()
            pairs = re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels or "")
            key = tuple(sorted((k, json.loads(f'"{v}"', strict=False)) for k, v in pairs))
            found.setdefault(name, {})[key] = float(value)
        return found


def append(file, text):
    with open(file, "a") as configuration:
        configuration.write(text)


def add_odd_devices(cluster):
    """Adds npu0 with every reading, odd0 with a hostile model, and a queue with every limit."""
    readings = {"utilization": 50, "memory_used_mib": 3, "temperature": 55, "power": 70}
    card = {"id": "npu0", "stand_in": True, **readings}
    (cluster.dir / "cards.json").write_text(json.dumps({"kind": "npu", "devices": [card]}))
    script = cluster.dir / "list-cards"
    script.write_text(f"#!/bin/sh\ncat {cluster.dir}/cards.json\n")
    script.chmod(0o755)
    odd = {"id": "odd0", "kind": "odd", "model": HOSTILE, "paths": ["none"]}
    append(cluster.dir / "node-1.yaml", f"      - {json.dumps(odd)}\n")
    append(cluster.dir / "node-1.yaml", f"  script: {{discover: {script}}}\n")
    append(
        cluster.dir / "scheduler.yaml",
        "queues: {lab: {guarantee: {gpu: 1}, ceiling: {gpu: 2, memory: 1G}}}\n",
    )
    cluster.berth("reload")
    cluster.restart("node-1")
    eventually("the card is there", lambda: "npu0" in cluster.berth("devices"))


class Served(unittest.TestCase):
    """The tests of a class share one cluster, and each leaves it empty."""

    shape = ("--demo-gpus", "2", "--cpus", "4")

    @classmethod
    def setUpClass(cls):
        cls.cluster = Cluster(*cls.shape)
        cls.addClassCleanup(cls.cluster.down)
        cls.admin = Visitor.of(cls.cluster)
        cls.stranger = Visitor(cls.admin.address)

    def tearDown(self):
        for job in self.admin.get("/jobs")["jobs"]:
            self.admin.post(f"/jobs/{job['id']}/cancel", {"kill": True})
            self.admin.await_event(job["id"], "ended")

    def assert_refused(self, answer, status, words=""):
        self.assertEqual(answer.status, status, answer.body)
        self.assertIn(words, answer.message)
