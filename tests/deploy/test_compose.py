"""No Docker engine is needed: the files are resolved, and their commands run as plain processes."""

import contextlib
import json
import re
import shutil
import subprocess
import sys

import httpx
import pytest
import yaml

from tests.support.photos import jpeg
from tests.support.servers import (
    CLIPSHIFT,
    ROOT,
    Client,
    environment,
    eventually,
    free_port,
    running,
)


def output_of(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, check=True, env=environment(), **options
    ).stdout


@pytest.fixture
def project(tmp_path):
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    for name in ("docker-compose.yml", "docker-compose.gpu.yml", "Makefile"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def services_of(project, *make_options):
    output_of("make", "up", "COMPOSE=true", *make_options, cwd=project)
    config = output_of("docker-compose", "config", "--format=json", cwd=project)
    return json.loads(config.replace("$$", "$"))["services"]


def test_there_is_no_default_secret_and_secrets_are_written_once(project):
    with pytest.raises(subprocess.CalledProcessError):
        output_of("docker-compose", "config", cwd=project)
    keys = {services_of(project)["api"]["environment"]["CLIPSHIFT_API_KEY"] for _ in range(2)}
    assert [len(key) for key in keys] == [48]
    assert (project / ".env").stat().st_mode & 0o077 == 0


def test_only_the_api_is_published_beyond_loopback(project):
    services = services_of(project, "GPU=1")
    published = {
        name: [p.get("host_ip") for p in s["ports"]] for name, s in services.items() if "ports" in s
    }
    assert published == {"api": [None], "prometheus": ["127.0.0.1"], "grafana": ["127.0.0.1"]}
    assert all("healthcheck" in service for service in services.values())


def test_plain_compose_commands_follow_the_last_make_up(project):
    assert services_of(project, "GPU=1")["worker"]["build"]["args"] == {"TORCH": "cuda"}
    assert "args" not in services_of(project)["worker"]["build"]


def test_the_commands_and_the_prometheus_config_run(project):
    keys = "CLIPSHIFT_API_KEY=key\nCLIPSHIFT_METRICS_KEY=old,new\n"  # during a rotation
    (project / ".env").write_text(f"{keys}REDIS_PASSWORD=a/b#c?d%41\nGRAFANA_PASSWORD=other\n")
    services = services_of(project)
    ports = {"queue": 6379, "store": 6379, "api": 8000, "worker": 9101, "prometheus": 9090}
    free = {name: free_port() for name in ports}
    shutil.copytree(ROOT / "deploy" / "prometheus", project / "etc")
    paths = {"/etc/prometheus": "etc", "=/prometheus": "=tsdb", "/run/secrets": str(project)}

    def local(text, own=None):
        """What Docker would provide, as addresses and folders on this machine."""
        for name, port in ports.items():
            text = text.replace(f"{name}:{port}", f"127.0.0.1:{free[name]}")
        for inside, outside in paths.items():
            text = text.replace(inside, outside)
        text = (
            re.sub(rf"\b{ports[own]}$|(?<=:){ports[own]}\b", str(free[own]), text) if own else text
        )
        return text.replace("0.0.0.0", "127.0.0.1")

    config = yaml.safe_load(local((project / "etc" / "prometheus.yml").read_text()))
    config["scrape_configs"][1].pop("dns_sd_configs")
    config["scrape_configs"][1]["static_configs"] = [{"targets": [local("worker:9101")]}]
    (project / "etc" / "prometheus.yml").write_text(yaml.safe_dump(config))

    with contextlib.ExitStack() as stack:
        for name in ports:
            service = services[name]
            entrypoint = [CLIPSHIFT] if "build" in service else service.get("entrypoint") or []
            command = [local(part, name) for part in (*entrypoint, *service["command"])]
            if command[0] == "redis-server":
                command += ["--bind", "127.0.0.1"]
            variables = {key: local(value) for key, value in service.get("environment", {}).items()}
            variables["CLIPSHIFT_MODEL"] = "ViT-B-32"
            (project / name).mkdir()
            folder = project / name if command[0] == "redis-server" else project
            stack.enter_context(running(command, variables, cwd=folder))
            check = [
                sys.executable if part == "python" else local(part, name)
                for part in service["healthcheck"]["test"][1:]
            ]
            eventually(
                lambda c=check, v=variables: (
                    not subprocess.run(
                        c, env=environment(**v), capture_output=True, check=False
                    ).returncode
                ),
                pause=2,
            )

        client = stack.enter_context(Client(local("http://api:8000"), "key"))
        task = client.wait_until_ready().new_task(method="swapprompt")
        assert client.classify(task, [jpeg("cat")], adapt="before")["results"][0]["label"] == "cat"

        def scraped(query):
            reply = httpx.get(local("http://prometheus:9090/api/v1/query"), params={"query": query})
            return reply.json()["data"]["result"]

        assert eventually(lambda: scraped(f'clipshift_task_version{{task="{task}"}} == 1'))
        assert eventually(
            lambda: scraped('clipshift_learner_steps_total{job="clipshift-worker"} > 0')
        )
        assert httpx.get(local("http://worker:9101/metrics")).status_code == 401
    assert not list((project / "queue").iterdir())  # pixels never reach a disk
    assert list((project / "store").iterdir())
