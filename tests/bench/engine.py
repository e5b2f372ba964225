"""The Docker Engine's own exec API, as a peer to measure against."""

from __future__ import annotations

import http.client
import json
import os
import socket
from typing import Any

from tasks import own_env


class Engine(http.client.HTTPConnection):
    def __init__(self) -> None:
        super().__init__("localhost")

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://"))

    def call(self, method: str, path: str, body: object = None) -> bytes:
        self.request(
            method, path, None if body is None else json.dumps(body), {"Content-Type": "application/json"}
        )
        response = self.getresponse()
        content = response.read()
        if response.status >= 300:
            raise RuntimeError(content.decode())
        return content

    def get(self, path: str) -> Any:
        return json.loads(self.call("GET", path))

    def only_container_of(self, state_dir: str) -> str:
        (found,) = [c for c in self.get("/containers/json") if c["Labels"].get("pinfold.daemon") == state_dir]
        return str(found["Id"])

    def run(self, container: str, argv: list[str]) -> None:
        """The three calls that it takes to get a command's output and its exit code."""
        env = [f"{key}={value}" for key, value in own_env().items()]
        config = {"Cmd": argv, "Env": env, "AttachStdout": True, "AttachStderr": True}
        execution = json.loads(self.call("POST", f"/containers/{container}/exec", config))["Id"]
        self.call("POST", f"/exec/{execution}/start", {})
        if self.get(f"/exec/{execution}/json")["ExitCode"] != 0:
            raise RuntimeError(f"{argv[0]} failed")
