"""`gpustall node`. Nothing that it imports may import gpustall.kube."""

from gpustall.cli.server import run_exporter, run_until_stopped
from gpustall.cli.settings import SettingsCommand
from gpustall.collectors.registry import NODE_COLLECTORS, load_collector_types
from gpustall.core.clock import SystemClock
from gpustall.core.options import Settings
from gpustall.core.supervisor import run_readers
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.runner import Monitor
from gpustall.web.server import Server
from gpustall.web.settings import NODE_PORT, WebSettings

_COLLECTOR_TYPES = load_collector_types(NODE_COLLECTORS)


def run_node(settings: Settings) -> None:
    """Check this node's GPU driver through NVML. Run it as a DaemonSet."""
    snapshot = Snapshot(SystemClock())
    collectors = [collector_type(snapshot, settings) for collector_type in _COLLECTOR_TYPES]
    monitor = Monitor(snapshot, collectors, settings)
    server = Server(monitor, settings.get_group(WebSettings), NODE_PORT)
    readers = [reader for collector in collectors for reader in collector.slot_reader.create_readers(None)]
    run_until_stopped(run_exporter(server, monitor, settings, run_readers(readers)))


command = SettingsCommand(
    "node",
    run_node,
    [WebSettings, *(group for collector_type in _COLLECTOR_TYPES for group in collector_type.settings_groups)],
)
