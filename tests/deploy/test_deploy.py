"""The files in deploy/, against their own tools' checks and against our command line."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
import yaml

from seqfeed_service.cli.main import app
from support.jobs import ROOT

DEPLOY = ROOT / "deploy"
UNITS = sorted(DEPLOY.glob("systemd/*.service"))


def manifests():
    folder = DEPLOY / "kubernetes"
    names = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    names.append("prepare.yaml")
    return [each for name in names for each in yaml.safe_load_all((folder / name).read_text())]


def pods():
    return [
        each["spec"]["template"]["spec"] for each in manifests() if each["kind"] == "Deployment"
    ]


def command_lines():
    for unit in UNITS:
        line = re.search("^ExecStart=(.*)", unit.read_text().replace("\\\n", ""), re.M)[1]
        yield shlex.split(line)[1:]
    for container in (container for pod in pods() for container in pod["containers"]):
        yield container["args"]
        if probe := container.get("livenessProbe"):
            yield probe["exec"]["command"][1:]
    for service in yaml.safe_load((DEPLOY / "docker/compose.yaml").read_text())[
        "services"
    ].values():
        yield service["command"]
        if check := service.get("healthcheck"):
            yield check["test"][2:]


@pytest.mark.parametrize("line", list(command_lines()), ids=lambda line: line[0])
def test_every_command_line_parses_and_has_a_key(line):
    command = typer.main.get_command(app).commands[line[0]]
    assert command.make_context(line[0], line[1:]).params["key_file"]


def test_the_prepare_job_has_a_pod_for_each_part_and_the_workers_shared_cache():
    (job,) = (each["spec"] for each in manifests() if each["kind"] == "Job")
    command = typer.main.get_command(app).commands["prepare"]
    (container,) = job["template"]["spec"]["containers"]
    params = command.make_context("prepare", container["args"][1:]).params
    assert params["part"] == f"$({container['env'][0]['name']})/{job['completions']}"
    assert any(f"--shared-cache={params['shared_cache']}" in line for line in command_lines())


def test_pods_mount_the_secret_that_is_generated():
    kustomization = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())
    (secret,) = kustomization["secretGenerator"]
    for pod in pods():
        (volume,) = (each for each in pod["volumes"] if "secret" in each)
        (container,) = pod["containers"]
        (mount,) = (each for each in container["volumeMounts"] if each["name"] == volume["name"])
        assert volume["secret"] == {"secretName": secret["name"], "defaultMode": 0o440}
        assert f"--key-file={mount['mountPath']}/{secret['files'][0]}" in container["args"]


@pytest.mark.slow
def test_manifests_fit_the_kubernetes_schema(tmp_path):
    def validate(documents):
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(documents))
        command = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", "all.yaml"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    documents = manifests()
    checked = validate(documents)
    assert checked.returncode == 0, checked.stdout
    assert checked.stdout.count("passed for resource") == len(documents)
    documents[1]["spec"]["replica"] = 1
    assert validate(documents).returncode != 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs tests/setup/deploy.sh")
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_systemd_finds_no_fault_in_a_unit(tmp_path, unit):
    def complaints(text):
        path = tmp_path / unit.name.replace("@", "@example")  # A colon would name an alias.
        path.write_text(text.replace("/opt/seqfeed/bin", str(Path(sys.executable).parent)))
        ran = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
        # It exits with 0 after some faults, and also tells of the machine's own units.
        return ran.returncode, [line for line in ran.stderr.splitlines() if "seqfeed" in line]

    assert complaints(unit.read_text()) == (0, [])
    assert complaints(unit.read_text().replace("KillMode", "KillMood"))[1]
