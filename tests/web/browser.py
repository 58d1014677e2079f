"""Headless Chromium, and a real cluster for it to look at."""

import json
import os
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SKIPPED = 77
sys.path[:0] = [str(CHECKOUT / "tests/client"), str(CHECKOUT / "client/python/src")]

try:
    from selenium import webdriver
    from selenium.common.exceptions import StaleElementReferenceException
    from selenium.webdriver.chrome.service import Service

    import harness
except ModuleNotFoundError as missing:
    print(f"skipped: {missing}; install python3-selenium and python3-protobuf")
    sys.exit(SKIPPED)
if not (shutil.which("chromium") and shutil.which("chromedriver")):
    print("skipped: chromium and chromedriver are not on PATH; install chromium-driver")
    sys.exit(SKIPPED)

BIN = harness.BIN
Gate = harness.Gate
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,800",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Cluster(harness.Cluster):
    """Its page has a port of its own, whatever other clusters come and go."""

    def configure(self, settings=""):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.origin = f"http://{address}"
        with open(self.dir / "scheduler.yaml", "a") as configuration:
            configuration.write(f"http: {{listen: '{address}'}}\n{settings}")
        self.restart()

    def list_devices(self, node, devices):
        """Has the script plugin report these stand-ins. Returns whether the node must restart."""
        listing = self.dir / f"{node}.devices"
        is_new = not listing.exists()
        for device in devices:
            (self.dir / f"{node}-{device['id']}").touch()
        listed = [
            {"stand_in": True, "paths": [f"{self.dir}/{node}-{device['id']}"], **device}
            for device in devices
        ]
        listing.with_suffix(".new").write_text(json.dumps({"devices": listed}))
        listing.with_suffix(".new").rename(listing)
        if is_new:
            with open(self.dir / f"{node}.yaml", "a") as configuration:
                configuration.write(f"  script: {{resources_file: {listing}, interval: 1s}}\n")
        return is_new

    def client(self):
        return harness.berth.Client(self.address, patience=harness.PATIENCE)

    def submit(self, *words):
        return int(self.berth("submit", "--cpu", "0.25", *words))

    def berth_as(self, uid, *words):
        return harness.must(
            BIN / "berth", *map(str, words), env=self.env, cwd="/", user=uid, group=uid
        ).strip()


class Browser:
    """Its checks wait until the page is as they say, and fail with what it was instead."""

    def __init__(self, record_requests=False):
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in [*FLAGS, f"--user-data-dir={self._profile.name}"]:
            options.add_argument(flag)
        logs = {"browser": "ALL", **({"performance": "ALL"} if record_requests else {})}
        options.set_capability("goog:loggingPrefs", logs)
        service = Service(shutil.which("chromedriver"))
        self.driver = webdriver.Chrome(service=service, options=options)
        self.script = self.driver.execute_script

    def close(self):
        self.driver.quit()
        self._profile.cleanup()

    def until(self, what, read, is_right=bool):
        deadline = time.monotonic() + harness.PATIENCE
        while not is_right(found := read()):
            if time.monotonic() > deadline:
                raise AssertionError(f"wanted {what}, found {found!r} in:\n{self.texts('body')[0]}")
            time.sleep(0.1)
        return found

    def each(self, selector, expression):
        """The JavaScript expression for each element `it` that matches."""
        code = f"return [...document.querySelectorAll(arguments[0])].map(it => {expression})"
        return self.script(code, selector)

    def texts(self, selector):
        return self.each(selector, r"it.innerText.replace(/\s+/g, ' ').trim()")

    def expect(self, selector, values, expression=None):
        def read():
            return self.each(selector, expression) if expression else self.texts(selector)

        self.until(f"{values!r} as {selector}", read, lambda found: found == values)

    def sees(self, selector, *pieces):
        """Some element that matches has all the pieces in its text."""
        self.until(
            f"{pieces!r} in {selector}",
            lambda: self.texts(selector),
            lambda texts: any(all(piece in text for piece in pieces) for text in texts),
        )

    def find(self, selector, text=""):
        code = """return [...document.querySelectorAll(arguments[0])]
            .find(it => it.checkVisibility() && it.textContent.includes(arguments[1]))"""
        return self.until(f"{selector} with {text!r}", lambda: self.script(code, selector, text))

    def click(self, selector, text=""):
        def attempt():
            try:
                element = self.find(selector, text)
                self.script("arguments[0].scrollIntoView({block: 'center'})", element)
                element.click()
            except StaleElementReferenceException:
                return False
            return True

        self.until(f"a click on {selector}", attempt)

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def point_at(self, selector):
        webdriver.ActionChains(self.driver, duration=0).move_to_element(
            self.find(selector)
        ).perform()

    def go(self, route):
        """To a view of the page that is open, and not before the last one has gone."""
        self.driver.execute_async_script(
            """const [route, done] = arguments;
            const old = document.querySelector('main');
            if (location.hash === route) dispatchEvent(new Event('hashchange'));
            location.hash = route;
            (function check() { old.isConnected ? setTimeout(check, 5) : done(); })();""",
            f"#/{route}",
        )

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def console(self):
        """What has been logged since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        """The addresses that pages have asked for since the last call."""
        events = (json.loads(e["message"])["message"] for e in self.driver.get_log("performance"))
        return [
            event["params"]["request"]["url"]
            for event in events
            if event["method"] == "Network.requestWillBeSent"
        ]
