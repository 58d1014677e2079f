"""The web page, in one headless Chromium, against one real cluster."""

import json
import os
import pwd
import re
import unittest

from browser import Browser, Cluster, Gate
from selenium.webdriver import Keys

ME = pwd.getpwuid(os.geteuid()).pw_name
NOBODY = 65534
MARKUP = "<img src=x onerror=alert(1)><b id=planted>"
QUEUES = """
queues:
  default: {guarantee: {gpu: 1}, ceiling: {gpu: 4}}
  research: {guarantee: {gpu: 3}, user_limit: {gpu: 2}}
"""
NPUS = [
    {"id": "npu0", "kind": "npu", "model": "N1", "utilization": 73, "numa_node": 0},
    {"id": "npu1", "kind": "npu", "model": "N1", "temperature": 41, "numa_node": 1},
]
OUTPUT = ".log p:not(.remark)"
JOB_IDS = ".job-list [data-item]"

cluster = None
page = None


def setUpModule():
    global cluster, page
    cluster = Cluster("--nodes", "2", "--demo-gpus", "2", "--demo-fpgas", "1", "--cpus", "4")
    unittest.addModuleCleanup(cluster.down)
    cluster.list_devices("node-2", NPUS)
    cluster.kill("node-2")
    cluster.configure(QUEUES)
    page = Browser(record_requests=True)
    unittest.addModuleCleanup(page.close)
    page.driver.get("about:blank")
    page.requests()
    sign_in_afresh()


def sign_in_afresh():
    """With a new token, since signing out revokes all that the browser has had."""
    open_link(cluster.json("token")["token"])
    page.sees(".top .user", ME, "admin")


def open_link(token):
    page.driver.get(f"{cluster.origin}/#token={token}")
    page.expect("html", [token], "sessionStorage.getItem('berth-token')")


def on(node):
    return "--constraint", f"node={node}"


def tile(device):
    return f"[data-device={device}]"


def card(title):
    return f"section[aria-label^='{title}']"


def after(gate):
    return gate.command[-1]


class OnPage(unittest.TestCase):
    """Each test begins on the map of an idle cluster, and ends with a clean console."""

    def setUp(self):
        self.failing_requests = None
        self.addCleanup(self._end_all_jobs)
        page.find(".top")
        page.go("")

    def tearDown(self):
        expected = f"Failed to load resource: .*({self.failing_requests})"
        logged = page.console()
        unexpected = [m for m in logged if not (self.failing_requests and re.search(expected, m))]
        self.assertEqual(unexpected, [])
        requests = page.requests()
        self.assertTrue(requests)
        self.assertEqual([url for url in requests if not url.startswith(f"{cluster.origin}/")], [])
        self.assertEqual(page.each("#planted, img[src=x]", "it.outerHTML"), [])

    def _end_all_jobs(self):
        page.script("document.querySelector('dialog').close()")
        active = [j["id"] for j in cluster.json("jobs") if j["state"] in ("pending", "running")]
        if active:
            cluster.berth("cancel", "--kill", *active)
        for job in active:
            cluster.run("wait", job)

    def hold(self, *words):
        return cluster.submit(*words, "--", "sleep", "600")

    def state_of(self, job):
        return cluster.json("show", job)["state"]

    def sign_in_with(self, token):
        self.addCleanup(sign_in_afresh)
        open_link(token)


class ANewCluster(OnPage):
    """The classes run in the order of their names, so this one sees no history."""

    def test_says_what_to_do_first(self):
        page.sees(".legend", "No job holds a device", "berth run")
        page.click("nav a", "Jobs")
        page.sees(".empty", "No jobs yet", "berth submit")
        page.click("nav a", "Queues")
        page.sees(card("Use since"), "No job has run yet")

    def test_says_what_does_not_exist(self):
        self.failing_requests = "404"
        for route, words in {
            "jobs/999": "There is no job 999",
            "jobs/..%2Ftokens": "There is no job ../tokens",
            "nodes/node-9": "There is no node node-9",
            "nodes/..": "There is no node ..",
            "elsewhere": "There is no such page",
            "?filter=nothing": "No node matches",
            "jobs?search=nothing&state=constructor": "No job matches",
        }.items():
            page.go(route)
            page.sees(".empty", words)


class Map(OnPage):
    def test_follows_owners_and_shares(self):
        page.expect(".node h2", ["node-1", "node-2"])
        page.expect("[data-node=node-1] .tile", ["gpu0", "gpu1", "fpga0"], "it.dataset.device")
        page.sees(tile("gpu0"), "Free")
        page.sees(tile("npu0"), "73%")

        job = self.hold("--gpu", "0.25", *on("node-1"))
        page.sees(tile("gpu0"), f"{ME} #{job} 25%")
        page.expect(".part", [25], "Math.round(100 * it.offsetWidth / it.parentNode.offsetWidth)")
        page.sees(".figure", "GPUs held", "of 4")
        page.point_at(tile("gpu0"))
        page.sees("#tooltip", "node-1 / gpu0", "75% free")

        cluster.berth("cancel", job)
        page.expect(".part", [])

    def test_shows_the_loaded_image(self):
        (cluster.dir / "matrix.aocx").write_text("stand-in")
        self.hold("--fpga", "1", "--bitstream", "matrix.aocx", *on("node-2"))
        page.sees(tile("fpga1"), "matrix.aocx")

    def test_shows_health_and_filters_by_it(self):
        self.addCleanup(cluster.list_devices, "node-2", NPUS)
        cluster.list_devices("node-2", [NPUS[0], {**NPUS[1], "model": MARKUP, "reason": MARKUP}])
        page.sees(tile("npu1"), "Unhealthy", MARKUP)
        page.sees(".models", MARKUP)
        page.click("a.figure", "Problems")
        page.expect("[data-node=node-2] .tile:not(.dimmed)", ["npu1"], "it.dataset.device")
        page.click(".node h2 a", "node-2")
        page.sees(".device-list tr", "npu1", "Unhealthy", MARKUP)

    def test_filters_colours_and_sizes_survive_a_reload(self):
        job = self.hold("--gpu", "1", *on("node-2"))
        page.find("#search").send_keys(f"#{job}")
        page.expect(".tile:not(.dimmed)", ["gpu2"], "it.dataset.device")
        page.find("select[aria-label=Size]").send_keys("Small")
        page.find("select[aria-label=Colour]").send_keys("Colour by job")
        page.driver.refresh()
        page.expect(".map.small .dot:not(.dimmed)", ["gpu2"], "it.dataset.device")
        page.sees(".chip", f"Job {job}")


class Node(OnPage):
    def test_shows_devices_links_and_use(self):
        job = self.hold("--gpu", "2", *on("node-2"))
        page.click(".node h2 a", "node-2")
        page.sees(".device-list tr", "gpu3", "Healthy", f"{ME} #{job}")
        page.sees(".device-list tr", "npu1", "41 °C")
        page.sees(".figure", "GPUs held 2 of 2")
        page.sees(card("Running here"), f"#{job} 0 {ME} 0.25")
        page.sees(".links tbody tr", "npu0", "SYS")
        page.sees(".reading", "Devices held 40%", "Utilisation 73%")
        page.find(".chart svg").send_keys(Keys.HOME)
        page.expect(".reading time", page.texts(".chart .axis time")[:1])

    def test_names_a_device_that_is_left_out(self):
        self.addCleanup(cluster.up)
        self.addCleanup(cluster.list_devices, "node-2", NPUS)
        cluster.list_devices("node-2", [*NPUS, {"id": "npu2", "kind": "npu", "model": "N2"}])
        page.go("nodes/node-2")
        page.sees(".device-list tr", "npu2")
        cluster.kill("node-2")
        cluster.list_devices("node-2", NPUS)
        cluster.up()
        page.sees(card("Devices left out"), "npu2", "N2")

    def test_shows_a_crash_and_the_recovery(self):
        job = self.hold("--gpu", "1", *on("node-1"))
        page.go(f"jobs/{job}")
        page.sees(".events", "started")
        page.click(".tasks a", "node-1")
        self.addCleanup(cluster.up)
        cluster.kill("node-1")
        page.sees(".callout", "This node is not answering")
        cluster.up()
        page.sees(card("Recoveries"), "1 recovery", "Recovered after a restart")
        page.sees(".heading", "Online")

    def test_an_admin_drains_and_resumes(self):
        page.go("nodes/node-1")
        page.click("[aria-label='Drain gpu1']")
        page.find("dialog input").send_keys(MARKUP, Keys.ENTER)
        page.sees(".device-list tr", "gpu1", "Drained", MARKUP)
        page.click("[aria-label='Resume gpu1']")
        page.click("button", "Drain node")
        page.click("dialog [type=submit]")
        page.sees(".callout", f"Drained by {ME}")
        page.expect(".device-list .badge", ["Healthy"] * 3)
        self.assertEqual(cluster.json("nodes")[0]["state"], "drained")
        page.click("button", "Resume node")
        page.sees(".heading", "Online")


class Queues(OnPage):
    def test_shows_guarantee_against_use(self):
        job = self.hold("--gpu", "2")
        self.hold("--gpu", "1", "--queue", "research")
        page.go("queues")
        page.sees(card("default"), "GPU 2 held of 4 1 borrowed · guarantee 1 · ceiling 4")
        page.sees(card("research"), "GPU 1 held of 4 guarantee 3 · 2 per user")
        at = "Math.round(100 * it.offsetLeft / it.parentNode.offsetWidth)"
        page.expect(".bullet .guarantee", [25, 75], at)
        page.sees(f"{card('Use since')} tr", ME, "research")
        page.click(f"{card('default')} a", "1 job")
        page.expect(JOB_IDS, [f"#{job}"])


class Jobs(OnPage):
    def test_searches_and_pages_through_running_and_finished_jobs(self):
        ids = [self.hold("--name", f"sweep-{number}", "--hold") for number in range(53)]
        cluster.berth("cancel", *ids[1::2])
        newest_first = [f"#{job}" for job in reversed(ids)]
        page.go("jobs")
        page.find("#search").send_keys("SWEEP-")
        page.expect(".job-list", ["false"], "it.ariaBusy")
        page.expect(JOB_IDS, newest_first[:50])
        page.click("button", "Older")
        page.expect(JOB_IDS, newest_first[50:])
        page.click("button", "Newer")
        page.expect(JOB_IDS, newest_first[:50])
        page.click(".choice label", "Finished")
        page.expect(JOB_IDS, newest_first[1::2])
        page.find("#search").send_keys(f" #{ids[7]}")
        page.expect(JOB_IDS, [f"#{ids[7]}"])
        page.click(".job-list .name")
        page.sees(".heading", "sweep-7", "Cancelled")
        page.sees(".log", "It never started")

    def test_says_why_a_job_waits_and_then_follows_it(self):
        blocker = self.hold("--gpu", "2", *on("node-1"))
        gate = Gate(cluster)
        script = f"echo first; {after(gate)}; echo sécond >&2; exit 3"
        job = cluster.submit("--gpu", "1", *on("node-1"), "--", "sh", "-c", script)
        page.go(f"jobs/{job}")
        page.sees(".callout", "Why it waits", cluster.json("why", job)["reason"][1:])
        page.sees(".log", "appears here when it starts")

        cluster.berth("cancel", blocker)
        page.expect(OUTPUT, ["first"])
        page.sees(".tasks tr", "Running", "node-1", "gpu0")
        gate.open()
        page.expect(OUTPUT, ["first", "sécond"])
        page.expect(".log .stderr", ["sécond"])
        page.sees(".callout", "Failed with exit code 3")
        timeline = [
            "The job failed with exit code 3",
            "Task 0 failed with exit code 3",
            "Task 0 started on node-1",
            "Task 0 was placed on node-1",
            "Submitted",
        ]
        page.expect(".events .icon + span", timeline)

    def test_says_that_a_job_will_never_start(self):
        page.go(f"jobs/{self.hold('--gpu', '64', '--queue-anyway')}")
        page.sees(".callout", "will never start")

    def test_shows_each_task_and_attempt(self):
        script = 'echo "task $BERTH_TASK_INDEX try $BERTH_ATTEMPT"; [ $BERTH_TASK_INDEX != 11 ]'
        job = cluster.submit("--array", "0-11", "--retries", "1", "--", "sh", "-c", script)
        cluster.run("wait", job)
        page.go(f"jobs/{job}")
        page.sees(card("Tasks"), "11 succeeded, 1 failed")
        page.expect(OUTPUT, ["task 0 try 1"])
        page.click("button", "Next")
        page.expect(".pick", ["Task 10", "Task 11"])
        page.expect(".lane", [1, 2], "it.children.length")
        page.click(".pick", "Task 11")
        page.expect(OUTPUT, ["task 11 try 2"])
        page.find("select[aria-label=Attempt]").send_keys("Attempt 1")
        page.expect(OUTPUT, ["task 11 try 1"])

    def test_opens_a_long_output_at_its_end(self):
        job = cluster.submit("--", "sh", "-c", "echo result; seq 600000 >&2")
        cluster.berth("wait", job)
        page.go(f"jobs/{job}")
        page.expect(OUTPUT, ["result", *map(str, range(598001, 600001))], "it.textContent")
        page.sees(".log .remark", f"berth logs {job}")
        page.expect(".log", [True], "it.scrollHeight - it.scrollTop - it.clientHeight < 2")

    def test_finds_no_output_past_the_end_however_far(self):
        job = cluster.submit("--", "echo", "short")
        cluster.berth("wait", job)
        for offset in (2**40, 2**62):
            answer = page.script(
                """return import('./assets/api.js').then(api => api.get(arguments[0]))""",
                f"jobs/{job}/logs?stdout_offset={offset}",
            )
            self.assertEqual((answer["stdout"], answer["more"]), ("", False))

    def test_says_where_redirected_output_went(self):
        page.go(f"jobs/{cluster.submit('--output', 'mine.txt', '--', 'echo', 'hello')}")
        page.sees(".log", "The output goes to", "mine.txt")

    def test_shows_a_pool_before_and_after_its_first_task(self):
        with cluster.client().open_pool() as pool:
            page.go("jobs?state=active")
            page.click(JOB_IDS)
            page.sees(card("Tasks"), "has been given no task")
            page.sees(".events", "Executor 0 was set up on node-")
            pool.feed(["echo", "fed"])
            page.expect(OUTPUT, ["fed"])

    def test_links_to_tensorboard_and_quick_links(self):
        training = {
            "framework": "pytorch",
            "quicklinks": ["Lab=http://chief-0:8888/lab"],
            "roles": {role: {"command": "sleep 600"} for role in ("worker", "tensorboard")},
        }
        (cluster.dir / "training.yaml").write_text(json.dumps(training))
        job = int(cluster.berth("train", "-f", "training.yaml"))
        page.go(f"jobs/{job}")
        page.expect(".quick-link", ["noopener noreferrer"] * 2, "it.rel")
        shown = dict(page.each(".quick-link", "[it.textContent, it.getAttribute('href')]"))
        self.assertEqual(shown, cluster.json("show", job)["links"])
        self.assertEqual(set(shown), {"TensorBoard", "Lab"})

    def test_cancels_only_after_asking(self):
        job = self.hold("--gpu", "1")
        page.go(f"jobs/{job}")
        page.sees(".heading", "Running")
        page.click("button", "Cancel job")
        page.press(Keys.ENTER)
        page.expect("dialog[open]", [])
        self.assertEqual(self.state_of(job), "running")
        page.click("button", "Cancel job")
        page.click("dialog button", "Cancel the job")
        page.sees(".heading", "Cancelled")
        self.assertEqual(self.state_of(job), "cancelled")

    def test_releases_and_runs_again(self):
        job = cluster.submit("--hold", "--", "sh", "-c", "echo job $BERTH_JOB_ID")
        page.go(f"jobs/{job}")
        page.click("button", "Release")
        page.click("button", "Run again")
        page.click("dialog button", "Submit")
        page.expect(OUTPUT, [f"job {job + 1}"])

    def test_names_commands_and_output_stay_text(self):
        output = rf"{MARKUP}\n\033[31mred\033[0m\033]0;title\a\n10%%\r99%%\r\n\377\a\342\200\256x\n"
        job = cluster.submit("--name", MARKUP, "--", "printf", output)
        page.go(f"jobs?search=planted {job}")
        page.sees(".job-list tr", MARKUP, f"printf '{MARKUP}")
        page.click(JOB_IDS)
        page.expect(OUTPUT, [MARKUP, "red", "99%", "\ufffd\u2407\\u202ex"])
        page.sees("h1", MARKUP)
        page.sees("pre.command", output)
        self.assertEqual(page.driver.title, f"{MARKUP} #{job} · Berth")

    def test_a_name_reorders_nothing_around_it(self):
        job = self.hold("--name", "\u202e\u200f\u05d0\u05d1")
        page.go(f"jobs/{job}")
        page.sees("h1", "\\u202e\\u200f\u05d0\u05d1")
        name_and_id = """const name = document.createRange();
            name.selectNode(document.querySelector('h1 .muted').parentNode.firstChild);
            return [name, document.querySelector('h1 .muted')].map(it => it.getClientRects())
                .map(boxes => Math.max(...[...boxes].map(box => box.left)))"""
        name, number = page.script(name_and_id)
        self.assertLess(name, number)
        page.go(f"jobs?search={job}")
        page.find(JOB_IDS)
        self.assertNotRegex(page.each("main", "it.outerHTML")[0], "[\u202e\u200f]")
        fetch = """const [job, done] = arguments;
            const headers = {Authorization: `Bearer ${sessionStorage.getItem('berth-token')}`};
            fetch(`api/v1/jobs/${job}`, {headers}).then(it => it.text()).then(done)"""
        self.assertIn("\\u202e\\u200f\u05d0", page.driver.execute_async_script(fetch, job))

    @unittest.skipUnless(os.geteuid() == 0, "only root can be two users")
    def test_another_user_sees_a_job_but_neither_its_output_nor_its_buttons(self):
        job = cluster.submit("--gpu", "1", "--", "sh", "-c", "echo secret; sleep 600")
        own = cluster.berth_as(NOBODY, "submit", "--gpu", "1", "--", "sleep", "600")
        self.sign_in_with(cluster.berth_as(NOBODY, "token"))
        colour = "getComputedStyle(it).backgroundColor"
        page.until("two colours", lambda: len(set(page.each(".part", colour))) == 2)
        page.go(f"jobs/{job}")
        page.sees(card("Output"), f"Only {ME} and admins")
        page.sees(card("Details"), "1 GPU", f"Only {ME} and admins see its command")
        self.assertFalse({"Command", "Folder"} & set(page.texts(".facts dt")))
        page.expect(".heading button", [])
        page.go("nodes/node-1")
        page.sees(".device-list", "gpu0")
        page.expect("main button", [])
        page.go("jobs?own=true")
        page.expect(JOB_IDS, [f"#{own}"])
        page.click(JOB_IDS)
        page.expect(".heading button", ["Cancel job"])


class Frame(OnPage):
    def test_works_by_keyboard_alone(self):
        older, newer = self.hold("--name", "typed"), self.hold("--name", "typed")
        page.find(".node")
        page.press("j", Keys.ARROW_RIGHT, Keys.ENTER)
        page.expect("h1", ["node-2"])
        page.press("u")
        page.find(".map")
        page.press("3")
        page.expect("h1", ["Queues"])
        page.press("2")
        page.find("#search")
        page.press("/", "typed")
        page.expect(JOB_IDS, [f"#{newer}", f"#{older}"])
        page.press(Keys.ARROW_DOWN, Keys.ARROW_DOWN)
        newest = self.hold("--name", "typed")
        page.sees(JOB_IDS, f"#{newest}")
        page.expect(":focus", [f"#{older}"])
        page.press(Keys.ENTER)
        page.sees(".heading", f"#{older}", "Running")
        page.press(Keys.TAB, Keys.TAB)
        page.expect(":focus", ["Cancel job"])
        page.press(Keys.ENTER, Keys.TAB, Keys.ENTER)
        page.sees(".heading", "Cancelled")
        page.driver.back()
        page.expect(":focus", [f"#{older}"])
        page.press("?")
        page.sees("dialog", "Keyboard")
        page.press(Keys.ESCAPE)
        page.expect("dialog[open]", [])

    def test_follows_the_system_theme_until_told_otherwise(self):
        is_dark = "Number(getComputedStyle(it).backgroundColor.match(/\\d+/)) < 128"
        page.prefer("dark")
        page.expect("body", [True], is_dark)
        page.prefer("light")
        page.expect("body", [False], is_dark)
        page.press("t", "t")
        page.driver.refresh()
        page.expect("body", [True], is_dark)
        page.click("[aria-label='Theme: dark']")
        page.expect("body", [False], is_dark)

    def test_no_view_is_wider_than_a_phone(self):
        job = self.hold("--name", "n" * 100, "--gpu", "1")
        self.addCleanup(page.driver.execute_cdp_cmd, "Emulation.clearDeviceMetricsOverride", {})
        page.resize(390, 800)
        for route in ["", "nodes/node-2", "queues", "jobs", f"jobs/{job}"]:
            page.go(route)
            page.find("main :is(.card, .node)")
            page.expect("html", [0], "it.scrollWidth - it.clientWidth")

    def test_outlasts_the_scheduler_and_misses_no_output(self):
        self.failing_requests = "net::ERR_|503"
        gate = Gate(cluster)
        job = cluster.submit("--", "sh", "-c", f"echo before; {after(gate)}; echo meanwhile")
        page.go(f"jobs/{job}")
        page.expect(OUTPUT, ["before"])
        page.sees(".heading", "Running")
        self.addCleanup(cluster.up)
        cluster.kill()
        page.sees(".alarms", "The scheduler is not answering")
        page.sees(".heading", "Running")
        gate.open()
        cluster.up()
        page.expect(OUTPUT, ["before", "meanwhile"])
        page.sees(".heading", "Succeeded")
        page.expect(".alarms", [""])

    def test_asks_for_a_token_when_its_own_is_revoked(self):
        self.failing_requests = "401"
        token = cluster.json("token")
        self.sign_in_with(token["token"])
        self.assertNotIn(token["token"], page.driver.current_url)
        page.go("queues")
        cluster.berth("token", "revoke", token["id"])
        page.sees(".sign-in", "expired or was revoked")
        page.find("#token").send_keys("berth_wrong", Keys.ENTER)
        page.sees(".sign-in", "This token is unknown")
        page.find("#token").clear()
        page.find("#token").send_keys(cluster.json("token")["url"], Keys.ENTER)
        page.expect("h1", ["Queues"])

        page.click("[aria-label='Sign out']")
        page.driver.refresh()
        page.sees(".sign-in", "berth token")


class SigningOut(OnPage):
    def setUp(self):
        super().setUp()
        self.failing_requests = "401|404"
        self.addCleanup(sign_in_afresh)
        self.first_tab = page.driver.current_window_handle
        self.tokens = []

    def new_token(self):
        self.tokens.append(cluster.json("token"))
        return self.tokens[-1]["token"]

    def new_tab(self):
        page.driver.switch_to.new_window("tab")
        tab = page.driver.current_window_handle
        self.addCleanup(self.close_tab, tab)
        open_link(self.new_token())
        return tab

    def close_tab(self, tab):
        page.driver.switch_to.window(tab)
        page.driver.close()
        page.driver.switch_to.window(self.first_tab)

    def sign_out(self):
        page.click("[aria-label='Sign out']")
        page.find(".sign-in")

    def expect_signed_out(self):
        page.find(".sign-in")
        stored = page.script("return JSON.stringify([localStorage, sessionStorage])")
        self.assertNotIn("berth_", stored)
        page.driver.refresh()
        page.find(".sign-in")

    def expect_all_revoked(self):
        ids = {token["id"] for token in self.tokens}
        page.until(
            "no token left",
            lambda: ids & {token["id"] for token in cluster.json("token", "list")},
            lambda left: not left,
        )

    def test_ends_a_remembered_token_and_those_of_links(self):
        self.sign_out()
        page.click(".sign-in label", "Stay signed in")
        page.find("#token").send_keys(self.new_token(), Keys.ENTER)
        page.find(".top")
        open_link(self.new_token())
        open_link(self.new_token())
        page.driver.refresh()
        self.sign_out()
        self.expect_signed_out()
        self.expect_all_revoked()

    def test_ends_the_tokens_of_other_tabs(self):
        open_link(self.new_token())
        self.new_tab()
        self.sign_out()
        self.expect_all_revoked()
        self.expect_signed_out()
        page.driver.switch_to.window(self.first_tab)
        self.expect_signed_out()

    def test_reaches_a_tab_that_was_elsewhere(self):
        away = self.new_tab()
        page.driver.get(f"{cluster.origin}/assets/logo.svg")
        page.driver.switch_to.window(self.first_tab)
        self.sign_out()
        page.driver.switch_to.window(away)
        page.driver.get(cluster.origin)
        self.expect_signed_out()
        self.expect_all_revoked()

    def test_says_which_token_it_could_not_revoke(self):
        self.failing_requests = "ERR_"
        open_link(self.new_token())
        self.addCleanup(cluster.up)
        cluster.kill("scheduler")
        self.sign_out()
        page.sees(".sign-in", f"berth token revoke {self.tokens[0]['id']}")
        self.assertNotIn("berth_", page.script("return JSON.stringify(sessionStorage)"))


class WithoutNodes(OnPage):
    def test_says_how_to_add_one(self):
        self.addCleanup(cluster.up)
        for node in ("node-1", "node-2"):
            cluster.kill(node)
        page.expect(".node.offline h2", ["node-1", "node-2"])
        for node in ("node-1", "node-2"):
            cluster.berth("remove-node", node)
        page.sees(".empty", "No node has joined yet")


if __name__ == "__main__":
    unittest.main()
