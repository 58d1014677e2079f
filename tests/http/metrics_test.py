"""The metrics tell what has happened, and are those that the manual and the alerts name."""

import re
import unittest

from served import API, HOSTILE, Served, add_odd_devices

from harness import CHECKOUT, eventually


class Metrics(Served):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        add_odd_devices(cls.cluster)

    def await_value(self, name, wanted, **labels):
        def value():
            return (
                self.stranger.metrics().get(f"berth_{name}", {}).get(tuple(sorted(labels.items())))
            )

        eventually(f"{name} {labels} is {wanted}", lambda: value() == wanted)

    def test_they_follow_jobs_devices_and_queues(self):
        self.admin.await_event(self.admin.submit("exit 1"), "ended")
        job = self.admin.submit(gpu=0.25, name="private-name", memory="64M")
        self.admin.submit(hold=True)
        self.admin.await_event(job, "task_started")
        card = self.admin.get(f"/jobs/{job}")["tasks"][0]["devices"][0]["id"]
        self.await_value("jobs", 1, state="running")
        self.await_value("jobs", 1, state="pending")
        self.await_value("jobs_submitted_total", 3)
        self.await_value("jobs_ended_total", 1, state="failed")
        self.await_value("start_latency_seconds_count", 2)
        self.await_value("queue_wait_seconds_bucket", 2, le="+Inf")
        self.await_value("devices", 2, kind="gpu")
        self.await_value("devices_free", 1.75, kind="gpu")
        self.await_value("device_held_ratio", 0.25, node="node-1", device=card)
        self.await_value("node_cpus_held", 0.25, node="node-1")
        self.await_value("queue_held", 64 << 20, queue="lab", resource="memory")
        self.await_value("queue_guarantee", 1, queue="lab", resource="gpu")
        now = self.stranger.metrics()
        syncs, seconds = (now[f"berth_store_sync_seconds_{part}"][()] for part in ("count", "sum"))
        self.assertTrue(now["berth_store_records_total"][()] > syncs >= 3 and seconds > 0)
        self.assertNotRegex(str(now), f"private-name|sleep|'{self.admin.get('/status')['user']}'")

        self.cluster.kill("node-1")
        self.await_value("nodes", 1, state="offline")
        self.await_value("devices_free", 0, kind="gpu")
        self.await_value("device_utilization_ratio", None, node="node-1", device="npu0")
        self.cluster.up()
        self.await_value("node_recoveries_total", 1, node="node-1")

    def test_a_label_stays_one_label(self):
        card = {"node": "node-1", "device": "odd0"}
        self.await_value("device_info", 1, **card, kind="odd", model=HOSTILE, stand_in="false")
        self.await_value("device_healthy", 0, **card)
        self.await_value("device_withheld", 0, **card)
        self.await_value("node_faulty", 0, node="node-1")

    def test_readings_are_in_base_units(self):
        card = {"node": "node-1", "device": "npu0"}
        self.await_value("device_utilization_ratio", 0.5, **card)
        self.await_value("device_memory_used_bytes", 3 << 20, **card)

    def test_the_manual_has_them_all_and_the_alerts_use_no_others(self):
        def families(text):
            return {
                re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"berth_\w+", text)
            }

        self.await_value("device_power_watts", 70, node="node-1", device="npu0")
        served = families(" ".join(self.stranger.metrics()))
        table = re.findall(r"(?m)^\| `berth_.*", (CHECKOUT / "docs/http.md").read_text())
        self.assertEqual(families(" ".join(table)), served)
        self.assertLess(families((CHECKOUT / "config/examples/alerts.yaml").read_text()), served)


class DamagedStore(Served):
    def test_it_shows_wherever_health_does(self):
        self.cluster.berth("run", "-e", "PAD=needle" + "x" * 40_000, "--", "true")
        self.cluster.berth("backup", str(self.cluster.dir / "backup"))
        self.assertEqual(self.stranger.ask("GET", "/readyz").status, 200)
        self.assertIsNone(self.admin.get("/status")["store_damage"])
        self.assertEqual(self.stranger.metrics()["berth_store_damaged"], {(): 0})

        tables = (self.cluster.dir / "scheduler/store").glob("*.sst")
        (table,) = (table for table in tables if b"needle" in table.read_bytes())
        sound = table.read_bytes()
        self.addCleanup(table.write_bytes, sound)
        with table.open("r+b") as opened:
            opened.write(sound.replace(b"needle", b"Needle"))
        self.assertEqual(self.admin.ask("GET", f"{API}/jobs/1").status, 500)
        refusal = self.stranger.ask("GET", "/readyz")
        self.assertEqual((refusal.status, refusal.json["error"]["code"]), (503, "store_damaged"))
        self.assertEqual(self.stranger.ask("GET", "/healthz").status, 200)
        self.assertIn("checksum", self.admin.get("/status")["store_damage"])
        eventually("it is counted", lambda: self.stranger.metrics()["berth_store_damaged"][()])


if __name__ == "__main__":
    unittest.main()
