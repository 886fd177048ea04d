"""The real Prometheus and Alertmanager, with the shipped rules and inhibition and with shortened durations."""

import time

import yaml

from tests.servers.prometheus import Alertmanager, Prometheus
from tests.servers.webhook import Webhook
from tests.support.polling import wait_until
from tools.rules.alerts import ALERTS
from tools.rules.graph import SUPPRESSED_ALERTS
from tools.rules.model import parse_minutes
from tools.rules.outputs import render_plain_files

CLUSTER = "lab"
BRIDGE = "40s"
GROUP_WAIT_SECONDS = 2
TIMEOUT_SECONDS = 120


def build_shortened_settings():
    """Returns rule settings in which a minute becomes about a second.

    Durations keep their order, on which inhibition depends.
    """
    changes = {"bridge": BRIDGE, "warmUp": "8s", "rejectionPauseSeconds": "20", "rateWindow": "30s"}
    for name, alert in ALERTS.items():
        pending = parse_minutes(alert.pending_for)
        changes[f"{name}.for"] = f"{min(pending, 12 + pending // 5)}s"
        for field in alert.defaults.keys() & {"keepFiringFor", "warningKeepFiringFor"}:
            changes[f"{name}.{field}"] = f"{3 * parse_minutes(alert.defaults[field]) - 2}s"
    # A restart of gpustall takes longer than the shortened `for` would be.
    return changes | {"GpustallDown.for": "60s"}


class DefaultResendPrometheus(Prometheus):
    def build_command(self):
        """Omits the short resend delay. An alert expires after four delays, so a busy machine would resolve it."""
        return [part for part in super().build_command() if "resend-delay" not in str(part)]


def make_scrape_job(job, servers, **labels):
    """Returns a scrape job like the Prometheus Operator's, with the target labels that must not reach an alert."""
    common = {"cluster": CLUSTER, "namespace": "monitoring", "container": "gpustall", **labels}
    targets = [{"targets": [server.address], "labels": {"pod": f"{job}-{server.port}", **common}} for server in servers]
    return {"job_name": job, "honor_labels": True, "static_configs": targets}


class AlertingStack:
    def __init__(self, start, directory):
        files = render_plain_files(build_shortened_settings())
        rules = directory / "gpustall.rules.yaml"
        rules.write_text(files[rules.name])
        route = {
            "receiver": "webhook",
            "group_by": ["..."],
            "group_wait": f"{GROUP_WAIT_SECONDS}s",
            "group_interval": "1s",
        }
        config = {"route": route, **yaml.safe_load(files["alertmanager-inhibition.yaml"])}
        self.webhook = start(Webhook())
        self.alertmanager = start(Alertmanager(self.webhook, config=config))
        self.prometheus = start(DefaultResendPrometheus(rule_files=[rules], alertmanager=self.alertmanager))

    def set_scrape_jobs(self, *jobs):
        self.prometheus.config["scrape_configs"] = list(jobs)
        self.prometheus.reload()

    def list_active_alerts(self, name):
        """Returns the pending and firing instances of the alert `name` in Prometheus."""
        return [alert for alert in self.prometheus.fetch_alerts() if alert["labels"]["alertname"] == name]

    def list_notifications(self):
        """Returns the alerts that the webhook received, as (status, labels) pairs."""
        return [(alert["status"], alert["labels"]) for alert in self.webhook.list_alerts()]

    def expect_single_alert(self, name, /, *, inhibited=(), suppressed=(), **labels):
        """Asserts that only the alert `name` is sent, with `labels`, and returns its annotations."""
        self.expect_alerts({"alertname": name, **labels}, inhibited=inhibited, suppressed=suppressed)
        return self.webhook.list_alerts()[0]["annotations"]

    def expect_alerts(self, *label_sets, inhibited=(), suppressed=()):
        """Asserts that exactly the alerts with `label_sets` are sent, and that no other is pending.

        `inhibited` names the alerts that must fire and be inhibited, and `suppressed` some that a cause must suppress.
        """
        expected = [("firing", {"cluster": CLUSTER, **labels}) for labels in label_sets]

        def have_all_fired():
            alerts, notifications = self.prometheus.fetch_alerts(), self.list_notifications()
            states = [(alert["state"], alert["labels"]) for alert in alerts]
            assert all(notification in notifications for notification in expected), (notifications, states)
            inhibited_alerts = [
                alert["labels"] for alert in self.alertmanager.fetch_alerts() if alert["status"]["inhibitedBy"]
            ]
            assert sorted(labels["alertname"] for labels in inhibited_alerts) == sorted(inhibited), states
            suppressed_names = {labels["alertname"] for labels, _ in self.prometheus.query(SUPPRESSED_ALERTS)}
            assert set(suppressed) <= suppressed_names, (suppressed_names, states)
            assert all(state == "firing" for state, _ in states), states
            return True

        wait_until(have_all_fired, TIMEOUT_SECONDS, interval=0.5)
        # No condition shows that no further notification will arrive, so wait one group interval.
        time.sleep(GROUP_WAIT_SECONDS + 1)
        assert len(self.list_notifications()) == len(expected), self.list_notifications()

    def expect_resolution(self):
        ((_, labels),) = self.list_notifications()[:1]
        wait_until(lambda: len(self.list_notifications()) > 1, TIMEOUT_SECONDS)
        self.wait_until_no_alerts()
        assert self.list_notifications() == [("firing", labels), ("resolved", labels)], self.list_notifications()

    def wait_until_no_alerts(self):
        def has_no_alerts():
            assert not (active := self.prometheus.fetch_alerts() or self.alertmanager.fetch_alerts()), active
            return True

        wait_until(has_no_alerts, TIMEOUT_SECONDS, interval=0.5)

    def fetch_rule_errors(self):
        groups = self.prometheus.call_api("rules")["groups"]
        return {rule["name"]: rule["lastError"] for group in groups for rule in group["rules"] if "lastError" in rule}
