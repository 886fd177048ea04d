"""Lists the public interface as one-line entries, so that a later version can be checked for a release's entries."""

import json
from pathlib import Path

import yaml

import gpustall
from gpustall.cli.cluster import COLLECTOR_TYPES, build_collectors
from gpustall.cli.settings import list_commands
from gpustall.collectors.registry import load_collector_types
from gpustall.core.options import Settings
from gpustall.core.sources import SourceState
from gpustall.engine import health
from gpustall.engine.runner import Monitor
from gpustall.web.server import Server
from gpustall.web.settings import WebSettings
from tests.support.doctor import run_doctor
from tests.support.recordings import FIXTURES

# The checkout that gpustall is imported from, which is a release's when its entries are recorded.
CHECKOUT = Path(gpustall.__file__).parents[2]
CHART = CHECKOUT / "deploy/helm/gpustall"


def iter_settings():
    for command in list_commands():
        yield from (
            f"{command.name} {flag}"
            for parameter in command.params
            for flag in (*parameter.opts, *parameter.secondary_opts)
        )
        for option in command.options:
            yield option.environment_variable
            yield from [f"{option.name} is repeatable"] if option.repeated else []
            yield from (f"{option.name} takes {value}" for value in option.value_type.metavar.split("|"))


def iter_metrics():
    for metric in (*health.METRICS, *(metric for collector in load_collector_types() for metric in collector.metrics)):
        yield f"{metric.type} {metric.name}"
        yield from (f"{metric.name}{{{label}}}" for label in metric.labels)
    yield from (f"state {state.value}" for state in SourceState)
    flags = "--slurm.names=native,normalised,legacy", "--slurm.per-node", "--slurm.per-user"
    exposition = run_doctor("--output=metrics", *flags, FIXTURES / "saved-demo-0.1.0").stdout
    yield from (line.removeprefix("# TYPE ") for line in exposition.splitlines() if line.startswith("# TYPE slurm_"))


def iter_causes():
    return (f"{cause.collector}/{cause.name}" for collector in load_collector_types() for cause in collector.causes)


def iter_findings_json():
    def iter_paths(value, path):
        if isinstance(value, dict):
            for key, child in value.items():
                yield from iter_paths(child, f"{path}.{key}")
        elif isinstance(value, list):
            for child in value:
                yield from iter_paths(child, f"{path}[]")
        else:
            yield path if value is None else f"{path} {type(value).__name__}"

    document = json.loads(run_doctor("--output=json", FIXTURES / "saved-demo-0.1.0").stdout)
    yield f"schema_version {document['schema_version']}"
    for entry in iter_paths(document, ""):
        yield from (entry, entry.split()[0])
    yield from (f"id {finding['id']}" for finding in document["findings"])
    yield from (f"source {source['collector']}/{source['source']}" for source in document["sources"])


def iter_routes():

    monitor = Monitor(*build_collectors(COLLECTOR_TYPES, Settings()), Settings())
    application = Server(monitor, WebSettings(), 0).create_application()
    return (f"{route.method} {route.resource.canonical}" for route in application.router.routes())


def iter_rules_and_dashboards():
    for path in (CHECKOUT / "rules").glob("*.rules.yaml"):
        for group in yaml.safe_load(path.read_text())["groups"]:
            yield from (f"{path.name} {rule.get('alert') or rule['record']}" for rule in group["rules"])
    for path in (CHECKOUT / "dashboards").glob("*.json"):
        yield f"{path.name} uid {json.loads(path.read_text())['uid']}"


def iter_chart_values():
    schema = json.loads((CHART / "values.schema.json").read_text())

    def iter_allowed_values(node, path):
        node = schema["definitions"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        yield path
        yield from (f"{path}={json.dumps(value)}" for value in node.get("enum", ()))
        for key, child in node.get("properties", {}).items():
            yield from iter_allowed_values(child, f"{path}.{key}")
        for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(node.get(key), dict):
                yield from iter_allowed_values(node[key], path + suffix)

    yield from filter(None, iter_allowed_values(schema, ""))
    defaults = yaml.safe_load((CHART / "files/defaults.yaml").read_text())
    yield from (f".prometheusRule.settings.{name}" for name in defaults["settings"])
    yield from (f".prometheusRule.alerts.{name}.{key}" for name, keys in defaults["alerts"].items() for key in keys)


PARTS = {
    "settings": iter_settings,
    "metrics": iter_metrics,
    "causes": iter_causes,
    "findings_json": iter_findings_json,
    "routes": iter_routes,
    "rules_and_dashboards": iter_rules_and_dashboards,
    "chart_values": iter_chart_values,
}
