"""Installs each library as its user would, and runs its example away from the checkout."""

import os
import re
import shutil
import sys
import unittest
from pathlib import Path

from harness import BIN, CHECKOUT, OnCluster, must

BUILD = Path(os.environ.get("BERTH_BUILD", BIN.parent))
PACKAGE = CHECKOUT / "client/python"


class Examples(OnCluster):
    def check_example(self, *command):
        env = {name: value for name, value in self.cluster.env.items() if name != "PYTHONPATH"}
        output = must(*command, env=env, cwd=self.cluster.dir)
        self.assertRegex(output, r"node-1 has \S+, 1(\.0)? free")
        self.assertIn("event 5: ended", output)
        self.assertIn(f"the job succeeded on {self.cluster.dir}/", output)
        self.assertIn("the squares add up to 204", output)

    @unittest.skipIf(os.environ.get("BERTH_BUILD_TYPE") == "Sanitize", "it needs a plain library")
    def test_cpp(self):
        prefix, project = self.cluster.dir / "prefix", self.cluster.dir / "project"
        must("cmake", "--install", BUILD, "--component", "dev", "--prefix", prefix)
        includes = re.findall("#include (.*)", (prefix / "include/berth/client.hpp").read_text())
        self.assertEqual([name for name in includes if not re.fullmatch(r"<\w+>", name)], [])
        must("protoc", "-I", prefix / "share/berth", "-o", os.devnull, "proto/wire.proto")

        shutil.copytree(CHECKOUT / "client/examples/cpp", project)
        options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
        must("cmake", "-G", "Ninja", "-S", project, "-B", project / "build", *options)
        must("cmake", "--build", project / "build")
        self.check_example(project / "build/squares")
        self.assertEqual(
            must(project / "build/queues", env=self.cluster.env), "default has 0 jobs\n"
        )

    def test_python_from_a_git_url(self):
        clone, venv = self.cluster.dir / "clone", self.cluster.dir / "venv"
        leftovers = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
        shutil.copytree(PACKAGE, clone / "client/python", ignore=leftovers)
        git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "The package"]):
            must(*git, *step)
        must(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", venv)
        python = [venv / "bin/python", "-I"]
        url = f"git+file://{clone}#subdirectory=client/python"
        must(
            *python, "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", url
        )
        shutil.rmtree(clone)

        self.assertTrue(any(venv.glob("lib/*/site-packages/berth/py.typed")))
        version = must(*python, "-c", "import importlib.metadata as m; print(m.version('berth'))")
        self.assertIn(version.strip(), self.cluster.berth("--version"))
        example = shutil.copy(CHECKOUT / "client/examples/python/squares.py", self.cluster.dir)
        self.check_example(*python, example)

    def test_the_python_messages_are_those_of_the_proto_files(self):
        must(CHECKOUT / "scripts/python-messages", self.cluster.dir)
        for module in ("berth/_pb/model_pb2.py", "berth/_pb/wire_pb2.py"):
            current = (self.cluster.dir / module).read_text()
            self.assertTrue(
                current == (PACKAGE / "src" / module).read_text(), "run scripts/python-messages"
            )


if __name__ == "__main__":
    unittest.main()
