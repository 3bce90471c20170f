"""Passwords and failovers."""

import contextlib
import re
import select
import socket
import socketserver
import subprocess
import threading
from urllib.parse import quote

import pytest
from redis.connection import parse_url

from clipshift.service.redis_url import normalised
from clipshift.service.settings import Settings
from tests.support.photos import noise
from tests.support.servers import CLIPSHIFT, RedisServer, environment, error_of, eventually

PASSWORDS = ["a/b", "a#b", "a?b=c", "12/3", "a@b:c", "@", "[a]", "100%", "a b+ü"]


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("user", ["", "default"])
def test_a_password_is_taken_as_typed_or_encoded(user, password):
    for address in ("127.0.0.1:7000/2", "[::1]:7000?db=2"):
        for form in (password, quote(password, safe="")):
            found = parse_url(normalised(f"redis://{user}:{form}@{address}"))
            assert (found["password"], found["port"], found["db"]) == (password, 7000, 2)


@pytest.mark.parametrize(
    "url",
    [
        "redis://127.0.0.1",
        "redis://:6379/",
        "rediss://me:pw@some_host.local:1/2?ssl_ca_certs=/a@b",
        "redis://127.0.0.1:1/0?password=a@b",
        "unix:///run/a@b.sock?db=1",
        "unix://:pw@/run/redis.sock",
    ],
)
def test_a_proper_url_keeps_its_meaning(url):
    assert parse_url(normalised(url)) == parse_url(url)


def test_the_password_setting_is_literal_and_a_urls_own_wins():
    urls = {"redis_url": "redis://127.0.0.1", "store_url": "redis://:own@127.0.0.1"}
    settings = Settings(redis_password="%41", **urls)
    assert parse_url(settings.redis_url)["password"] == "%41"
    assert parse_url(settings.store_url)["password"] == "own"
    assert "own" not in repr(settings)


def test_a_service_runs_with_an_awkward_password(cluster):
    cluster.queue.client.config_set("requirepass", password := "sec/ret#wo?rd")
    url = cluster.queue.url.replace("//", f"//:{password}@")
    client = cluster.start("serve", redis_url=url).client.wait_until_ready()
    assert client.post_images(client.new_task(), [noise(0)]).is_success


@pytest.mark.parametrize("ending", ["@{address}", "@{address}x", "@{address}?nonsense=1", ""])
def test_no_error_shows_part_of_a_password(redis_server, ending):
    redis_server.client.config_set("requirepass", "another")
    url = "redis://:alpha/bravo#delta?echo" + ending.format(address=redis_server.url[8:])
    command = [CLIPSHIFT, "api", "--port", "0", "--redis-url", url]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120)
    assert done.stderr.startswith("Error:")
    assert not re.search("alpha|bravo|delta|echo", done.stdout + done.stderr)


class Endpoint(socketserver.ThreadingTCPServer):
    """A managed Redis's address: new connections go to the primary, and open ones stay put."""

    daemon_threads = True

    def __init__(self, primary):
        super().__init__(("127.0.0.1", 0), None)
        self.primary, self.url = primary, f"redis://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(self.primary.address) as server:
            peer = {client: server, server: client}
            while True:
                source = select.select(list(peer), [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                peer[source].sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.mark.parametrize("role", ["store", "queue"])
def test_a_failover_shows_in_readiness_and_then_heals(cluster, role):
    old, new = getattr(cluster, role), cluster.enter_context(RedisServer(cluster.folder / "new"))
    old.client.config_set("repl-diskless-sync-delay", 0)
    new.client.replicaof(*old.address)
    endpoint = cluster.enter_context(Endpoint(old))
    setting = {"store_url" if role == "store" else "redis_url": endpoint.url}
    cluster.start("worker", **setting)
    api = cluster.start("api", **setting).client.wait_until_ready()
    task = api.new_task(method="swapprompt")
    api.teach(task, [noise(0)])
    old.client.set("caught up", 1)
    eventually(lambda: new.client.get("caught up"))

    new.client.replicaof("NO", "ONE")
    old.client.replicaof(*new.address)
    eventually(lambda: api.get("/readyz").status_code == 503, 30)
    assert error_of(api.post_images(task, [noise(1)])) == (503, "unavailable")

    endpoint.primary = new
    eventually(lambda: api.post_images(task, [noise(1)]).is_success, 60)
    assert api.adapt(task)["images_seen"] == 2
    assert api.get("/readyz").is_success
