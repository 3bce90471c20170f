"""The main path in Firefox. Playwright cannot drive Debian's, so this speaks WebDriver BiDi."""

import contextlib
import itertools
import json
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

from tests.support.console import KEY, PATIENCE, labels, swatches
from tests.support.servers import eventually, free_port, running

ENTER, TAB = "\ue007", "\ue004"
# Under remote control it turns off most of this by itself, but only once it has started.
NO_BACKGROUND_TRAFFIC = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
}


class Tab:
    def __init__(self, socket):
        self.socket, self.numbers, self.faults = socket, itertools.count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.id = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.numbers), "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(PATIENCE / 1000)))["type"] == "event":
            if reply["params"]["level"] == "error":
                self.faults.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def wait_for(self, expression):
        """The value of the expression, once that is true."""
        call = {"expression": expression, "target": {"context": self.id}, "awaitPromise": False}

        def value():
            result = self.send("script.evaluate", **call).get("result", {})
            return result.get("value") and result

        return eventually(value, PATIENCE / 1000)

    def see(self, text):
        self.wait_for(f"document.body.innerText.includes({text!r})")

    def find(self, selector):
        return {"sharedId": self.wait_for(f"document.querySelector({selector!r})")["sharedId"]}

    def click(self, selector):
        origin = {"type": "element", "element": self.find(selector)}
        press = [{"type": step, "button": 0} for step in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *press])

    def type(self, keys):
        self._act(
            "key", [{"type": step, "value": k} for k in keys for step in ("keyDown", "keyUp")]
        )

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.id, actions=[source])


@pytest.fixture
def tab(tmp_path_factory):
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs firefox on PATH")
    profile, port = tmp_path_factory.mktemp("firefox"), free_port()
    settings = (f'user_pref("{k}", {json.dumps(v)});\n' for k, v in NO_BACKGROUND_TRAFFIC.items())
    (profile / "user.js").write_text("".join(settings))

    def connected():
        with contextlib.suppress(OSError):
            return connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=None)

    command = [firefox, "--headless", "--profile", profile, f"--remote-debugging-port={port}"]
    with running(command, stdout=subprocess.DEVNULL), eventually(connected) as socket:
        yield Tab(socket)


def test_a_task_is_made_sent_images_and_taught(server, tab, tmp_path):
    tab.send("browsingContext.navigate", context=tab.id, url=server.url, wait="complete")
    tab.click("[type=password]")
    tab.type(KEY + ENTER)
    tab.click(".blank:not([hidden]) > .primary")
    tab.type(f"colours{TAB}red; blue")
    tab.see("Read as 2 classes")
    tab.click("dialog .primary")

    for name, data in swatches(2).items():
        (tmp_path / name).write_bytes(data)
    files = [str(path) for path in tmp_path.iterdir()]
    tab.send("input.setFiles", context=tab.id, element=tab.find("[multiple]"), files=files)
    tab.wait_for("document.querySelectorAll('.card img')[1].naturalWidth")
    tab.click(".tabs [href$=teach]")
    tab.see("What is this?")
    tab.type("12")
    tab.see("2 labels saved")
    assert (sorted(labels(server, "colours")), tab.faults) == (["blue", "red"], [])
