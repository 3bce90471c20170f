import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from clipshift.service.settings import Settings
from tests.support.servers import ROOT


@pytest.fixture(scope="module")
def resources():
    if not shutil.which("kubectl"):
        pytest.skip("needs kubectl")
    text = subprocess.check_output(["kubectl", "kustomize", ROOT / "deploy" / "kubernetes"])
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(text)}


def test_every_resource_fits_the_kubernetes_schema(resources):
    assert len(resources) == 10
    for resource in resources.values():
        kubernetes_validate.validate(resource, "1.33", strict=True)


@pytest.mark.parametrize(("name", "port"), [("api", "port"), ("worker", "metrics_port")])
def test_probes_scrapes_and_budgets_find_their_pods(resources, name, port):
    pod = resources["Deployment", name]["spec"]["template"]
    (container,), default = pod["spec"]["containers"], Settings.model_fields[port].default
    assert container["ports"] == [{"name": "http", "containerPort": default}]
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(default)
    selector = resources["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"]
    assert selector.items() <= pod["metadata"]["labels"].items()


def test_workers_roll_without_a_spare_gpu(resources):
    rolling = resources["Deployment", "worker"]["spec"]["strategy"]["rollingUpdate"]
    assert rolling == {"maxSurge": 0, "maxUnavailable": 1}


def test_the_config_names_real_settings(resources):
    (config,) = (item for (kind, _), item in resources.items() if kind == "ConfigMap")
    names = {variable.removeprefix("CLIPSHIFT_").lower() for variable in config["data"]}
    assert names <= Settings.model_fields.keys()
