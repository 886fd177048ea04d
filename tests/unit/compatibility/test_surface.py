"""Programs written against release 0.1.0, and files saved with it, keep working."""

import json
from pathlib import Path

import pytest

from gpustall.cli.settings import list_commands, resolve_settings
from gpustall.core.options import get_options
from tests.support.doctor import run_doctor
from tests.support.recordings import FIXTURES
from tests.unit.compatibility.surface import PARTS

RELEASE = FIXTURES / "release-0.1.0"
RELEASED = json.loads((RELEASE / "surface.json").read_text())
SAVED = FIXTURES / "saved-demo-0.1.0"


@pytest.mark.parametrize("part", RELEASED)
def test_nothing_released_is_removed(part):
    assert sorted(set(RELEASED[part]) - set(PARTS[part]())) == []


def test_the_saved_demo_opens_whole():
    result = run_doctor("--output=json", SAVED)
    sources = json.loads(result.stdout)["sources"]
    ok_sources = [source for source in sources if source["state"] == "ok"]
    saved = json.loads((SAVED / "gpustall-save.json").read_text())["sources"]
    titles = {
        title for source in ok_sources for title in (source["source"], f"{source['collector']} {source['source']}")
    }
    assert {source["name"] for source in saved if source["state"] == "ok"} <= titles
    assert not [source for source in sources if source["skipped"] or source["collector"] == "files"]
    assert result.stderr == ""


def test_the_exit_codes_of_doctor(tmp_path):
    (tmp_path / "notes.txt").write_text("Not Kubernetes objects.\n")
    assert run_doctor(SAVED, "--namespace=keda").exit_code == 0
    assert run_doctor(SAVED).exit_code == 1
    assert run_doctor(tmp_path / "notes.txt").exit_code == 2
    assert run_doctor("--slurm.interval=soon", SAVED).exit_code == 2


def test_a_configuration_file_in_format_1_gives_the_same_values():
    values = {}
    for command in list_commands():
        settings = resolve_settings(command.groups, {"config.file": (str(RELEASE / "config.yaml"),)}, {})
        for group in command.groups:
            values |= {
                option.name: getattr(settings.get_group(group), field) for field, option in get_options(group).items()
            }
    expected = {
        "web.max-requests": 20,
        "web.disable-exporter-metrics": True,
        "kube.namespace": ("slurm", "training"),
        "kube.max-age": 5400,
        "kube.context": None,
        "slurm.url": ("http://127.0.0.1:6817",),
        "slurm.cluster": "007",
        "slurm.names": ("native", "normalised"),
        "slurm.per-node": True,
        "keda.interval": 1.5,
        "keda.requests-per-second": 4,
        "collector.disable-defaults": True,
        "collector.slurm": True,
        "collector.scale_in": False,
        "log.format": "json",
        "node.name": "gpu-1",
        "nvml.driver-root": (Path("/opt/driver"),),
        "output": "json",
        "demo.period": 120,
    }
    assert {name: values[name] for name in expected} == expected
    assert [address.host for address in values["web.listen-address"]] == ["127.0.0.1", "::1"]
    assert len(values["scale-in.busy-label"]) == 1
