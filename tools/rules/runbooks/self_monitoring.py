"""Runbooks for gpustall itself."""

from gpustall.domain.findings import Step
from tools.rules.alerts import self_monitoring
from tools.rules.runbooks.model import Runbook

_EXPORTER_SELECTOR = "--selector app.kubernetes.io/name=gpustall"
_PROBE_SELECTOR = "--selector app.kubernetes.io/name=gpustall-node"
_PODS = Step("Find gpustall's pods.", f"kubectl get pods --all-namespaces {_EXPORTER_SELECTOR} --output wide")
_LOG = Step(
    "Read their logs.", f'kubectl --namespace "$EXPORTER_NAMESPACE" logs {_EXPORTER_SELECTOR} --prefix --tail 50'
)
_WITH_YOUR_CREDENTIALS = Step("Read the same sources with your own credentials, to compare.", "gpustall doctor")

RUNBOOKS = (
    Runbook(
        alert=self_monitoring.DOWN,
        meaning="Prometheus cannot scrape any replica of `gpustall serve`, or has no target for it.",
        impact="gpustall's other alerts resolve after `bridge` and cannot fire. KEDA triggers on its Slurm series "
        'fail, or read 0 if they lack `ignoreNullValues: "false"`.',
        diagnosis=[
            _PODS,
            _LOG,
            Step("If it runs, find its target in Prometheus. `up` with the matchers in `serveSelector` must show it."),
            Step("Meanwhile, check the cluster without the exporter.", "gpustall doctor"),
        ],
        mitigation=[
            Step("If it was OOM-killed, raise its memory limit. If it exits, its last log line names the setting."),
            Step(
                "If there is no target, give the ServiceMonitor the labels that Prometheus selects: "
                "`release: <the stack's release>` for kube-prometheus-stack."
            ),
            Step("If the scrape times out, check that a NetworkPolicy lets Prometheus reach port 10471."),
        ],
    ),
    Runbook(
        alert=self_monitoring.COLLECTOR_DOWN,
        meaning="A replica cannot read a source. There is one alert for each `upstream`: `kubernetes`, `slurmctld`, "
        "`slurmrestd`, `volcano-logs`, `prometheus` for KEDA's queries, or `gpustall` for an internal error. Missing "
        'RBAC permissions are one separate alert, with `reason="forbidden"`, that lists the resources. This is usual '
        "after an upgrade if you maintain the role yourself. Sources that are not installed or not configured do not "
        "count.",
        impact="The series from that source are absent, and the alerts that need them cannot fire.",
        diagnosis=[Step("The status page gives each failing source's error."), _LOG, _WITH_YOUR_CREDENTIALS],
        mitigation=[
            Step("For `forbidden`, grant the RBAC permission that the error names, or turn that collector off."),
            Step("For `unauthorized`, renew the token. For `unreachable`, check the address and any NetworkPolicy."),
            Step(
                "For `incomplete`, stop what floods the cluster with the Events that the error names. If it names an "
                "API version, upgrade gpustall. Findings are still reported, and some may be missing."
            ),
            Step("For the upstream `gpustall`, keep the stack trace in its log for a bug report."),
        ],
    ),
    Runbook(
        alert=self_monitoring.DATA_STALE,
        meaning="A source is up, but was last read longer ago than `staleSeconds`, "
        "or gpustall has fallen behind Volcano's log.",
        impact="Alerts that depend on the source may be out of date.",
        diagnosis=[
            Step("Compare the clocks of Prometheus and of gpustall's node. Clock skew makes data look old."),
            _LOG,
            _WITH_YOUR_CREDENTIALS,
        ],
        mitigation=[
            Step("If it is behind Volcano's log, give gpustall more CPU, or lower the scheduler's log level to 3."),
            Step("If you have made a source's interval longer than `staleSeconds`, raise that too."),
            Step("Otherwise restart gpustall, so that it reads everything again."),
        ],
    ),
    Runbook(
        alert=self_monitoring.PROBE_MISSING,
        meaning="A Ready, uncordoned node has NVIDIA GPUs and no result from `gpustall node`, in a cluster that runs "
        "the probe or sets `probeExpected`. The alert does not fire for a paused probe.",
        impact="A broken driver on this node is noticed only when it affects pods.",
        diagnosis=[
            Step("Find the probe's pods.", f"kubectl get pods --all-namespaces {_PROBE_SELECTOR} --output wide"),
            Step(
                "If there are none, look for FailedCreate events, such as a RuntimeClass that is not found.",
                f"kubectl describe daemonsets --all-namespaces {_PROBE_SELECTOR}",
            ),
            Step("Compare the node's labels and taints with the DaemonSet.", 'kubectl describe node "$NODE"'),
            Step("See whether the node has rejected the probe's pod.", 'gpustall doctor --node "$NODE"'),
        ],
        mitigation=[
            Step(
                "If the cluster has no `nvidia` RuntimeClass, as in the GPU Operator's DRA mode, see "
                "[the probe's set-up](../deploy.md#the-nvml-probe)."
            ),
            Step(
                "If the DaemonSet does not select the node, set the chart's `node.nodeSelector` or `node.tolerations`."
            ),
            Step("If the pod runs, check that it is scraped, and that `--node.name` is the node's name in Kubernetes."),
        ],
    ),
    Runbook(
        alert=self_monitoring.SERIES_OVERFLOW,
        meaning="A metric has more series than `--metrics.max-series`. Counts above the limit are summed into one "
        "series labelled `_overflow`, and other series are left out.",
        impact="Alerts can miss problems, or have `_overflow` in place of a name.",
        diagnosis=[Step("List the findings, which this limit does not affect.", "gpustall doctor")],
        mitigation=[
            Step("Delete the objects behind the series, such as Failed pods or abandoned workloads."),
            Step("If the cluster is simply that large, raise `--metrics.max-series`."),
        ],
    ),
)
