"""docs/limits.md against the code."""

import importlib
import re
from pathlib import Path

import gpustall
from gpustall.core.metrics import MetricsSettings
from gpustall.core.sources import SourceState
from gpustall.domain.slurm_rest_settings import SlurmQueueSettings
from gpustall.web.settings import WebSettings

DOCS = Path(__file__).parents[3] / "docs"
PACKAGE = Path(gpustall.__file__).parent
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

# Each row's numbers, in their order.
CONSTANTS = {
    "A page of a list": "kube.client.MAX_BODY_BYTES",
    "A watch event": "kube.watch.MAX_EVENT_BYTES",
    "An error's body": "kube.client.MAX_ERROR_BYTES",
    "A `Retry-After`": "core.backoff.MAX_RETRY_AFTER",
    "A scheduler's message, and one clause of it": "analysis.scheduling.message.MAX_LENGTH MAX_CLAUSE_LENGTH",
    "A message in a Kueue Workload": "domain.kueue_workloads.MAX_MESSAGE_LENGTH",
    "The ways to assign one resource group's flavors to a Workload's pod sets": "collectors.kueue.fit.MAX_ASSIGNMENTS",
    "Jobs with a finding each, for one LocalQueue and cause": "collectors.kueue.problems.MAX_NAMED_JOBS",
    "Findings for ordinary failures with one cause, in a namespace or partition and in the cluster": (
        "collectors.failure.problems.MAX_FINDINGS_PER_NAMESPACE MAX_FINDINGS_PER_CAUSE"
    ),
    "Recently finished Jobs and bare pods that are examined, in one namespace": (
        "collectors.failure.history.MAX_FINISHED_PER_NAMESPACE"
    ),
    "Failed pods that are examined, of one workload": "collectors.failure.workload_objects.MAX_FAILED_PODS",
    "Failed runs of deleted pods that `serve` remembers, in all and of one workload": (
        "collectors.failure.history.MAX_REMEMBERED_RUNS MAX_RUNS_PER_WORKLOAD"
    ),
    "Failed Slurm jobs that `serve` remembers": "collectors.failure.slurm_jobs.MAX_REMEMBERED_JOBS",
    "A kubelet's message": "analysis.rejections.MAX_MESSAGE_LENGTH",
    "A kubeconfig, and each certificate file that it names": "kube.kubeconfig.MAX_KUBECONFIG_BYTES",
    "The parameter `name` of `/api/v1/why`": "web.why_service.MAX_NAME_LENGTH",
    "A response to `why --server`": "cli.why_server.MAX_RESPONSE_BYTES",
    "The objects below the one that `/api/v1/why` explains": "why.indexed_inventory.MAX_RELATED_OBJECTS",
    "Names of one kind that the exporter compares with a mistyped one": "why.indexed_inventory.MAX_COMPARED_NAMES",
    "Rows in one table of lost GPUs": "web.status_page.MAX_LOSS_ROWS",
    "Open connections": "web.connections.MAX_CONNECTIONS",
    "Time to send the first request, with the TLS handshake": "web.connections.FIRST_REQUEST_SECONDS",
    "Time between requests on a connection": "web.connections.IDLE_SECONDS",
    "A response that the client does not read, and a whole response": (
        "web.connections.STALLED_WRITE_SECONDS RESPONSE_SECONDS"
    ),
    "A token file, for any source": "core.secret_files.MAX_TOKEN_BYTES",
    "Events held": "domain.events.MAX_EVENTS",
    "An Event's message": "domain.events.MAX_MESSAGE_CHARACTERS",
    "Controllers of one kind that are checked for missing pods that no Event explains": (
        "collectors.creation.missing_replicas.MAX_UNEXPLAINED"
    ),
    "Nodes whose holders a finding names": "analysis.scheduling.demands.SAMPLED_NODES",
    "Nodes checked for the holders of host ports, anti-affinity and DRA devices": (
        "analysis.scheduling.demands.MAX_CHECKED_NODES"
    ),
    "Waiting workloads that are checked as competitors of one pod": "analysis.scheduling.competitors.MAX_COMPETITORS",
    "Nodes considered, and pods named, for a relocation": (
        "analysis.scheduling.relocation.MAX_CANDIDATE_NODES MAX_MOVED_PODS"
    ),
    "A Slurm job's feature expression": "collectors.slurm_queue.features.MAX_EXPRESSION_CHARACTERS",
    "A Slurm node's reason": "collectors.slurm_queue.node_reasons._MAX_REASON_CHARACTERS",
    "A kuberc file": "kube.kuberc.MAX_KUBERC_BYTES",
    "An exec plugin": "kube.exec_plugin.MAX_OUTPUT_BYTES TIMEOUT_SECONDS",
    "A response of slurmrestd, or a file of Slurm's JSON": "collectors.slurm_queue.reader.MAX_BODY_BYTES",
    "Names in one Slurm host list": "collectors.slurm_queue.notation.MAX_HOSTS",
    "A body of slurmctld": "collectors.slurm.responses.MAX_BODY_BYTES collectors.slurm.parsing.MAX_LINES",
    "Unreadable lines in that body": "collectors.slurm.parsing.MAX_SKIPPED_LINES",
    "A label value that needs repair": "collectors.slurm.parsing.MAX_LABEL_CHARACTERS",
    "Triggers in one object": "collectors.keda.scalers.MAX_TRIGGERS",
    "A query": "collectors.keda.triggers.MAX_QUERY_LENGTH",
    "A discovery document or a scale": "collectors.keda.target_probe.MAX_BODY_BYTES",
    "Prometheus's reply": "collectors.keda.query_probe.MAX_RESPONSE_BYTES",
    "A reply from `--prometheus.url`": "core.prometheus.MAX_RESPONSE_BYTES",
    "The node names in one query of a stall's history": "collectors.activity.queries.MAX_NODE_PATTERN_LENGTH",
    "The end of a failed container's log": "logs.tails.MAX_TAIL_BYTES TIMEOUT_SECONDS",
    "The last lines of that log, as the kubelet sends them": "logs.tails.MAX_RESPONSE_BYTES",
    "Logs read for one attempt of a workload": "collectors.failure.log_selection.MAX_LOGS_PER_WORKLOAD",
    "Logs read in one `doctor` run, or one poll of `serve`": (
        "collectors.failure.reader.MAX_LOGS_PER_ROUND ROUND_TIMEOUT_SECONDS"
    ),
    "Failed pods considered for those": "collectors.failure.reader.MAX_PODS_PER_ROUND",
    "Log requests of `serve`": "collectors.failure.reader.CONTINUOUS_REQUESTS_PER_SECOND",
    "Containers whose error is kept": "collectors.failure.log_results.MAX_RESULTS",
    "The end of a log from `--log`, and of all of them": "why.log_files.MAX_TAIL_CHARACTERS MAX_TOTAL_CHARACTERS",
    "Files from `--log`, and containers in one file": "why.log_files.MAX_LOGS",
    "A line of a workload's log": "analysis.errors.lines.MAX_LINE_CHARACTERS",
    "A log line": "logs.lines.MAX_LINE_BYTES",
    "A log collector's prefix": "logs.framing.MAX_PREFIX_BYTES",
    "An error that a log quotes": "collectors.volcano.logs.klog.MAX_ERROR_LENGTH",
    "Distinct errors kept from the scheduler's log": "collectors.volcano.logs.scheduler.MAX_ERRORS",
    "Writers in one log": "logs.lines.MAX_STREAMS",
    "Pods followed for one component": "logs.pod_logs.MAX_FOLLOWED",
    "Rotated files not yet read": "logs.files.MAX_OPEN_FILES",
    "PodGroups, pods and Jobs that logs name": "collectors.volcano.logs.state.MAX_ENTRIES",
    "The probe's output": "collectors.nvml.process.MAX_OUTPUT_BYTES",
    "A probe's sample in Prometheus": "collectors.nvml.published_results.MAX_SAMPLE_AGE_SECONDS",
    "The probes' results, from Prometheus or a saved file": "core.prometheus.MAX_RESPONSE_BYTES",
    "GPUs on a node": "collectors.nvml.child.MAX_DEVICES",
    "A file": "doctor.inputs.MAX_FILE_BYTES",
    "A gzip file, once past 64 MiB": "doctor.inputs.MAX_COMPRESSION_RATIO",
    "An object in a file": "doctor.documents.MAX_OBJECT_BYTES",
    "A file of Slurm's metrics": "collectors.slurm.saved.MAX_FILE_BYTES MAX_RESPONSES",
    "Saved KEDA answers or GPU metrics": "core.saved_json.MAX_FILE_BYTES",
    "A saved digest of Volcano's logs": "collectors.volcano.saved.MAX_DIGEST_BYTES",
    "The end of a pod's log, in a live run": "logs.follower.TAIL_BYTES TAIL_LINES",
    "The end of a log file, in a live run": "logs.files.TAIL_BYTES",
    "`--config.file`": "cli.config_file.MAX_BYTES",
    "A YAML document, or one item of a list that `doctor` reads": "core.bounded_yaml.MAX_VALUES MAX_NESTING",
    "`--web.config.file`, and each file that it names": "web.access.config.MAX_FILE_BYTES",
    "A request's first line, or one header": "web.server.MAX_LINE_BYTES",
    "Password checks that wait": "web.access.passwords.MAX_WAITING",
    "A label value from Kubernetes or a log": "core.metrics.MAX_LABEL_LENGTH",
    "Findings on the status page, in all and for one cause": "web.listing.MAX_LISTED DEFAULT_LIST_LIMIT",
    "Ended findings that are kept": "engine.history.MAX_ENDED_FINDINGS RETENTION_SECONDS",
    "The objects, workloads and nodes of an ended finding": "engine.history.MAX_OBJECTS",
    "Log lines about findings, per minute": "engine.history.MAX_LINES_PER_MINUTE",
    "A finding's objects, and one line of its evidence": "domain.findings.MAX_OBJECTS MAX_EVIDENCE_LENGTH",
}
DEFAULTS = {
    "Slurm job records, by `--slurm.rest-max-jobs`": [SlurmQueueSettings().max_jobs],
    "Scrapes at once, by `--web.max-requests`": [WebSettings().max_requests],
    "Series in one family, by `--metrics.max-series`": [MetricsSettings().max_series],
}


def iter_constant_locations(names):
    """Yields each module and constant in `names`. An unqualified constant is in the preceding module."""
    module = ""
    for name in names.split():
        prefix, _, constant = name.rpartition(".")
        module = prefix or module
        yield module, constant


def test_the_table_of_limits_has_the_values_of_the_code():
    table = (DOCS / "limits.md").read_text().partition("## Size limits")[2]
    rows = re.findall(r"(?m)^\| (.+?) \| (\d.*?) \|", table)
    stated = {
        title: [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in re.findall(r"(\d[\d,]*) ?(.iB|)", limit)]
        for title, limit in rows
    }
    in_code = {
        title: [
            getattr(importlib.import_module(f"gpustall.{module}"), constant)
            for module, constant in iter_constant_locations(names)
        ]
        for title, names in CONSTANTS.items()
    }
    assert stated == in_code | DEFAULTS


def test_every_limit_in_bytes_is_in_the_table():
    declared = {
        (".".join(path.relative_to(PACKAGE).with_suffix("").parts), constant)
        for path in PACKAGE.rglob("*.py")
        for constant in re.findall(r"(?m)^(MAX_\w*BYTES) =", path.read_text())
    }
    assert declared - {location for names in CONSTANTS.values() for location in iter_constant_locations(names)} == set()


def test_every_source_state_is_explained():
    assert re.findall(r"(?m)^\| `(\w+)` \|", (DOCS / "limits.md").read_text()) == list(SourceState)
