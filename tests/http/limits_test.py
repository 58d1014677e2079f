"""Clients that are wrong, slow, greedy or silent lose their own connection, and harm no other."""

import os
import select
import socket
import unittest
from contextlib import suppress

from served import API, Served, answer_on

from harness import PATIENCE, eventually

MIB = 1 << 20
MOST_CONNECTIONS = 512
MOST_FOLLOWERS = 64


def rest_of(peer):
    """What comes until the server hangs up."""
    received = b""
    with suppress(ConnectionResetError):
        while more := peer.recv(65536):
            received += more
    return received


class Limits(Served):
    def setUp(self):
        self.scheduler = self.cluster.pid_of("scheduler")

    def tearDown(self):
        self.assertEqual(self.stranger.ask("GET", "/readyz").status, 200)
        super().tearDown()

    def sending(self, request=b""):
        peer = self.enterContext(self.admin.connect())
        peer.sendall(request)
        return peer

    def test_what_is_not_http_is_refused_and_the_connection_closed(self):
        head = self.admin.head
        for request, status in [
            (b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400),
            (b"GET / HTTP/9.9\r\n\r\n", 400),
            (b"BREW / HTTP/1.1\r\n\r\n", 400),
            (head("GET", "/" + "a" * 9000), 414),
            (head("GET", "/", "Long: " + "a" * 9000), 400),
            (head("GET", "/", *[f"H{n}: {'a' * 100}" for n in range(400)]), 400),
            (head("POST", f"{API}/jobs", "Content-Length: -1"), 400),
            (head("POST", f"{API}/jobs", "Content-Length: 2", "Content-Length: 3"), 400),
            (head("POST", f"{API}/jobs", "Content-Length: 2", "Transfer-Encoding: chunked"), 400),
            (head("POST", f"{API}/jobs", "Transfer-Encoding: gzip"), 400),
            (head("POST", f"{API}/jobs", "Transfer-Encoding: gzip, chunked"), 400),
            (head("POST", f"{API}/jobs", "Transfer-Encoding: chunked") + b"zz\r\n", 400),
            (head("POST", f"{API}/jobs", "Content-Length: 2", "Content-Encoding: gzip"), 415),
            (head("POST", f"{API}/jobs", f"Content-Length: {1 << 60}"), 413),
        ]:
            with self.subTest(request[:20] + request[-50:]), self.sending(request) as peer:
                answer = answer_on(peer)
                self.assert_refused(answer, status)
                self.assertEqual((answer.headers["Connection"], rest_of(peer)), ("close", b""))

    def test_a_line_without_an_end_is_not_read_for_ever(self):
        self.assertEqual(rest_of(self.sending(b"a" * MIB)), b"")

    def test_a_long_range_is_ignored(self):
        whole = self.stranger.send("GET", "/").body
        ranges = "bytes=" + ",".join(["0-1"] * 2000)
        self.assertEqual(self.stranger.send("GET", "/", None, {"Range": ranges}).body, whole)

    def test_a_body_may_have_a_mebibyte_and_a_job_of_known_length_twelve(self):
        def body_of(size):
            return b'{"command": "true"}'.ljust(size)

        def chunked(body):
            return (body[at : at + 4096] for at in range(0, len(body), 4096))

        for frame, most in (bytes, 12), (chunked, 1):
            self.admin.post("/jobs", frame(body_of(most * MIB)), dry_run=True)
            answer = self.admin.ask("POST", f"{API}/jobs", frame(body_of(most * MIB + 1)))
            self.assert_refused(answer, 413, f" {most}M")
        self.assert_refused(self.admin.ask("POST", f"{API}/reload", body_of(MIB + 1)), 413, " 1M")

    def test_an_unread_body_is_not_taken_for_a_request(self):
        hidden = self.admin.head("GET", "/healthz")
        for method, visitor in ("GET", self.admin), ("POST", self.stranger):
            request = visitor.head(method, f"{API}/jobs", f"Content-Length: {len(hidden)}")
            self.assertEqual(rest_of(self.sending(request + hidden)).count(b"HTTP/1.1 "), 1)

    def test_requests_follow_each_other_on_one_connection(self):
        head = self.admin.head
        received = rest_of(
            self.sending(
                head("HEAD", f"{API}/status")
                + head("POST", f"{API}/reload", "Content-Length: 2")
                + b"{}"
                + head("GET", "/healthz", "Connection: close")
            )
        )
        self.assertEqual(received.count(b"HTTP/1.1 200 "), 3)
        self.assertNotIn(b"cluster_id", received)

    def test_a_request_may_arrive_byte_by_byte(self) -> None:
        peer = self.sending()
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        head = self.admin.head("POST", f"{API}/reload", "Transfer-Encoding: chunked")
        for byte in head + b"2\r\n{}\r\n0\r\n\r\n":
            peer.sendall(bytes([byte]))
            self.stranger.send("GET", "/nothing")  # The server reads the byte meanwhile.
        self.assertEqual(answer_on(peer).status, 200)

    def test_a_body_is_asked_for_only_if_it_will_be_read(self) -> None:
        lines = "Content-Length: 2", "Expect: 100-continue"
        refused = self.sending(self.stranger.head("POST", f"{API}/reload", *lines))
        self.assertRegex(rest_of(refused), rb"\AHTTP/1.1 401 ")
        peer = self.sending(self.admin.head("POST", f"{API}/reload", *lines))
        self.assertEqual(peer.recv(100), b"HTTP/1.1 100 Continue\r\n\r\n")
        peer.sendall(b"{}")
        self.assertEqual(answer_on(peer).status, 200)

    def test_headers_that_keep_trickling_in_do_not_extend_their_time(self) -> None:
        peer = self.sending(self.admin.head("GET", "/")[:-2])

        def is_closed() -> bool:
            with suppress(ConnectionError):
                peer.sendall(b"A: b\r\n")
            return bool(select.select([peer], [], [], 1)[0])

        eventually("the server hangs up", is_closed)
        self.assertEqual(rest_of(peer), b"")

    def test_headers_are_counted_however_they_are_cut(self) -> None:
        peer = self.sending(self.admin.head("GET", "/")[:-2] + b"A")
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Each piece ends just inside the next line, and none is near the limit by itself.
        with suppress(ConnectionError):
            for _ in range(20):
                peer.sendall(b": " + b"b" * 4000 + b"\r\nA")
                if select.select([peer], [], [], 0.05)[0]:
                    break
        self.assertIn(b"400 Bad Request", rest_of(peer))

    def test_silent_peers_keep_nobody_out_and_leave_nothing_behind(self):
        def count(what):
            return len(os.listdir(f"/proc/{self.scheduler}/{what}"))

        before = count("task"), count("fd")
        peers = [self.sending() for _ in range(MOST_CONNECTIONS + 20)]
        self.admin.get("/status")
        self.assertTrue(select.select([peers[0]], [], [], 0)[0], "the oldest was not pushed out")
        for peer in peers:
            peer.close()
        eventually("all is freed", lambda: count("task") <= before[0] and count("fd") <= before[1])

    def test_followers_have_a_quota_that_leaves_other_requests_alone(self):
        job = self.admin.submit(hold=True)
        seen = self.admin.get(f"/jobs/{job}/events")["next"]
        request = self.admin.head("GET", f"{API}/jobs/{job}/events?follow=true&after={seen}")
        peers = [self.sending(request) for _ in range(MOST_FOLLOWERS + 1)]
        refused = select.select(peers, [], [], PATIENCE)[0][0]
        self.assert_refused(answer_on(refused), 429, "follow")
        self.admin.post(f"/jobs/{job}/release")
        peers.remove(refused)
        answers = [answer_on(peer) for peer in peers]
        kinds = {answer.json["events"][0]["kind"] for answer in answers if answer.status != 429}
        self.assertEqual(kinds, {"released"})

    def test_nobody_is_waited_for_without_end(self):
        job = self.admin.submit(hold=True)
        head = self.admin.head
        silent = self.sending()
        halting = self.sending(head("GET", "/")[:-2])
        short = self.sending(head("POST", f"{API}/jobs", "Content-Length: 99") + b"{}")
        events = self.sending(head("GET", f"{API}/jobs/{job}/events?follow=true&after=7"))
        output = self.sending(head("GET", f"{API}/jobs/{job}/logs?follow=true"))
        for peer in silent, halting, short:
            self.assertNotIn(b" 20", rest_of(peer)[:12])
        self.assertEqual(
            answer_on(events).json, {"events": [], "next": 7, "more": False, "ended": False}
        )
        nothing = answer_on(output).json
        self.assertEqual((nothing["stdout"], nothing["ended"]), ("", False))


if __name__ == "__main__":
    unittest.main()
