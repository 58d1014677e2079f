"""Holds the README and docs/ to what the programs do."""

import functools
import re
import socket
import struct
import unittest

from berth._pb import model_pb2 as model
from berth._pb import wire_pb2 as wire
from harness import CHECKOUT, PATIENCE, Gate, OnCluster

PROTOCOL = (CHECKOUT / "docs/protocol.md").read_text()
MIGRATING = (CHECKOUT / "docs/migrating.md").read_text()
PAGES = {
    page: page.read_text() for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md")]
}


def cells(page, heading, column):
    """One column of the first table under a heading."""
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:] for line in section.splitlines() if line.startswith("| ")]
    return [row[column] for row in rows[1:]]


def quoted(texts):
    return [word for text in texts for word in re.findall("`([^`]+)`", text)]


class Manual(OnCluster):
    def setUp(self):
        super().setUp()
        self.connection = socket.socket(socket.AF_UNIX)
        self.addCleanup(self.connection.close)
        self.connection.connect(self.cluster.address)
        self.connection.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", PATIENCE, 0)
        )

    def send(self, **fields):
        body = wire.Envelope(**{"protocol": 1, **fields}).SerializeToString()
        self.connection.sendall(struct.pack(">I", len(body)) + body)

    def receive(self):
        (size,) = struct.unpack(">I", self.connection.recv(4, socket.MSG_WAITALL))
        return wire.Envelope.FromString(self.connection.recv(size, socket.MSG_WAITALL))

    def ask(self, **fields):
        self.send(**fields)
        return self.receive()

    def test_the_protocols_example_runs_a_job_with_the_stated_defaults(self):
        names = {**vars(model), **vars(wire), "socket": socket, "struct": struct}
        names["connection"] = self.connection
        exec(re.search("```python\n(.*?)```", PROTOCOL, re.S)[1], names)
        view = self.ask(show_job=wire.ShowJob(job=names["job"], wait=True)).job_view
        spec, (group,) = view.spec, view.spec.groups
        self.assertEqual(view.status.state, model.SUCCEEDED)
        self.assertEqual(
            (group.count, group.resources.cpu, spec.working_dir, spec.umask, spec.environment),
            (1, 10_000, b"/", 0o022, []),
        )

    def test_the_protocol_lists_exactly_the_requests_that_are_known_and_every_failure(self):
        known = set()
        for field in wire.Envelope.DESCRIPTOR.oneofs_by_name["body"].fields:
            # Those from 60 to 99 are a node's.
            if not 60 <= field.number < 100:
                failure = self.ask(**{field.name: {}}).failure
                if b"does not know the request" not in failure.message:
                    known.add(field.message_type.name)
        self.assertEqual(set(quoted(cells(PROTOCOL, "Requests", 0))), known)
        self.assertEqual(set(quoted(cells(PROTOCOL, "Failures", 0))), set(wire.Failure.Code.keys()))
        self.assertEqual(self.ask(protocol=2, get_stats={}).failure.code, wire.Failure.INVALID)

    def test_an_answer_overtakes_one_that_waits(self):
        gate = Gate(self.cluster)
        job = self.client.submit(gate.command)
        self.send(request_id=7, show_job=wire.ShowJob(job=job, wait=True))
        self.assertEqual(self.ask(request_id=8, get_stats={}).request_id, 8)
        gate.open()
        self.assertEqual(self.receive().request_id, 7)

    def test_events_come_in_pages(self):
        job = self.client.submit(Gate(self.cluster).command)
        self.await_event(job, "task_started")
        for first in range(0, 2000, 16):
            for request in 8 * ["hold_job", "release"]:
                self.send(request_id=first, **{request: {"job": job}})
            for _ in range(16):
                self.receive()
        page = self.ask(read_events=wire.ReadEvents(job=job)).event_list
        self.assertEqual((len(page.events), page.next, page.more), (2000, 2000, True))
        sequences = [event.sequence for event in self.client.events(job, follow=False)]
        self.assertEqual(sequences, list(range(1, 2004)))

    def test_every_command_and_flag_that_a_page_names_exists(self):
        flags = quoted(cells(MIGRATING, "Flags and notions", 0))
        lines = {f"berth submit {flag}" for flag in flags if flag.startswith("--")}
        for text in PAGES.values():
            blocks = "".join(re.findall("```sh\n(.*?)```", text, re.S))
            lines.update(re.findall(r"`(berth [a-z][^`]*)`", text))
            lines.update(re.findall(r"\b(berth [a-z][^#|;&)\n]*)", blocks))
            for script in re.findall(r"\bscripts/[a-z-]+", text):
                self.assertTrue((CHECKOUT / script).is_file(), script)
        self.assertGreater(len(lines), 100)
        usage_of = functools.cache(lambda *command: self.cluster.berth(*command, "--help"))
        for line in lines:
            _, command, *words = line.partition(" -- ")[0].split()
            usage = usage_of(command)
            if words and f"\n  {words[0]} " in usage.partition("Subcommands:")[2]:
                usage = usage_of(command, words[0])
            for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(words)):
                with self.subTest(line):
                    self.assertRegex(usage, rf"(?<![\w-]){flag}\b")

    def test_every_link_leads_to_a_file_and_a_heading(self):
        for page, text in PAGES.items():
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
                target = (page.parent / path).resolve() if path else page
                headings = re.findall("(?m)^#+ (.*)", PAGES.get(target, ""))
                anchors = [
                    re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
                ]
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    self.assertTrue(target.exists())
                    self.assertIn(anchor, ["", *anchors])


if __name__ == "__main__":
    unittest.main()
