"""Gives each measurement a folder and a confinement of its own. It fails if a target is missed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import compare, scale, soak
from bench.contenders.ours import PROGRAMS
from bench.harness import confined, percentile, require_confinement

ROOT = Path(__file__).parents[1]


def run_confined(
    arguments: list[str], capture: bool = False
) -> "subprocess.CompletedProcess[bytes]":
    # On a disk: /tmp may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        # No proxy or cloud setting reaches a peer.
        environment = {
            "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
            "HOME": folder,
            "BERTH_BIN": str(PROGRAMS),
            "PYTHONPATH": f"{ROOT}:{ROOT}/client/python/src",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        return subprocess.run(
            confined([sys.executable, "-m", "bench", "--confined", *arguments]),
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE if capture else None,
            check=False,
        )


def compare_all(names: list[str]) -> bool:
    peers = [name for name in names or compare.CONTENDERS if name in compare.CONTENDERS]
    rounds: dict[str, list[compare.Figures]] = {}
    for name in peers:
        if not compare.CONTENDERS[name].is_installed():
            print(f"{name} is skipped: it is not installed, or cannot run on this kernel")
        elif name != "berth":
            rounds[name] = []
    rounds |= {"floor": [], "berth": []}
    rivals = [name for name in rounds if name in compare.CLOSE_RIVALS]
    for name in [*rounds, *rivals * (compare.ROUNDS - 1)]:
        print(f"measuring {name}", flush=True)
        done = run_confined(["compare", name, *["--again"] * bool(rounds[name])], capture=True)
        done.check_returncode()
        rounds[name].append(json.loads(done.stdout))
    figures = {
        name: {key: percentile((one[key] for one in own if key in one), 0.5) for key in own[0]}
        for name, own in rounds.items()
    }
    for name in rivals:
        print(f"{name}, tasks a second:", *(round(one["rate"]) for one in rounds[name]))
    compare.print_table(figures)
    return compare.judge(figures)


def measure_one(name: str, again: bool) -> compare.Figures:
    Path("stamps").mkdir()
    Path("stamps").chmod(0o777)
    if name == "floor":
        return compare.measure_floor()
    return (compare.measure_again if again else compare.measure)(compare.CONTENDERS[name]())


def main() -> bool:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    kinds = parser.add_subparsers(dest="kind", required=True)
    comparison = kinds.add_parser("compare", help=compare.__doc__)
    comparison.add_argument("--again", action="store_true", help=argparse.SUPPRESS)
    comparison.add_argument(
        "names", nargs="*", metavar="PEER", help=f"only these: {', '.join(compare.CONTENDERS)}"
    )
    kinds.add_parser("scale", help=scale.__doc__).add_argument(
        "names", nargs="*", metavar="PART", help=f"only these: {', '.join(scale.PARTS)}"
    )
    kinds.add_parser("soak", help=soak.__doc__).add_argument("--tasks", type=int, default=200_000)
    wanted = parser.parse_args(sys.argv[1:] or ["compare"])
    known = {*compare.CONTENDERS, "floor"} if wanted.kind == "compare" else set(scale.PARTS)
    if unknown := set(getattr(wanted, "names", ())) - known:
        parser.error(f"there is no {unknown.pop()}; choose from {', '.join(sorted(known))}")
    if not wanted.confined:
        return (
            compare_all(wanted.names)
            if wanted.kind == "compare"
            else run_confined(sys.argv[1:]).returncode == 0
        )
    require_confinement()
    if wanted.kind == "compare":
        print(json.dumps(measure_one(wanted.names[0], wanted.again)))
        return True
    return scale.measure(wanted.names) if wanted.kind == "scale" else soak.measure(wanted.tasks)


sys.exit(0 if main() else 1)
