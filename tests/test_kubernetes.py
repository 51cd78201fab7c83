from pathlib import Path

import kubernetes_validate
import yaml

from proxy.settings import load

MANIFEST = Path(__file__).parent.parent / "docker/kubernetes.yaml"


def test_the_example_is_valid_keeps_its_transcripts_and_shows_its_metrics(monkeypatch):
    claim, job = yaml.safe_load_all(MANIFEST.read_text())
    for resource in (claim, job):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    pod = job["spec"]["template"]
    (sidecar,), (volume,) = pod["spec"]["initContainers"], pod["spec"]["volumes"]
    for variable in sidecar["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])

    assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert load(None).metrics_port == int(pod["metadata"]["annotations"]["prometheus.io/port"])
