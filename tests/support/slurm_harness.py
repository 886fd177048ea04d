"""A harness that runs the Slurm collector with a fake clock, and readers for its recordings."""

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from gpustall.collectors.slurm.collector import SlurmCollector
from gpustall.collectors.slurm.settings import SlurmSettings
from gpustall.core.exposition import ExpositionFormat
from gpustall.core.metrics import MetricsSettings
from gpustall.domain.slurm_cluster import SlurmClusterSettings
from gpustall.domain.slurm_names import ENDPOINTS
from tests.support.harness import CollectorHarness
from tests.support.recordings import get_recording_path, list_recordings, read_recording

ALL_SERIES_SETTINGS = {"names": ("native", "normalised", "legacy"), "per_node": True, "per_user": True}
MIXED = "26.05.5/mixed"
SCENARIOS = sorted({f"{p.parent.parent.name}/{p.parent.name}" for p in list_recordings("slurm/recordings/*/*/*.prom")})


def read_slurm_recording(name):
    return read_recording(get_recording_path(f"slurm/recordings/{name}"))


def read_bodies(scenario):
    """Returns the scenario's recorded bodies by endpoint. Some scenarios lack some endpoints."""
    paths = {path.name.split(".")[0]: path for path in list_recordings(f"slurm/recordings/{scenario}/*.prom")}
    return {endpoint: read_recording(paths[endpoint]) for endpoint in ENDPOINTS if endpoint in paths}


def make_http_response(body):
    """Wraps `body` in the HTTP response that slurmctld would send."""
    content_headers = b"Content-Length: %d\r\nContent-Type: text/plain\r\n" % len(body) if body else b""
    return b"HTTP/1.1 200 OK\r\nConnection: Close\r\n" + content_headers + b"\r\n" + body


class SlurmHarness(CollectorHarness):
    def __init__(self, *controllers, is_continuous=True, max_series=10000, **settings):
        cluster_settings = {name: settings.pop(name) for name in ("cluster", "interval", "max_age") if name in settings}
        slurm = SlurmSettings(
            urls=tuple(getattr(controller, "url", controller) for controller in controllers), **settings
        )
        super().__init__(
            SlurmCollector,
            settings=[slurm, SlurmClusterSettings(**cluster_settings), MetricsSettings(max_series)],
            is_continuous=is_continuous,
        )
        (self.collector,) = self.collectors

    def load(self, *files):
        """Loads `files` as `doctor` does, which converts CRLF to LF."""
        try:
            for content in (file.replace(b"\r\n", b"\n") for file in files):
                assert self.collector.slot_reader.can_load(content[:4096])
                self.collector.slot_reader.load([content[:7], content[7:]])
        finally:
            self.collector.slot_reader.finish_loading()
        return self

    def replay(self, scenario):
        return self.load(*map(make_http_response, read_bodies(scenario).values()))

    async def refresh(self):
        (reader,) = self.collector.slot_reader.create_readers(None)
        await reader.read_once()
        return self

    def render_text(self, format=ExpositionFormat.TEXT, endpoint=None):
        return self.diagnose().render_exposition(format, endpoint=endpoint).decode()

    def get_causes(self):
        """Returns the causes of the confirmed findings."""
        return [finding.cause.name for finding in self.diagnose().findings if finding.is_confirmed]

    def get_source_states(self):
        return {source.name: source.state.value for source in self.collector.list_sources()}


def assert_valid_openmetrics(text):
    series = [(s.name, frozenset(s.labels.items())) for f in text_string_to_metric_families(text) for s in f.samples]
    assert len(set(series)) == len(series)
