"""A gateway of a test's own, and the unmodified E2B clients' way to it."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support import TIMEOUT, output_of, wait_until

KEY = "e2b_" + "5a" * 20
COMMAND = [sys.executable, "-m", "pinfold.gateway"]


def add_key(file, name, *flags):
    return output_of([*COMMAND, "add-key", name, "--keys", file, *flags]).strip()


class Gateway:
    def __init__(self, folder, *flags, key=KEY, listen="127.0.0.1:0", **process):
        self._argv = [*COMMAND, "--state", Path(folder, "gateway.sqlite"), *flags]
        self._listen, self.key, self._options = listen, key, process

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile()
        options = dict(self._options)
        env = {**options.pop("env", os.environ), "PINFOLD_GATEWAY_KEY": self.key or ""}
        self.process = subprocess.Popen(
            [*self._argv, "--listen", self._listen], stderr=self._log, env=env, **options
        )

        def listening():
            assert self.process.poll() is None, self.said
            return re.search(r"listening on (\S+:(\d+))", self.said)

        self.url, port = wait_until(listening).groups()
        self.port = int(port)
        self._listen = f"127.0.0.1:{port}"
        return self

    def __exit__(self, *_):
        self.process.terminate()
        status, said = self.process.wait(TIMEOUT), self.said
        self._log.close()
        assert status in (0, -signal.SIGKILL) and "Traceback" not in said, said

    @property
    def said(self):
        return Path(self._log.name).read_text()

    def options(self, key=None):
        return {"api_key": key or self.key, "api_url": self.url, "sandbox_url": self.url}

    def request(self, method, path, body=None, **headers):
        """Returns the status and the body. A header's name has _ for -."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        data = body if isinstance(body, (bytes, type(None))) else json.dumps(body)
        try:
            connection.request(
                method, path, data, {name.replace("_", "-"): value for name, value in headers.items()}
            )
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


def log_of(daemon):
    return "".join(file.read_text() for file in (daemon.socket.parent / "state/audit").glob("*.jsonl"))
