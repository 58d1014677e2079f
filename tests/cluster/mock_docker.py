"""A mock of Docker's engine with one image: mock_docker.py SOCKET OCI_LAYOUT NAME.

As Docker 25 does, it refuses versions of the API before 1.24, and saves an image as an OCI layout
that also has Docker's manifest.json.
"""

import io
import json
import os
import re
import sys
import tarfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer

SOCKET, LAYOUT, NAME = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
INDEX = json.loads((LAYOUT / "index.json").read_text())


def blob(descriptor: dict[str, str]) -> str:
    return "blobs/" + descriptor["digest"].replace(":", "/")


MANIFEST = json.loads((LAYOUT / blob(INDEX["manifests"][0])).read_text())


def archive() -> bytes:
    layers = [blob(layer) for layer in MANIFEST["layers"]]
    entry = {"Config": blob(MANIFEST["config"]), "RepoTags": None, "Layers": layers}
    (LAYOUT / "manifest.json").write_text(json.dumps([entry]))
    saved = io.BytesIO()
    with tarfile.open(fileobj=saved, mode="w") as tar:
        for path in LAYOUT.iterdir():
            tar.add(path, path.name)
    return saved.getvalue()


class Engine(BaseHTTPRequestHandler):
    def answer(self, status: int, body: bytes | dict[str, str]) -> None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Api-Version", "1.44")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_HEAD(self) -> None:
        self.answer(200, b"")

    def do_GET(self) -> None:
        version = re.match(r"/v1\.(\d+)", self.path)
        if version and int(version[1]) < 24:
            self.answer(400, {"message": f"client version 1.{version[1]} is too old"})
        elif self.path.endswith(f"/images/{NAME}/json"):
            self.answer(200, {"Id": MANIFEST["config"]["digest"]})
        elif "/images/get" not in self.path:
            self.answer(404, {"message": "No such image"})
        elif (LAYOUT / "blobs").exists():
            print("saved", flush=True)
            self.answer(200, archive())
        else:
            self.answer(500, {"message": "the store is damaged"})

    def log_message(self, *_: object) -> None:
        pass


with ThreadingUnixStreamServer(SOCKET, Engine) as server:
    os.chmod(SOCKET, 0o666)
    print("listening", flush=True)
    server.serve_forever()
