"""Makes docs/images/map.png from a real cluster. Run it as root; docs/web.md has the command.

The devices are stand-ins, and so are their readings. The users exist only in the mount namespace
that this script makes for itself.
"""

import ctypes
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

from browser import CHECKOUT, Browser, Cluster

CLONE_NEWNS = 0x20000
USERS = {"genomics": 62001, "robotics": 62002, "speech": 62003, "vision": 62004}
QUEUES = """
queues:
  default: {guarantee: {gpu: 6}, ceiling: {gpu: 14}}
  research: {guarantee: {gpu: 12}, user_limit: {gpu: 10}, weight: 2}
"""
# For each node, the utilisation of its GPUs. None is a card that has failed.
GPUS = {
    "node-1": [97, 95, 98, 96, 91, 93, 88, 92],
    "node-2": [84, 86, 61, 42, 12, 0, None, 0],
    "node-3": [77, 74, 0],
    "node-4": [0, 0, 0],
}
# The user, the job's name, its node and what it asks for.
JOBS = [
    ("vision", "detector", "node-1", "--gpu 4 --cpu 24 --queue research"),
    ("speech", "conformer", "node-1", "--gpu 4 --cpu 16 --queue research"),
    ("robotics", "policy", "node-2", "--gpu 2 --cpu 8"),
    ("vision", "notebook", "node-2", "--gpu 0.5 --cpu 2"),
    ("genomics", "embeddings", "node-2", "--gpu 0.5 --cpu 2"),
    ("speech", "decode", "node-2", "--gpu 0.25 --cpu 2"),
    ("robotics", "replay", "node-2", "--gpu 0.5 --cpu 2"),
    ("genomics", "notebook", "node-2", "--gpu 0.3 --cpu 1"),
    ("genomics", "fold", "node-3", "--gpu 2 --cpu 12 --queue research"),
    ("genomics", "align", "node-3", "--fpga 1 --cpu 4 --bitstream aligner"),
    ("robotics", "lidar", "node-4", "--fpga 1 --cpu 4 --bitstream lidar-filter"),
    ("vision", "pretrain", "node-1", "--gpu 6 --cpu 32 --queue research"),
]


def keep_mounts_private():
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) != 0:
        raise SystemExit("cannot make a mount namespace; run this as root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def add_users(cluster):
    accounts = "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in USERS.items())
    (cluster.dir / "passwd").write_text(Path("/etc/passwd").read_text() + accounts)
    subprocess.run(["mount", "--bind", cluster.dir / "passwd", "/etc/passwd"], check=True)


def add_gpus(cluster, node):
    def gpu(number, load):
        reading = {"reason": "uncorrectable ECC error"} if load is None else {"utilization": load}
        model = {"model": "Stand-in GPU", "memory_mib": 81920, "numa_node": number // 4}
        return {"id": f"gpu{number}", "kind": "gpu", **model, **reading}

    file = cluster.dir / f"{node}.yaml"
    settings = file.read_text()
    if len(GPUS[node]) > 4:
        settings = settings[: settings.index("  static:")]
    file.write_text(f"image_library: {cluster.dir}\n{settings}")
    cluster.list_devices(node, [gpu(number, load) for number, load in enumerate(GPUS[node])])
    cluster.kill(node)


def busy_cluster(stack):
    cluster = Cluster("--nodes", len(GPUS), "--demo-fpgas", "1", "--cpus", "64")
    stack.callback(cluster.down)
    add_users(cluster)
    for node in GPUS:
        add_gpus(cluster, node)
    for image in ("aligner", "lidar-filter"):
        (cluster.dir / f"{image}.aocx").write_text(image)
    cluster.configure(QUEUES)
    for user, name, node, needs in JOBS:
        flags = ["--name", name, "--constraint", f"node={node}", *needs.split()]
        cluster.berth_as(USERS[user], "submit", *flags, "--", "sleep", "3600")
    cluster.berth("drain", "node-4", "--device", "gpu2", "--reason", "new fan")
    return cluster


def main():
    keep_mounts_private()
    with ExitStack() as stack:
        cluster = busy_cluster(stack)
        page = stack.enter_context(closing(Browser()))
        page.resize(1320, 800)
        page.driver.get(cluster.berth("token", "--url").strip())
        page.expect(".tile .image", ["aligner", "lidar-filter"])
        page.sees(".figure", f"{len(JOBS) - 1} running")
        page.resize(1320, page.script("return document.body.offsetHeight"))
        page.driver.save_screenshot(str(CHECKOUT / "docs/images/map.png"))


if __name__ == "__main__":
    main()
