"""The settings that an operator can change without editing a rule. Each formats as its placeholder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

PLACEHOLDER = re.compile(r"@@([\w.]+)@@")


def format_placeholder(name: str) -> str:
    return f"@@{name}@@"


def substitute_placeholders(text: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda match: values[match[1]], text)


@dataclass(frozen=True)
class Setting:
    name: str
    default: str
    help: str

    def __str__(self) -> str:
        return format_placeholder(self.name)


SETTINGS: list[Setting] = []


def _declare_setting(name: str, default: str, help: str) -> Setting:
    SETTINGS.append(Setting(name, default, help))
    return SETTINGS[-1]


CLUSTER = _declare_setting(
    "clusterLabel", "cluster", "The label that identifies a cluster. Series do not need to have it."
)
SELECTOR = _declare_setting("selector", 'job=~".*"', "Matchers for the series of `gpustall serve` and `gpustall node`.")
SERVE_SELECTOR = _declare_setting(
    "serveSelector", 'job="gpustall"', "Matchers for the `up` series of `gpustall serve` alone."
)
RUNBOOK_URL = _declare_setting("runbookBaseUrl", "docs/runbooks", "The base URL of the runbooks' Markdown files.")
DASHBOARD_URL = _declare_setting("dashboardBaseUrl", "", "Grafana's URL. Without it, dashboard links are relative.")
STATUS_URL = _declare_setting("statusPageUrl", "http://localhost:10471", "The status page's URL.")
CRITICAL_NAMESPACES = _declare_setting(
    "criticalNamespaces", "", "A regular expression for the namespaces in which an unschedulable workload is critical."
)
CRITICAL_WORKLOADS = _declare_setting(
    "criticalWorkloads", "", "A regular expression for other critical workloads, as `namespace/workload`."
)
STARTUP_NAMESPACES = _declare_setting(
    "startupNamespaces", "", "A regular expression for the namespaces in which any stuck pod raises an alert."
)
SLOW_START = _declare_setting(
    "slowStartSeconds", "1800", "How long a pod with no error may pull an image, initialise or stay unready."
)
VOLCANO_SCHEDULERS = _declare_setting(
    "volcanoSchedulers", "volcano", "A regular expression for Volcano's scheduler names."
)
BRIDGE = _declare_setting("bridge", "5m", "How long a problem stays active while gpustall or its source is down.")
WARM_UP = _declare_setting(
    "warmUp",
    "3m",
    "How long gpustall must run before a missing series means recovery. Keep it above the grace periods.",
)
PENDING_CAUSE_LIMIT = _declare_setting(
    "pendingCauseLimit", "55m", "How long a cause whose alert is only pending may suppress the alerts of its effects."
)
MEMORY = _declare_setting("memory", "2h", "How long an exporter that has left service discovery is reported as down.")
PROBE_EXPECTED = _declare_setting(
    "probeExpected", "0", "1 if every NVIDIA node should run the NVML probe. The chart sets it with `node.enabled`."
)
RATE_WINDOW = _declare_setting(
    "rateWindow", "5m", "The window of the recorded rates, and of Volcano's own cycle count."
)
ACCOUNTING_INTERVAL = _declare_setting(
    "accountingIntervalSeconds", "15", "The evaluation interval of the rules for lost GPU-hours."
)
REJECTIONS = _declare_setting(
    "rejections", "5", "The minimum number of rejections within `--admission.window` for an alert."
)
REJECTION_PAUSE = _declare_setting(
    "rejectionPauseSeconds", "120", "The time without a rejection after which a node counts as recovered."
)
REJECTING_NODES = _declare_setting(
    "rejectingNodes", "5", "The number of rejecting nodes at which one alert replaces their own."
)
BACKLOG_JOBS = _declare_setting(
    "backlogJobs", "10", "The minimum number of pending jobs, not counting held ones, for a backlog."
)
DOWN_RATIO = _declare_setting("downNodesRatio", "0.1", "The fraction of Slurm's nodes that may be down.")
DRAINED_RATIO = _declare_setting("drainedNodesRatio", "0.1", "The fraction of Slurm's nodes that may be drained.")
STALE_AFTER = _declare_setting("staleSeconds", "1800", "The age at which data from a working source is stale.")
SLURMCTLD_SELECTOR = _declare_setting(
    "slurmctldSelector", 'job=~".*"', "For the legacy names: matchers for slurmctld's series."
)
LEGACY_WINDOW = _declare_setting(
    "legacyWindow", "2m", "For the legacy names: how long a value is kept after its last scrape."
)
