"""Clients that stall, drip, stay silent or never read cost the others nothing."""

import contextlib
import http.client
import resource
import select
import socket
import time

import pytest

from clipshift.service.api import server as http_server
from clipshift.service.limits import MB
from clipshift.service.store import Records
from tests.support.photos import noise
from tests.support.servers import eventually

FORM = b'--x\r\nContent-Disposition: form-data; name="images"; filename="a"\r\n\r\n'
LARGE_REPLY = 32 * MB  # more than the kernel's buffers take


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def connect(server, data=b""):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
            client.sendall(data)
            return client

        yield connect


def upload(sent, declared):
    return (
        b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n"
        b"Content-Type: multipart/form-data; boundary=x\r\n\r\n" % declared
    ) + FORM.ljust(sent, b"a")


def get(path):
    return b"GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n" % path


def read_until_closed(client):
    data = bytearray()
    with contextlib.suppress(ConnectionError):
        while chunk := client.recv(MB):
            data += chunk
    return data


def drip_until_answered(client, drop):
    with contextlib.suppress(ConnectionError):
        for _ in range(300):
            if select.select([client], [], [], 0.1)[0]:
                return
            client.sendall(drop)
        pytest.fail("the server is still listening")


def serve_large_snapshots():
    Records.snapshot = lambda *_: bytes(LARGE_REPLY)


def lose_patience():
    serve_large_snapshots()
    http_server.SHUTDOWN_GRACE = http_server.KEEP_ALIVE = 1


def test_whoever_keeps_the_server_waiting_is_cut_off(single, connect):
    server = single.start("serve", client_timeout=1, prepare=lose_patience)
    server.client.wait_until_ready()
    deaf = connect(server, get(b"/tasks/t/snapshots/s"))
    silent, stalled = connect(server), connect(server, upload(MB, 2 * MB))
    assert read_until_closed(silent) == b""
    assert read_until_closed(stalled).startswith(b"HTTP/1.1 408")

    drip_until_answered(connect(server, b"GET / HTTP/1.1\r\nEndless: "), b"a")
    drip_until_answered(connect(server, upload(MB, 2 * MB)), b"a")
    for first, drop in [(get(b"/healthz"), b"\r\n"), (upload(0, 999 * MB), b"a")]:
        answered = connect(server, first)
        reply = http.client.HTTPResponse(answered)
        reply.begin()
        reply.read()
        drip_until_answered(answered, drop)

    assert len(read_until_closed(deaf)) < LARGE_REPLY


def test_a_slow_but_steady_client_is_served(single):
    client = single.start("serve", client_timeout=2, prepare=serve_large_snapshots).client
    fields = {
        "data": {"task": client.wait_until_ready().new_task()},
        "files": {"images": noise(0, (300, 300))},
    }
    request = client.build_request("POST", "/classify", **fields)
    body = request.read()

    def slowly():
        for start in range(0, len(body), step := len(body) // 12):
            time.sleep(0.25)
            yield body[start : start + step]

    assert client.post("/classify", content=slowly(), headers=request.headers).is_success
    with client.stream("GET", "/tasks/t/snapshots/s", headers={"Connection": "close"}) as reply:
        for _ in reply.iter_bytes(LARGE_REPLY // 12):  # fails if the reply is cut short
            time.sleep(0.25)


@pytest.mark.parametrize(("count", "size"), [(4, MB), (128, MB // 32)])
def test_stalled_uploads_give_way_to_a_photo(single, connect, count, size):
    server = single.start("serve", max_pending_mb=4, client_timeout=600)
    task = server.client.wait_until_ready().new_task()
    stalled = [connect(server, upload(size - 1, size)) for _ in range(count)]
    time.sleep(1.5)
    assert server.client.post_images(task, [noise(0, (300, 300))]).is_success
    assert select.select(stalled, [], [], 60)[0][0].recv(12) == b"HTTP/1.1 429"


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))


def test_silent_connections_cannot_use_up_the_descriptors(single, connect):
    server = single.start("serve", client_timeout=600, prepare=few_descriptors)
    server.client.headers["Connection"] = "close"
    server.client.get("/healthz")
    for _ in range(200):
        connect(server)
    eventually(lambda: server.client.get("/readyz").is_success, 60)


def test_no_client_holds_up_sigterm(single, connect):
    server = single.start("serve", client_timeout=600, prepare=lose_patience)
    connect(server), connect(server, b"GET / HT"), connect(server, upload(MB, 2 * MB))
    connect(server, get(b"/tasks/t/snapshots/s")).recv(1)
    server.terminate()
    server.join(60)
    assert server.exitcode == 0
