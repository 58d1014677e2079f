"""Prometheus's own tool accepts the metrics and the example alerts."""

import os
import shutil
import unittest

from served import Served, add_odd_devices, skip_suite

from harness import CHECKOUT, eventually, must

TOOLS = os.environ.get("BERTH_TOOLS", CHECKOUT / "build/tools/usr/bin")
PROMTOOL = shutil.which("promtool", path=f"{TOOLS}:{os.environ['PATH']}")


class Promtool(Served):
    def test_the_metrics_pass(self):
        add_odd_devices(self.cluster)
        self.admin.await_event(self.admin.submit(gpu=0.5), "task_started")
        eventually(
            "the card is there", lambda: "berth_device_power_watts" in self.stranger.metrics()
        )
        must(PROMTOOL, "check", "metrics", input=self.stranger.ask("GET", "/metrics").text)

    def test_the_alerts_are_valid_and_fire_when_they_should(self):
        must(PROMTOOL, "check", "rules", "--lint-fatal", CHECKOUT / "config/examples/alerts.yaml")
        must(PROMTOOL, "test", "rules", CHECKOUT / "tests/http/alert_cases.yaml")


if __name__ == "__main__":
    if not PROMTOOL:
        skip_suite("there is no promtool; scripts/test fetches it")
    unittest.main()
