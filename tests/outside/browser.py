"""Headless Chromium, driven over its debugging pipe."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

from person import needs
from project_site import wait_for


class Page:
    def __init__(self, orders, answers):
        self.orders, self.answers, self.rest, self.last_id, self.session = orders, answers, b"", 0, {}
        target = self.ask("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.ask("Target.attachToTarget", targetId=target, flatten=True)

    def ask(self, method, **params):
        self.last_id += 1
        order = {"id": self.last_id, "method": method, "params": params, **self.session}
        os.write(self.orders, json.dumps(order).encode() + b"\0")
        while True:
            while b"\0" not in self.rest:
                data = os.read(self.answers, 1 << 20)
                assert data
                self.rest += data
            message, self.rest = self.rest.split(b"\0", 1)
            if (answer := json.loads(message)).get("id") == self.last_id:
                return answer["result"]

    def open(self, url):
        self.ask("Page.navigate", url=url)
        wait_for(lambda: self.value("location.href != 'about:blank' && document.readyState == 'complete'"))

    def value(self, expression):
        answer = self.ask("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({selector!r}).innerText")

    def search(self, text):
        self.value(f"""{{const box = document.getElementById('text'); box.value = {text!r};
            box.dispatchEvent(new Event('input', {{bubbles: true}}))}}""")


@contextmanager
def browser(folder):
    needs(shutil.which("chromium"), "Chromium")
    (theirs_in, orders), (answers, theirs_out) = os.pipe(), os.pipe()
    # It finds no host but the loopback, so it cannot call home.
    script = """exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
        --disable-component-update --no-proxy-server \
        '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
        --window-size=1400,1300 --remote-debugging-pipe 3<&0 4>&1 </dev/null >/dev/null 2>&1"""
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    with subprocess.Popen(
        ["sh", "-c", script], stdin=theirs_in, stdout=theirs_out, env=environment
    ) as process:
        os.close(theirs_in)
        os.close(theirs_out)
        try:
            yield Page(orders, answers)
        finally:
            process.terminate()
            os.close(orders)
            os.close(answers)
