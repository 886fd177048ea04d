"""Reports whether NVML works on a node."""

from collections.abc import Iterator, Mapping

from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.nvml import causes, links, metrics
from gpustall.collectors.nvml.classification import classify_result
from gpustall.collectors.nvml.container import ContainerProbe
from gpustall.collectors.nvml.ecc import EccTrackingProbe
from gpustall.collectors.nvml.problems import build_probe_problem
from gpustall.collectors.nvml.process import ChildProbe
from gpustall.collectors.nvml.reader import NvmlReader
from gpustall.collectors.nvml.remedies import build_node_repair
from gpustall.collectors.nvml.result import Probe
from gpustall.collectors.nvml.series import add_result
from gpustall.collectors.nvml.settings import NvmlSettings
from gpustall.core.options import Settings
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage


class BaseNvmlCollector(ProblemCollector):
    """The declaration that the probe shares with the collector that reads its results from Prometheus."""

    name = "nvml"
    stage = Stage.DRIVER
    summary = "Whether NVML works on each node, and whether its GPUs need a reset or a repair."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = links.LINKS


class NvmlCollector(BaseNvmlCollector):
    settings_groups = (NvmlSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings, probes: Mapping[str, Probe] | None = None) -> None:
        """`probes` maps node names to probes that replace the real probe of the local node."""
        super().__init__(snapshot, settings)
        nvml_settings = settings.get_group(NvmlSettings)
        self.slot_reader = reader = NvmlReader(
            probes or {nvml_settings.node: EccTrackingProbe(ContainerProbe(ChildProbe(nvml_settings), nvml_settings))},
            nvml_settings,
            snapshot,
        )
        self._slots = {node: poller.slot for node, poller in reader.pollers.items()}

    @classmethod
    def is_configured(cls, settings: Settings, *, has_kubernetes: bool) -> bool:
        return True

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        for node, slot in self._slots.items():
            if latest := self.snapshot.get(slot):
                result, failures = latest.result, classify_result(latest.result)
                add_result(report, node, latest, failures)
                repair = build_node_repair(node, result.library)
                for failure in failures:
                    yield build_probe_problem(repair, failure, result.evidence)


COLLECTOR = NvmlCollector
