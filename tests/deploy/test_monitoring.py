import base64
import json
import re
import shutil
import subprocess

import httpx
import pytest
import yaml

from tests.support.photos import jpeg, stream
from tests.support.servers import ROOT, eventually, free_port, running

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/clipshift.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")


@pytest.fixture(scope="module")
def prometheus(client, tmp_path_factory):
    """Asks a Prometheus that has scraped the service before and after some of each kind of work."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    target = {"static_configs": [{"targets": [client.url.removeprefix("http://")]}]}
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": f"clipshift-{j}"} | target for j in ("api", "worker")],
    }
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    command = ["prometheus", "--config.file=config.yml", "--storage.tsdb.path=data"]
    command += [f"--web.listen-address={address}", "--log.level=error"]

    def ask(path, **parameters):
        response = httpx.get(f"http://{address}/api/v1/{path}", params=parameters, trust_env=False)
        assert response.status_code in (200, 503), response.text  # 503 while it starts
        return response.json()["data"] if response.is_success else {}

    task = client.new_task(method="upl")
    example = {"image": base64.b64encode(jpeg("cat")).decode(), "label": "cat", "holdout": True}
    with running(command, cwd=folder):
        client.ok("POST", f"/tasks/{task}/examples", json={"examples": [example]})
        for start in (0, 3):
            seen = client.teach(task, [*stream(3, start), b"no image"])["images_seen"]
            # Twice, so that a whole scrape began after the work.
            samples = f'clipshift_task_images_seen{{task="{task}"}} == {seen}'
            query = f"count(count_over_time(({samples})[1s:500ms]) > 1) == 2"
            eventually(lambda query=query: ask("query", query=query).get("result"))
        yield ask


def test_promtool_accepts_the_rules_and_sees_them_fire_only_when_they_should():
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", ALERTS], check=True)
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/deploy/alerts_test.yml"], check=True)


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_every_panel_shows_numbers(prometheus, panel):
    for target in panel["targets"]:
        query = target["expr"].replace("$__rate_interval", "5m").replace("$task", ".*")
        series = prometheus("query", query=query)["result"]
        assert any(each["value"][1] != "NaN" for each in series), query
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= series[0]["metric"].keys()


def test_every_alert_is_evaluated(prometheus):
    def health():
        rules = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
        found = {rule["name"]: rule["health"] for rule in rules}
        return "unknown" not in found.values() and found

    assert eventually(health) == {rule["alert"]: "ok" for rule in RULES}


def test_queries_and_docs_name_just_the_metrics_that_exist(prometheus, client):
    """A misspelt name is no error to Prometheus: the alert would simply never fire."""
    exposed = set(re.findall(r"^# TYPE (clipshift_\w+)", client.get("/metrics").text, re.M))
    exposed = {name for name in exposed if not name.endswith("_created")}

    def named(text):
        return set(re.findall(r"\b(clipshift_\w+?)(?:_bucket|_sum|_count)?\b", text))

    docs = (ROOT / "docs/monitoring.md").read_text()
    assert named(ALERTS.read_text() + json.dumps(DASHBOARD)) <= exposed
    assert named(docs) == exposed
    assert set(re.findall(r"Clipshift\w+", docs)) == {rule["alert"] for rule in RULES}


def test_the_dashboard_uses_the_provisioned_source():
    provisioned = ROOT / "deploy/grafana/provisioning/datasources/prometheus.yml"
    (source,) = yaml.safe_load(provisioned.read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}
