"""The shipped inhibition rules in the real Alertmanager: which alerts one fault inhibits, and which it must not."""

import json
import re
import time

import pytest
import yaml

from gpustall.core.clock import format_rfc3339
from tests.servers import web
from tests.servers.prometheus import Alertmanager
from tests.support.polling import wait_until
from tools.rules import rendering
from tools.rules.alerts import ALERTS
from tools.rules.inhibitions import INHIBITIONS
from tools.rules.outputs import ROOT

INHIBIT_RULES = yaml.safe_load((ROOT / "rules/alertmanager-inhibition.yaml").read_text())
AMBER = {"namespace": "slurm", "kind": "ScaledObject", "name": "amber", "partition": "train"}
JADE = {"namespace": "web", "kind": "ScaledObject", "name": "jade"}
LLM = {"namespace": "ml", "workload": "llm", "workload_type": "job"}
SLURM = {"slurm_cluster": "slurm"}


def make_alert(short_name, **labels):
    declared = ALERTS[f"Gpustall{short_name}"]
    assert labels.keys() <= {*declared.labels, "severity", "cluster"}
    return {"alertname": declared.name, "severity": declared.severity, **labels}


def post_alerts(alertmanager, alerts, **fields):
    body = json.dumps([{"labels": labels, **fields} for labels in alerts]).encode()
    headers = {"Content-Type": "application/json"}
    web.send_request(f"{alertmanager.url}/api/v2/alerts", method="POST", body=body, headers=headers).assert_ok()


def make_rejection_alert(node, cause="nvml_init"):
    return make_alert("NodeRejectingPods", node=node, cause=cause)


# The fault's source alert, the alerts that it inhibits, and the alerts that must still be sent.
SCENARIOS = {
    "a node that rejects every pod": (
        make_rejection_alert("a"),
        [
            make_alert("NvmlInitFailing", node="a"),
            make_alert("GpuUnhealthy", node="a"),
            make_alert("GpusLost", node="a"),
            make_alert("NvmlProbeMissing", node="a"),
            make_alert("PodsNotStarting", node="a", cause="gpu_runtime_failed"),
        ],
        [
            make_alert("NvmlInitFailing", node="b"),
            make_alert("NvmlInitFailing", node="a", cluster="elsewhere"),
            make_alert("VolcanoGangStuck", namespace="vision"),
        ],
    ),
    "a GPU that fails workloads": (
        make_alert("NodeFailingWorkloads", node="a", cause="gpu_hardware_error"),
        [make_alert("GpuHardwareFault", node="a", cause="memory_failure"), make_alert("GpusLost", node="a")],
        [make_alert("GpuHardwareFault", node="b", cause="memory_failure"), make_alert("WorkloadFailing", **LLM)],
    ),
    "a GPU that is out of service": (
        make_alert("GpusLost", node="a"),
        [make_alert("NvmlProbeMissing", node="a")],
        [
            make_alert("WorkloadUnschedulable", **LLM, shortage="unavailable"),
            make_alert("NvmlProbeMissing", node="b"),
            make_alert("GpuUnhealthy", node="a", cause="gpu_inaccessible"),
        ],
    ),
    "a GPU that has fallen off the bus": (
        make_alert("GpuUnhealthy", node="a", cause="gpu_lost"),
        [make_alert("GpusLost", node="a")],
        [make_alert("GpusLost", node="b"), make_alert("GpusLost")],
    ),
    "a node whose NVIDIA hook fails": (
        make_alert("NodeFailingPods", node="a", cause="gpu_runtime_failed"),
        [
            make_alert("PodsNotStarting", node="a", cause="gpu_runtime_failed"),
            make_alert("NvmlInitFailing", node="a"),
            make_alert("GpusLost", node="a"),
        ],
        [
            make_alert("PodsNotStarting", node="b", cause="gpu_runtime_failed"),
            make_alert("PodsNotStarting", node="a", cause="terminating_kill_failed"),
            make_alert("PodsNotStarting", **LLM, cause="image_not_found"),
            make_alert("WorkloadUnschedulable", **LLM, shortage="held"),
        ],
    ),
    "many nodes whose NVIDIA hook fails": (
        make_alert("NodeFailingPods", cause="gpu_runtime_failed"),
        [make_alert("PodsNotStarting", cause="gpu_runtime_failed")],
        [
            make_alert("PodsNotStarting", **LLM, cause="gpu_runtime_failed"),
            make_alert("PodsNotStarting", cause="registry_unreachable"),
            make_alert("GpusLost"),
        ],
    ),
    "many rejecting nodes": (
        make_alert("ManyNodesRejectingPods"),
        [*map(make_rejection_alert, "abcde"), make_alert("NvmlInitFailing", node="a")],
        [make_alert("NodeAdmissionStuck", node="f")],
    ),
    "a stalled Volcano": (
        make_alert("VolcanoNotScheduling", cause="scheduler_stalled"),
        [
            make_alert("VolcanoNoCycles", cause="scheduler_stalled"),
            make_alert("CollectorDown", upstream="volcano-logs"),
        ],
        [make_rejection_alert("a"), make_alert("WorkloadUnschedulable", **LLM, scheduler="volcano", cause="taint")],
    ),
    "a dead slurmctld": (
        make_alert("SlurmControllerDown", **SLURM, cause="controller_down"),
        [
            make_alert("CollectorDown", upstream="slurmctld"),
            make_alert("CollectorDown", upstream="slurmrestd"),
            make_alert("SlurmJobsStuck", **SLURM, partition="train", cause="held_after_failure"),
            make_alert("SlurmNodesDown", **SLURM),
            make_alert("SlurmNodeBroken", **SLURM, cause="gpus_missing"),
        ],
        [
            make_alert("CollectorDown", upstream="kubernetes"),
            make_alert("SlurmNodesDown", slurm_cluster="other"),
            make_alert("AutoscalerBroken", **AMBER, cause="query_empty"),
        ],
    ),
    "a dead exporter": (
        make_alert("Down"),
        [make_alert("AutoscalerBroken", **AMBER, cause="query_empty", severity="critical")],
        [
            make_alert("AutoscalerBroken", **JADE, cause="query_empty"),
            make_alert("AutoscalerBroken", **AMBER | {"name": "ruby"}, cause="stale_discovery"),
        ],
    ),
    "Slurm's metrics turned off": (
        make_alert("SlurmMetricsUnavailable", **SLURM, cause="metrics_disabled"),
        [make_alert("CollectorDown", upstream="slurmctld")],
        [make_alert("CollectorDown", upstream="slurmrestd")],
    ),
    "a broken scaler": (
        make_alert("AutoscalerBroken", **AMBER, cause="query_empty", severity="critical"),
        [
            make_alert("AutoscalerBroken", **AMBER, cause="query_empty"),
            make_alert("AutoscalerAtRisk", namespace="slurm", kind="ScaledObject", name="amber"),
        ],
        [
            make_alert("AutoscalerBroken", **JADE, cause="fallback"),
            make_alert("SlurmJobsStuck", slurm_cluster="other", partition="train", cause="partition_too_small"),
            make_alert("SlurmBacklogWithIdleNodes", slurm_cluster="other", partition="train"),
        ],
    ),
    "many Slurm nodes that are down": (
        make_alert("SlurmNodesDown", **SLURM),
        [make_alert("SlurmNodesDrained", **SLURM), make_alert("SlurmNodeBroken", **SLURM, cause="not_responding")],
        [
            make_alert("SlurmNodesDrained", slurm_cluster="other"),
            make_alert("SlurmNodeBroken", **SLURM, cause="gpus_missing"),
            make_alert("SlurmJobsStuck", **SLURM, partition="gpu", cause="required_node_unavailable"),
        ],
    ),
    "a worker that was left drained": (
        make_alert("SlinkyDrainStuck", namespace="slurm", nodeset="amber", cause="left_drained"),
        [],
        [make_alert("SlurmNodesDrained", slurm_cluster="other")],
    ),
    "a job in a Volcano queue that has children": (
        make_alert("VolcanoQueuesBlocked", cause="queue_not_leaf"),
        [make_alert("VolcanoGangStuck", **LLM, cause="queue_not_leaf")],
        [make_alert("VolcanoGangStuck", namespace="vision", cause="bind_failed")],
    ),
    "a node whose CNI plugin fails": (
        make_alert("NodeFailingPods", node="a", cause="pod_network_failed"),
        [make_alert("PodsNotStarting", node="a", cause="pod_network_failed"), make_alert("NvmlProbeMissing", node="a")],
        [make_alert("GpuUnhealthy", node="a", cause="gpu_lost")],
    ),
}


@pytest.fixture(scope="module")
def alertmanager(start_shared):
    return start_shared(Alertmanager(config=INHIBIT_RULES))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_one_fault_mutes_its_other_alerts_and_no_more(alertmanager, scenario):
    """Each scenario has its own `cluster` label, so scenarios must not inhibit one another either."""
    source, muted, unrelated = SCENARIOS[scenario]
    inhibited = [({"cluster": scenario} | labels, labels in muted) for labels in (source, *muted, *unrelated)]
    post_alerts(alertmanager, [labels for labels, _ in inhibited])

    def has_expected_states():
        states = [(alert["labels"], bool(alert["status"]["inhibitedBy"])) for alert in alertmanager.fetch_alerts()]
        assert [expected for expected in inhibited if expected not in states] == []
        return True

    wait_until(has_expected_states, timeout=30)


def test_a_dead_slurmctld_still_inhibits_after_the_alert_for_its_metrics_resolves(alertmanager):
    """Alertmanager indexes one source alert for each rule, and inhibits nothing while that one is resolved."""
    cluster = {"cluster": "two sources"}
    controller_down = make_alert("SlurmControllerDown", **SLURM, **cluster, cause="controller_down")
    metrics_unavailable = make_alert("SlurmMetricsUnavailable", **SLURM, **cluster, cause="unknown")
    collector_down = make_alert("CollectorDown", **cluster, upstream="slurmctld")

    def is_inhibited(labels):
        return any(
            alert["labels"] == labels and alert["status"]["inhibitedBy"] for alert in alertmanager.fetch_alerts()
        )

    post_alerts(alertmanager, [controller_down], endsAt=format_rfc3339(time.time() + 600))
    post_alerts(alertmanager, [metrics_unavailable, collector_down], endsAt=format_rfc3339(time.time() + 900))
    wait_until(lambda: is_inhibited(collector_down) and is_inhibited(metrics_unavailable))
    post_alerts(alertmanager, [metrics_unavailable], endsAt=format_rfc3339(time.time()))
    # The inhibitor receives alerts in order, so a later inhibition shows that it has processed the resolution.
    marker = {"cluster": "after two sources"}
    post_alerts(alertmanager, [controller_down | marker, collector_down | marker])
    wait_until(lambda: is_inhibited(collector_down | marker))

    assert is_inhibited(collector_down)


def matches_all(matchers, labels):
    def matches_label(name, operator, value):
        pattern = value if "~" in operator else re.escape(value)
        return bool(re.fullmatch(pattern, labels.get(name, ""))) != operator.startswith("!")

    return all(matches_label(matcher["name"], matcher["matchType"], matcher["value"]) for matcher in matchers)


def test_every_inhibition_is_in_a_scenario():
    rules = rendering.fill_template(rendering.build_inhibit_rules())["inhibitRules"]
    pairs = [
        (source_alert, target_alert)
        for source, muted, _ in SCENARIOS.values()
        for source_alert in (source, *muted)
        for target_alert in muted
    ]
    reasons = [inhibition.reason for inhibition in INHIBITIONS for _ in inhibition.sources]
    used_reasons = {
        reason
        for reason, rule in zip(reasons, rules, strict=True)
        if any(
            matches_all(rule["sourceMatch"], source)
            and matches_all(rule["targetMatch"], target)
            and all(source.get(name) == target.get(name) for name in rule["equal"])
            for source, target in pairs
            if source is not target
        )
    }
    assert set(reasons) - used_reasons == set()
