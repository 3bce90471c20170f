import socket
import subprocess

import pytest

from benchmarks import stand_in
from clipshift.service import limits
from tests.support.photos import noise
from tests.support.servers import CLIPSHIFT, Client, environment, error_of, serving

KEYS = {"api_key": "new-key,old-key", "classify_key": "sender", "metrics_key": "scraper"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with serving([stand_in.backbone()], data_dir=tmp_path_factory.mktemp("data"), **KEYS) as client:
        yield client


def status_for_headers_alone(client, *headers):
    """The status of a POST whose body never comes."""
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
        lines = ["POST /classify HTTP/1.1", "Host: localhost", *headers, "", ""]
        connection.sendall("\r\n".join(lines).encode())
        return int(connection.recv(12).split()[1])


@pytest.mark.parametrize(
    ("key", "tasks", "classify", "metrics"),
    [
        (None, 401, 401, 401),
        ("wrong", 401, 401, 401),
        ("new-key,old-key", 401, 401, 401),
        ("new-key", 200, 200, 200),
        ("old-key", 200, 200, 200),
        ("sender", 403, 200, 403),
        ("scraper", 403, 403, 200),
    ],
)
def test_each_key_opens_its_own_routes(keyed, key, tasks, classify, metrics):
    with Client(keyed.url, key) as caller:
        assert caller.get("/tasks").status_code == tasks
        assert caller.post_images(keyed.new_task(), [noise(0)]).status_code == classify
        assert caller.get("/metrics").status_code == metrics
        assert all(
            caller.get(p).is_success for p in ("/healthz", "/readyz", "/docs", "/openapi.json")
        )


def test_the_key_and_the_size_are_checked_before_the_body(keyed):
    assert status_for_headers_alone(keyed, "Content-Length: 1000") == 401
    too_long = f"Content-Length: {limits.REQUEST_BYTES + 1}"
    assert status_for_headers_alone(keyed, "Authorization: Bearer sender", too_long) == 413


def test_a_body_that_declares_no_length_meets_the_same_limit(keyed):
    chunks = (b" " * limits.MB for _ in range(limits.SPEC_BYTES // limits.MB + 1))
    assert error_of(keyed.post("/tasks", content=chunks)) == (413, "request_too_large")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_key_other_sites_are_refused(client, headers, status):
    assert client.get("/tasks", headers=headers).status_code == status


def test_a_public_address_needs_a_key():
    command = [CLIPSHIFT, "serve", "--host", "0.0.0.0"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1
    assert "CLIPSHIFT_API_KEY" in result.stderr


def test_callers_cannot_add_metric_labels_or_headers(keyed):
    response = keyed.get("/tasks/made-up%0A", headers={"X-Request-Id": "a b"})
    keyed.get("/made-up")
    assert "made-up" not in keyed.get("/metrics").text
    assert len(response.headers["x-request-id"]) == 32
    assert keyed.get("/tasks", headers={"X-Request-Id": "r-1"}).headers["x-request-id"] == "r-1"
    assert error_of(keyed.get("/made-up")) == (404, "not_found")
