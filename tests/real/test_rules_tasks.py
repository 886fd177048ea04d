"""Runs the configuration and commands of the routing and silencing pages on the real Alertmanager."""

import functools
import re

import yaml

from tests.real.test_rules_inhibition import INHIBIT_RULES, LLM, make_alert, post_alerts
from tests.servers.prometheus import Alertmanager
from tests.servers.shell import run_script
from tests.servers.webhook import Webhook
from tests.support.manual import list_code_blocks
from tests.support.polling import wait_until

ROUTING_PAGE = "docs/tasks/route-alerts-to-a-team.md"
SILENCING_PAGE = "docs/tasks/silence-a-node.md"
run_amtool_script = functools.partial(run_script, programs=["amtool"])


def to_label_sets(alerts):
    return {frozenset(labels.items()) for labels in alerts}


def test_the_routing_commands_print_the_documented_output(tmp_path):
    (config,) = list_code_blocks(ROUTING_PAGE, "yaml")
    (tmp_path / "alertmanager.yaml").write_text(config)
    assert [run_amtool_script(command, tmp_path).strip() for command in list_code_blocks(ROUTING_PAGE, "sh")] == [
        "vision",
        "platform",
    ]


def test_a_team_gets_only_what_it_can_fix(start):
    config = yaml.safe_load(list_code_blocks(ROUTING_PAGE, "yaml")[0]) | INHIBIT_RULES
    config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    webhooks = {receiver["name"]: start(Webhook()) for receiver in config["receivers"]}
    for receiver in config["receivers"]:
        receiver["webhook_configs"][0]["url"] = webhooks[receiver["name"]].url
    expected = {
        "vision": [
            make_alert("PodCreationRefused", namespace="vision", workload="detect", cause="quota_too_small"),
            make_alert("KueueWorkloadStuck", namespace="vision-prod", cause="queue_missing"),
            make_alert("WorkloadFailing", namespace="vision", workload="detect"),
        ],
        "platform": [
            make_alert("WorkloadUnschedulable", namespace="vision", cause="cordoned", node="a"),
            make_alert("WorkloadUnschedulable", namespace="vision", cause="insufficient_gpu", shortage="unavailable"),
            make_alert("WorkloadUnschedulable", namespace="visionary", cause="taint"),
            make_alert("NodeRejectingPods", node="b", cause="nvml_init"),
            make_alert("WorkloadFailing", namespace="vision", workload="segment", node="c"),
            make_alert("NodeFailingWorkloads", node="d", cause="gpu_hardware_error"),
            make_alert("CollectorDown", upstream="slurmrestd"),
        ],
    }
    post_alerts(start(Alertmanager(config=config)), [labels for alerts in expected.values() for labels in alerts])

    def are_all_delivered():
        for name, alerts in expected.items():
            assert to_label_sets(received["labels"] for received in webhooks[name].list_alerts()) == to_label_sets(
                alerts
            )
        return True

    wait_until(are_all_delivered, timeout=30)


def test_one_silence_covers_a_node_and_the_workloads_that_wait_for_it(start, tmp_path):
    alertmanager = start(Alertmanager(config=INHIBIT_RULES))
    node_alerts = [
        make_alert("WorkloadUnschedulable", **LLM, cause="cordoned", node="gpu-1"),
        make_alert("PodsNotStarting", node="gpu-1", cause="terminating_kill_failed"),
        make_alert("GpusLost", node="gpu-1"),
    ]
    post_alerts(
        alertmanager, [*node_alerts, make_alert("GpusLost", node="gpu-10"), {"alertname": "Other", "node": "gpu-1"}]
    )
    add, query, expire = list_code_blocks(SILENCING_PAGE, "sh")
    # Without the flag, amtool would use its default address.
    assert not re.search(r'amtool (?!--alertmanager.url "\$ALERTMANAGER")', add + query + expire)
    variables = {"ALERTMANAGER": alertmanager.url, "NODE": "gpu-1", "USER": "operator"}

    def fetch_muted_alerts():
        return to_label_sets(
            received["labels"] for received in alertmanager.fetch_alerts() if received["status"]["silencedBy"]
        )

    run_amtool_script(add, tmp_path, **variables)
    wait_until(lambda: fetch_muted_alerts() == to_label_sets(node_alerts), timeout=30)
    listed = {line.split()[0] for line in run_amtool_script(query, tmp_path, **variables).splitlines()[1:]}
    assert listed == {labels["alertname"] for labels in node_alerts}
    run_amtool_script(expire, tmp_path, **variables)
    wait_until(lambda: not fetch_muted_alerts(), timeout=30)
