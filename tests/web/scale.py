"""Times the page against a real scheduler with 1,000 simulated nodes and 100,000 waiting jobs."""

import json
import subprocess
from contextlib import ExitStack, closing
from statistics import median

from browser import BIN, Browser, Cluster

NODES = 1000
PENDING = 100_000
ROUNDS = 3

# Does something in the page, and gives the milliseconds until a condition holds and is painted.
TIMED = """
const [action, condition, done] = [() => {%s}, () => %s, arguments[0]];
const all = (selector) => document.querySelectorAll(selector);
const type = (text) => {
  Object.assign(all('#search')[0], {value: text}).dispatchEvent(new Event('input'));
};
const began = performance.now();
action();
(function check() {
  if (!condition()) return setTimeout(check, 5);
  requestAnimationFrame(() => setTimeout(() => done(performance.now() - began)));
})();
"""
WHOLE_MAP = f"all('a.node').length > {NODES}"
STEPS = {
    "open the map": ("location.hash = '#/'", WHOLE_MAP),
    "colour it by job": (
        "Object.assign(all('select')[0], {value: 'job'}).dispatchEvent(new Event('change'))",
        "all('.chip')[0].textContent.includes('Job')",
    ),
    "filter it": ("type('99')", "all('.matches').length"),
    "open the job list": ("location.hash = '#/jobs'", "all('tbody tr').length === 50"),
    "search all jobs in vain": ("type('nothing')", "all('.empty').length"),
    "open a waiting job": (f"location.hash = '#/jobs/{PENDING}'", "all('.callout').length"),
}


def loaded_cluster(stack):
    cluster = Cluster("--demo-gpus", "1")
    stack.callback(cluster.down)
    cluster.configure()
    cluster.berth("drain", "node-1")  # It is real, and would run the simulated jobs.
    words = [BIN / "berth-load", "--nodes", str(NODES), "--pending", str(PENDING)]
    load = stack.enter_context(subprocess.Popen(words, env=cluster.env, stdout=subprocess.PIPE))
    stack.callback(forget_jobs, cluster)
    stack.callback(load.kill)
    next(line for line in load.stdout if json.loads(line)["full"])
    drain = stack.enter_context(
        subprocess.Popen(["cat"], stdin=load.stdout, stdout=subprocess.DEVNULL)
    )
    stack.callback(drain.kill)
    return cluster


def forget_jobs(cluster):
    """Or `berth down` would cancel them one by one."""
    cluster.kill("node-1")
    cluster.kill()
    for daemon in ("scheduler", "node-1"):
        (cluster.dir / daemon).rename(cluster.dir / f"old-{daemon}")


def main():
    with ExitStack() as stack:
        cluster = loaded_cluster(stack)
        page = stack.enter_context(closing(Browser()))
        page.driver.get(cluster.berth("token", "--url").strip())
        page.find(".top")
        times = {name: [] for name in STEPS}
        for _ in range(ROUNDS):
            page.go("nowhere")
            page.driver.refresh()
            page.find(".empty")
            for name, step in STEPS.items():
                times[name].append(page.driver.execute_async_script(TIMED % step))
        for name, taken in times.items():
            print(f"{name}: {median(taken):.0f} ms ({min(taken):.0f} to {max(taken):.0f})")


if __name__ == "__main__":
    main()
