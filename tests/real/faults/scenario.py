"""One exporter with every collector enabled, the real servers behind proxies, and the counts that it must report."""

import contextlib
import re
import ssl
import time
from collections import Counter
from datetime import UTC, datetime

from gpustall.cli.cluster import COLLECTOR_TYPES
from gpustall.core.options import Settings
from tests.real.faults import objects
from tests.real.faults.observer import Observer
from tests.servers.gpustall import Gpustall
from tests.servers.kubelet.cluster import KubeletCluster
from tests.servers.prometheus import Prometheus
from tests.servers.proxy import FaultProxy
from tests.servers.slurm import Slurmctld
from tests.servers.wall_clock import WallClock
from tests.support.keda_harness import IN_CLUSTER
from tests.support.polling import wait_until

ACCOUNT = "gpustall"
PASSWORD = "hunter2-in-a-url"
TIMEOUT_SECONDS = 120
COLLECTORS = {
    "slurm",
    *(collector.name for collector in COLLECTOR_TYPES if collector.is_configured(Settings(), has_kubernetes=True)),
}
FLAGS = (
    "--kube.timeout=5s",
    "--kube.max-age=10s",
    "--slurm.interval=500ms",
    "--slurm.timeout=4s",
    "--slurm.max-age=12s",
    "--keda.interval=1s",
    "--keda.timeout=5s",
    "--keda.max-age=12s",
    "--keda.grace=1s",
    "--scale-in.busy-label=busy=true",
    "--scale-in.grace=1s",
    "--scheduling.grace=1h",
    "--admission.stuck-after=1h",
    "--capacity.grace=1s",
    "--volcano.grace=1h",
    "--volcano.stall-after=20m",
)
# The source that each count depends on.
SOURCE_BY_COUNT = {
    "rejections": "kubernetes",
    "rejected pods": "kubernetes",
    "commits": "kubernetes",
    "held jobs": "slurm",
    "lines in the file": "file",
}


def make_klog_line(message, severity="I", location="session.go:100"):
    return f"{severity}{datetime.now(UTC):%m%d %H:%M:%S.%f}       1 {location}] {message}".encode()


class FaultScenario:
    """Volcano's scheduler logs through the real kubelet, and its controller to a file."""

    def __init__(self, start, directory):
        self.expected_counts = Counter({"rejected pods": 1})
        self.secrets = {PASSWORD}
        self.token_file, self.log_file = directory / "token", directory / "controller.log"
        self.log_file.touch()
        self.clock = WallClock(directory)
        self._start_kubernetes(start)
        self._start_slurm(start)
        self.prometheus_proxy = start(FaultProxy(start(Prometheus()).url))
        kubeconfig = self.cluster.write_kubeconfig({"tokenFile": str(self.token_file)}, server=self.api_proxy.url)
        sources = (
            f"--kubeconfig={kubeconfig}",
            f"--slurm.url={_add_password(self.slurm_proxy.url)}",
            f"--slurm.url={self.backup.url}",
            f"--keda.prometheus-url={_add_password(self.prometheus_proxy.url)}",
            f"--keda.prometheus-address={IN_CLUSTER}",
            f"--volcano.controller-log-file={self.log_file}",
        )
        self.exporter = start(Gpustall("serve", *sources, *FLAGS, environment=self.clock.environment))
        wait_until(self._is_all_up, TIMEOUT_SECONDS)
        self.generate_activity()
        self.wait_until_stable()

    def _start_kubernetes(self, start):
        # Without its cache, the API server returns 410 as soon as etcd is compacted.
        self.cluster = start(KubeletCluster("--watch-cache=false", controllers=False))
        self.scheduler = self.cluster.wait_for_container(objects.populate_cluster(self.cluster))
        self.cluster.grant(ACCOUNT, objects.RBAC_RULES)
        self.use_token(self.cluster.create_token(ACCOUNT))
        server, tls = self.cluster.api_server, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(server.certificate_file, server.key_file)
        self.api_proxy = start(FaultProxy(server.url, upstream_tls=server.tls, tls=tls))

    def _start_slurm(self, start):
        self.primary = self.slurmctld = Slurmctld()
        self.backup = self.primary.add_backup()
        start(self.primary)
        start(self.backup)
        self.primary.submit("--begin=now+1day")
        self.slurm_proxy = start(FaultProxy(self.primary.url))

    def use_token(self, token):
        self.secrets.add(token)
        self.token_file.with_suffix(".new").write_text(token)
        self.token_file.with_suffix(".new").replace(self.token_file)

    def increment_expected(self, *names):
        """Increments the expected counts. Call it before the action, so that the exporter never exceeds them."""
        self.expected_counts.update(names)

    def generate_activity(self, *, without=()):
        """Causes one new event in each source that is not in `without`."""
        if "kubernetes" not in without:
            self.increment_expected("rejections", "rejected pods")
            self.cluster.create(objects.make_rejected_pod(f"rejected-{self.expected_counts['rejections']}"))
        if "slurm" not in without:
            self.increment_expected("held jobs")
            self.slurmctld.submit("--hold")
        if "file" not in without:
            self.increment_expected("lines in the file")
            self.append_to_log(self.make_file_line() + b"\n")
        self.increment_expected("commits")
        session_message = "Open Session 1 with <1> Job and <1> Queues"
        self.scheduler.write(
            make_klog_line(session_message), make_klog_line("Committing operations ...", location="statement.go:393")
        )
        self.scheduler.write(make_klog_line("Close Session 1"))

    def make_file_line(self, text="Job is being synced"):
        return make_klog_line(text, "W", "job_controller.go:100")

    def append_to_log(self, data):
        with self.log_file.open("ab") as log:
            log.write(data)

    def extract_counts(self, scrape):
        return {
            "rejections": scrape.get_total("gpustall_admission_rejections_total"),
            "rejected pods": scrape.get_total("gpustall_admission_rejected_pods"),
            "commits": scrape.get_value("gpustall_volcano_statements_total", operation="commit"),
            "held jobs": scrape.get_value("gpustall_slurm_jobs_flagged", flag="held"),
            "lines in the file": scrape.get_value(
                "gpustall_volcano_log_lines_total", component="controller", severity="warning"
            ),
        }

    def wait_for_expected_counts(self, *, without=()):
        """Waits until the exporter reports the expected counts for each source that is not in `without`."""
        start_time = time.time()

        def has_expected_counts():
            scrape = self.exporter.scrape()
            actual_counts = {
                name: count
                for name, count in self.extract_counts(scrape).items()
                if SOURCE_BY_COUNT[name] not in without
            }
            assert actual_counts == {name: self.expected_counts[name] for name in actual_counts}
            if not {"kubernetes", "prometheus"} & set(without):
                assert (scrape.get_value("gpustall_keda_query_value", name="slurm-worker-gpu") or 0) >= start_time
            return True

        wait_until(has_expected_counts, TIMEOUT_SECONDS)

    def expect_other_sources_to_update(self, *failing_sources):
        self.generate_activity(
            without=set(failing_sources) - {"kubernetes"} if self.cluster.api_server.is_running else failing_sources
        )
        self.wait_for_expected_counts(without=failing_sources)

    def wait_for_state(self, state, collector, source):
        labels = {"collector": collector, "source": source}

        def has_state():
            assert self.exporter.scrape().get_label_values("gpustall_collector_source_state", "state", **labels) == {
                state
            }
            return True

        wait_until(has_state, TIMEOUT_SECONDS)

    def wait_until_absent(self, name):
        wait_until(lambda: name not in self.exporter.scrape().names, TIMEOUT_SECONDS)

    def fetch_source_detail(self, collector, source):
        sources = self.exporter.fetch_findings()["sources"]
        return next(
            entry["detail"] for entry in sources if (entry["collector"], entry["source"]) == (collector, source)
        )

    def wait_until_stable(self):
        self.wait_for_expected_counts()
        wait_until(self._is_all_up, TIMEOUT_SECONDS)

        def has_expected_findings():
            actual_findings = [
                (finding["collector"], finding["cause"])
                for finding in self.exporter.fetch_findings()["findings"]
                if not objects.is_in_grace_period(finding)
            ]
            assert sorted(actual_findings) == sorted(objects.EXPECTED_FINDINGS)
            return True

        wait_until(has_expected_findings, TIMEOUT_SECONDS)

    def _is_all_up(self):
        scrape = self.exporter.scrape()
        assert [sample.labels for sample in scrape.list_series("gpustall_collector_up") if not sample.value] == []
        return scrape.get_label_values("gpustall_collector_up", "collector") >= COLLECTORS

    @contextlib.contextmanager
    def check_invariants(self, *failing_sources, causes=()):
        """Runs the block under an `Observer`, and waits for a stable exporter before and after it.

        Asserts that no invariant is violated, and that the log has no error, secret or repeated warning.
        """
        self.wait_until_stable()
        log_offset, pid = len(self.exporter.read_log()), self.exporter.pid
        with Observer(self, failing_sources, causes) as observer:
            yield
            self.generate_activity()
            self.wait_until_stable()
        assert observer.scrape_count and sorted(observer.violations) == []
        assert self.exporter.is_running and self.exporter.pid == pid
        self.new_log_text = self.exporter.read_log()[log_offset:]
        assert "level=error" not in self.new_log_text and not [
            secret for secret in self.secrets if secret in self.new_log_text
        ]
        assert _list_repeated_warnings(self.new_log_text) == []


def _list_repeated_warnings(log):
    """Returns the lines of `log` that repeat a source and state with no recovery in between."""
    logged_subjects, repeated = set(), []
    # A finding can end once in each outage, and an expiring token causes one or two of those, by timing.
    for level, message in re.findall(r'level=(\w+) msg="(?!finding (?:opened|ended)")(.*)"', log):
        subject = tuple(message.split(": ")[:2])
        if message.endswith(" is being read"):
            logged_subjects = {
                logged_subject
                for logged_subject in logged_subjects
                if logged_subject[0] != message.removesuffix(" is being read")
            }
        elif subject in logged_subjects:
            repeated.append(f"{level} {message}")
        else:
            logged_subjects.add(subject)
    return repeated


def _add_password(url):
    return url.replace("://", f"://operator:{PASSWORD}@")
