"""Fills the snapshot with the results of scale probes and trigger queries, from the cluster or from a saved file."""

from collections.abc import Iterable, Mapping, Sequence

from gpustall.collectors.base import SlotReader
from gpustall.collectors.keda import saved
from gpustall.collectors.keda.operator_pods import SAVED_OPERATOR, find_operator
from gpustall.collectors.keda.probe_results import QUERY_RESULTS, TARGET_RESULTS, QueryResults, TargetResults
from gpustall.collectors.keda.query_probe import QueryProbe
from gpustall.collectors.keda.scalers import iter_scalers
from gpustall.collectors.keda.settings import KedaSettings, QueryServer
from gpustall.collectors.keda.target_probe import TargetProbe
from gpustall.core.sources import SourceState
from gpustall.core.supervisor import Reader
from gpustall.domain.snapshot import Snapshot
from gpustall.kube.client import KubeClient


class KedaReader(SlotReader):
    def __init__(self, snapshot: Snapshot, settings: KedaSettings, server: QueryServer | None) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._server = server
        self._targets = TargetResults("scale-probes", snapshot.clock)
        self._queries = QueryResults("trigger-queries", snapshot.clock)
        # False for plain files, which do not say when their objects were read.
        self.is_read_time_known = False
        self.sources = (self._targets.source, self._queries.source)
        snapshot.put(TARGET_RESULTS, self._targets, self._targets.source)
        snapshot.put(QUERY_RESULTS, self._queries, self._queries.source)

    def create_readers(self, kube: KubeClient | None) -> Sequence[Reader]:
        readers: list[Reader] = []
        if kube is None:
            self._targets.source.record_failure(SourceState.NOT_CONFIGURED, "there are no Kubernetes credentials")
        else:
            self.is_read_time_known = True
            readers.append(TargetProbe(self._snapshot, self._targets, self._settings, kube))
        if self._server is None:
            self._queries.source.record_failure(
                SourceState.NOT_CONFIGURED, "queries are run only with --keda.prometheus-url"
            )
        else:
            readers.append(QueryProbe(self._snapshot, self._queries, self._settings, self._server))
        return readers

    def can_load(self, head: bytes) -> bool:
        return head.lstrip().startswith(b"{") and saved.MARKER in head[:100]

    def load(self, chunks: Iterable[bytes]) -> None:
        saved_results = saved.decode_probes(chunks)
        self.is_read_time_known = True
        saved_results.targets.restore(self._targets)
        saved_results.queries.restore(self._queries)
        self._snapshot.put(SAVED_OPERATOR, saved_results.operator, self._targets.source)

    def dump(self) -> Mapping[str, bytes]:
        if not any(iter_scalers(self._snapshot)):
            return {}
        operator = find_operator(self._snapshot, self._settings)
        return {saved.FILE_NAME: saved.encode_probes(operator, self._targets, self._queries)}
