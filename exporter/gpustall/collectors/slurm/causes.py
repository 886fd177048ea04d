"""Why slurmctld's metrics cannot be read, and the symptoms that they show."""

from gpustall.domain.findings import Causes

CAUSES = Causes("slurm")
CONTROLLER_DOWN = CAUSES.add(
    "controller_down",
    "No slurmctld is in control. Each --slurm.url address is unreachable or is a backup on standby.",
    "If slurmctld has stopped, read its log and start it. If it is running, check --slurm.url and network policies.",
)
METRICS_DISABLED = CAUSES.add(
    "metrics_disabled",
    "slurmctld runs, but its metrics or its HTTP server are turned off.",
    "Check that Slurm is 25.11 or later, because older releases do not know MetricsType. On Slinky, set "
    "controller.metrics.enabled=true in the slurm chart's values. Elsewhere, set MetricsType=metrics/openmetrics in "
    "slurm.conf, remove disable_http from CommunicationParameters, and restart slurmctld.",
)
UNAUTHORIZED = CAUSES.add(
    "unauthorized",
    "slurmctld rejects the request for its metrics, or the token file cannot be read.",
    "On 26.05, set SlurmctldHttpAuthParameters=jwt_key=..., add an unprivileged user to MetricsAuthUsers, and put a "
    "current token for that user in --slurm.token-file. On 25.11, metrics cannot be read while PrivateData is set.",
)
SCRAPE_CRASHES_CONTROLLER = CAUSES.add(
    "scrape_crashes_controller",
    "slurmctld crashes while it serves job metrics, so gpustall skips those endpoints for --slurm.crash-pause.",
    "Upgrade to Slurm 25.11.7 or later. Until then, stop anything else that scrapes slurmctld, and restore any "
    "deleted partition that a finished job still refers to, or wait for MinJobAge to purge that job.",
)
SEVERAL_CLUSTERS = CAUSES.add(
    "several_clusters",
    "More than one --slurm.url address has a controller in control. They are different clusters, and only one is read.",
    "Run one gpustall for each Slurm cluster, each with its own --slurm.cluster, and list each controller once.",
)
NODES_DOWN = CAUSES.add(
    "nodes_down",
    "Slurm nodes are down. It is reported only without slurmrestd, which tells why.",
    "Read the reasons with sinfo --list-reasons, fix what they name, and resume the nodes.",
)
NODES_DRAINED = CAUSES.add(
    "nodes_drained",
    "Slurm nodes are drained. It is reported only without slurmrestd, which tells why.",
    "Read the reasons with sinfo --list-reasons, fix what they name, and resume the nodes.",
)
JOBS_BESIDE_IDLE_NODES = CAUSES.add(
    "jobs_beside_idle_nodes",
    "Jobs wait in a partition that has idle nodes. It is reported only without slurmrestd, which tells why.",
    "Read the jobs' reasons with squeue, or set --slurm.rest-url.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "An endpoint times out, or its response is truncated or is not Slurm's metrics.",
    "Check that --slurm.url points to slurmctld's port, with no path. If it times out, raise --slurm.timeout.",
)
# If the controllers fail for different causes, the first one here is reported.
BY_PRECEDENCE = (SCRAPE_CRASHES_CONTROLLER, UNAUTHORIZED, METRICS_DISABLED, CONTROLLER_DOWN, UNKNOWN)
