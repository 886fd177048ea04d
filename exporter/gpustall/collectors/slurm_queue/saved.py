"""The queue's slots, filled by the poller or from the JSON that Slurm's clients print, and saved for `--save`."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpustall.collectors.base import SlotReader
from gpustall.collectors.slurm_queue.decoding import (
    Listing,
    build_status_error,
    decode_envelope,
    decode_listing,
    encode_listing,
    encode_quotas,
    find_unsupported_release,
)
from gpustall.collectors.slurm_queue.reader import MAX_BODY_BYTES, SlurmrestdPoller
from gpustall.collectors.slurm_queue.records import NodeGroup, SlurmNode
from gpustall.collectors.slurm_queue.slots import (
    JOBS,
    NODES,
    PARTITIONS,
    QUOTAS,
    ROUTES,
    Outcomes,
    Route,
    RouteRecorder,
    diagnose_queue,
)
from gpustall.core.http import MIB
from gpustall.core.json_scanner import INDENT, JsonError, JsonScanner
from gpustall.core.sources import SourceError, SourceState
from gpustall.core.supervisor import Reader
from gpustall.domain.slurm_cluster import SlurmClusterSettings
from gpustall.domain.slurm_rest_settings import SlurmQueueSettings
from gpustall.domain.snapshot import Snapshot

# No nested object begins with one of these keys and such a value.
_DOCUMENT_START = (
    INDENT + r'(?=\{\s*+"(?:(?:jobs|nodes|partitions|sinfo|errors|warnings)"\s*+:\s*+\['
    r'|(?:meta|last_update|last_backfill|quotas)"\s*+:\s*+\{))'
)
_STATUS_LINE = INDENT + r"HTTP/[0-9.]{1,3} (?P<status>[0-9]{3})"
_FIRST_DOCUMENT = re.compile(f"(?m)^{_DOCUMENT_START}".encode())
_SLURM_KEY = re.compile(rb'"(?:data_parser|last_update|job_state|gres_drained|maximums)"\s*+:')
_MAX_PREAMBLE_BYTES = 4096


class SlurmrestdReader(SlotReader):
    def __init__(self, snapshot: Snapshot, settings: SlurmQueueSettings, cluster: SlurmClusterSettings) -> None:
        self._snapshot = snapshot
        self._recorder = RouteRecorder(snapshot, cluster.max_age)
        self.sources = list(self._recorder.sources.values())
        self._pollers = [SlurmrestdPoller(self._recorder, settings, cluster.interval)] if settings.url else []
        self._listings_by_route: dict[Route, list[Listing[Any]]] = {}
        self._sinfo_groups: list[NodeGroup] | None = None
        if not settings.url:
            for source in self.sources:
                source.state, source.detail = SourceState.NOT_CONFIGURED, "pass --slurm.rest-url to read it"

    def create_readers(self, kube: object) -> Sequence[Reader]:
        return self._pollers

    def can_load(self, head: bytes) -> bool:
        start = _FIRST_DOCUMENT.search(head)
        return bool(start and start.start() <= _MAX_PREAMBLE_BYTES and _SLURM_KEY.search(head))

    def load(self, chunks: Iterable[bytes]) -> None:
        """Loads every complete document in the file, even if it then raises ValueError for another."""
        text = codecs.iterdecode(_limit_size(chunks), "utf-8", "replace")
        scanner = JsonScanner(text, max_object_bytes=MAX_BODY_BYTES)
        errors: list[str] = []
        status = 200
        for match in scanner.iter_document_starts(f"{_STATUS_LINE}|{_DOCUMENT_START}"):
            # `curl -i` saves each response's status line above its body.
            if match["status"]:
                status = int(match["status"])
                continue
            document = b""
            try:
                document = scanner.read_raw_object()
                if status != 200:
                    raise build_status_error(status, document)
                errors += self._load_document(document)[:1]
            except (JsonError, SourceError) as error:
                errors.append(str(find_unsupported_release(document) or error))
            status = 200
        if errors:
            raise ValueError("; ".join(dict.fromkeys(errors)))

    def _load_document(self, document: bytes) -> Sequence[str]:
        """Stores the records of `document`. Returns the reason for each record that was skipped."""
        envelope = decode_envelope(document)
        if envelope.quotas is not None:
            self._snapshot.put(QUOTAS, envelope.quotas, self._recorder.sources[JOBS])
            return ()
        if envelope.sinfo is not None:
            groups = decode_listing(document, NodeGroup)
            self._sinfo_groups = [*(self._sinfo_groups or ()), *groups.items]
            return groups.skipped
        route = next((route for route in ROUTES if getattr(envelope, route.name) is not None), JOBS)
        listing: Listing[Any] = decode_listing(document, route.record)
        self._listings_by_route.setdefault(route, []).append(listing)
        return listing.skipped

    def find_latest_timestamp(self) -> float | None:
        return max(
            (listing.time for listings in self._listings_by_route.values() for listing in listings), default=None
        )

    def finish_loading(self) -> None:
        loaded = dict(self._listings_by_route)
        if self._sinfo_groups is not None:
            # With the time 0, what scontrol printed for the same node or partition replaces these.
            loaded[NODES] = [Listing(_build_nodes(self._sinfo_groups), 0), *loaded.get(NODES, ())]
            loaded[PARTITIONS] = [
                Listing([group.partition for group in self._sinfo_groups], 0),
                *loaded.get(PARTITIONS, ()),
            ]
        outcomes: Outcomes = {route: _merge_listings(route, listings) for route, listings in loaded.items()}
        self._recorder.record_outcomes(outcomes, diagnose_queue(outcomes, self._snapshot))

    def dump(self) -> dict[str, bytes]:
        listings = {route: self._snapshot.get(route.slot) for route in ROUTES}
        quotas = self._snapshot.get(QUOTAS)
        return ({"slurm-quotas.json": encode_quotas(quotas)} if quotas else {}) | {
            f"slurm-{route.name}.json": encode_listing(listing, route.record)
            for route, listing in listings.items()
            if listing
        }


def _limit_size(chunks: Iterable[bytes]) -> Iterator[bytes]:
    byte_count = 0
    for chunk in chunks:
        byte_count += len(chunk)
        if byte_count > MAX_BODY_BYTES:
            raise ValueError(f"the file is larger than the limit of {MAX_BODY_BYTES // MIB} MiB for Slurm's JSON")
        yield chunk


def _build_nodes(groups: Iterable[NodeGroup]) -> list[SlurmNode]:
    nodes: dict[str, SlurmNode] = {}
    for group in groups:
        for name in group.nodes.nodes:
            partitions = nodes[name].partitions if name in nodes else ()
            nodes[name] = group.build_node(name, tuple(dict.fromkeys((*partitions, group.partition.name))))
    return list(nodes.values())


def _merge_listings(route: Route, listings: Sequence[Listing[Any]]) -> Listing[Any]:
    """Returns one listing. Of several records for one job, node or partition, the latest is used."""
    listings = sorted(listings, key=lambda listing: listing.time)
    items = {item.job_id if route is JOBS else item.name: item for listing in listings for item in listing.items}
    skipped = tuple(reason for listing in listings for reason in listing.skipped)
    return Listing(list(items.values()), listings[-1].time, skipped)
