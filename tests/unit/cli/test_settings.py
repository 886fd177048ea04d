import contextlib

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpustall.cli.config_file import read_config_file
from gpustall.cli.main import main
from gpustall.cli.settings import COMMON_GROUPS, resolve_settings
from gpustall.core.options import SettingsError, build_choice_type
from gpustall.kube.settings import KubeSettings
from tests.support.doctor import run_doctor


@pytest.fixture
def read_settings(tmp_path):
    def read_content(content, flags=None, environment=None):
        path = tmp_path / "gpustall.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        flags = {"config.file": (str(path),), **(flags or {})}
        return resolve_settings([KubeSettings, *COMMON_GROUPS], flags, environment or {}).get_group(KubeSettings)

    return read_content


def test_a_flag_overrides_a_variable_and_that_the_file(read_settings):
    content, variable = "kube.max-age: 1m", {"GPUSTALL_KUBE_MAX_AGE": "2m"}
    assert read_settings("").max_age == 300
    assert read_settings(content).max_age == 60
    assert read_settings(content, environment=variable).max_age == 120
    assert read_settings(content, {"kube.max-age": ("1h30m",)}, variable).max_age == 5400


@pytest.mark.parametrize(
    "content",
    [
        "kube.namespace: [no, '007']",
        "kube:\n  namespace:\n  - no\n  - 007\n  context:\n",
        "---\nkube.namespace: no, 007\r\n",
        "kube.namespace: [no, 007]".encode("utf-16"),
        "kube.namespace: [no, 007]".encode("utf-8-sig"),
    ],
)
def test_values_stay_as_they_were_written(read_settings, content):
    assert read_settings(content) == KubeSettings(namespaces=("no", "007"))


def test_a_choice_may_be_written_in_capitals(tmp_path):
    (tmp_path / "config.yaml").write_text("log.level: INFO")
    assert "are valid" in run_doctor("--config.check", f"--config.file={tmp_path / 'config.yaml'}").output
    assert build_choice_type("debug", "info").parse("INFO") == "info"


def test_one_file_can_hold_another_commands_keys(read_settings):
    assert read_settings("nvml.interval: 10s\nkube.timeout: 5s").timeout == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("kube.namspace: a", r"yaml:1: unknown key kube.namspace; did you mean kube.namespace\?"),
        ("kube:\n  max_age: 1m", r"yaml:2: unknown key kube.max_age; did you mean kube.max-age\?"),
        ("kube.max-age: 30", "yaml:1: kube.max-age: '30' is not a duration"),
        ("kube.max-age: [1m, 2m]", "takes one value"),
        ("kube.timeout: 1s\nkube:\n  timeout: 2s", "yaml:3: kube.timeout is set twice"),
        ("kube.namespace: [[a]]", "takes a value or a list of values"),
        ("kube.namespace: &a [*a]", "yaml:1: an alias has no finished anchor"),
        ("kube:\n\ttimeout: 1s", "yaml:2: not valid YAML: replace the tab"),
        ("log.level:\xa0info\nkube.timeout: 1s", "yaml:1: not valid YAML: replace the no-break space"),
        ("- a", "expected keys and values"),
        ("a: b: c", "yaml:1: not valid YAML"),
        (b"\xff\x00\xfe", "not text"),
        pytest.param("[" * 200, "deeper than the limit of 100", id="nesting"),
        pytest.param("#" * 2_000_000, "limit of 1 MiB", id="size"),
    ],
)
def test_an_error_names_its_location(read_settings, content, message):
    with pytest.raises(SettingsError, match=message):
        read_settings(content)


@given(st.text("ab.:-[]{}&*!|'\"\n #", max_size=40))
def test_any_file_is_read_or_refused(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(content)
    with contextlib.suppress(SettingsError):
        assert set(read_config_file(path, {"a.b", "b"})) <= {"a.b", "b"}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "Pass --kubeconfig"),
        (["--slurm.url=http://127.0.0.1:1"], 0, "Collectors: slurm."),
        (["--slurm.url=http://127.0.0.1:1", "--collector.keda"], 2, "--collector.keda needs Kubernetes credentials"),
        (["--slurm.url=http://127.0.0.1:1", "--no-collector.slurm"], 2, "nothing to read"),
        (["--collector.disable-defaults"], 2, "every collector is disabled"),
        (["--slurm.url=me:hunter2@ctl"], 2, "--slurm.url: 'ctl' is not a URL"),
        (["--web.listen-address=10471"], 2, "is not an address"),
    ],
)
def test_serve_runs_the_collectors_that_have_a_source(tmp_path, arguments, code, message):
    environment = {"HOME": str(tmp_path), "KUBECONFIG": None, "KUBERNETES_SERVICE_HOST": None}
    result = CliRunner().invoke(main, ["serve", "--config.check", *arguments], env=environment)
    assert (result.exit_code, message in result.output) == (code, True), result.output
