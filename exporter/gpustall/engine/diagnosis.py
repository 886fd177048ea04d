"""The combined result of all collectors, and its metrics and JSON encodings."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gpustall.core.clock import format_rfc3339
from gpustall.core.cooperative import Task, run_sync
from gpustall.core.exposition import Block, ExpositionFormat, assemble_body_task
from gpustall.domain.findings import Finding
from gpustall.engine.gpu_account import GpuAccount
from gpustall.engine.gpu_series import round_gpus
from gpustall.engine.health import SourceStatus
from gpustall.engine.history import EndedFinding

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Diagnosis:
    time: float
    findings: Sequence[Finding]
    sources: Sequence[SourceStatus]
    blocks: Sequence[Block]
    endpoints: Mapping[str, Block]
    account: GpuAccount = field(default_factory=GpuAccount)
    # The findings that ended in the last day, the latest first.
    ended_findings: Sequence[EndedFinding] = ()
    _bodies: dict[tuple[str | None, ExpositionFormat, bool], bytes] = field(default_factory=dict, init=False)

    def list_unknown_findings(self) -> list[Finding]:
        """Returns the findings that ended during an outage, and have neither returned nor been resolved."""
        findings = [ended.finding for ended in self.ended_findings if ended.is_provisional]
        open_ids = {finding.id for finding in self.findings} if findings else set()
        return [finding for finding in findings if finding.id not in open_ids]

    def render_exposition(
        self, format: ExpositionFormat = ExpositionFormat.TEXT, *, gzip: bool = False, endpoint: str | None = None
    ) -> bytes:
        return run_sync(self.create_exposition_task(format, gzip=gzip, endpoint=endpoint))

    def create_exposition_task(self, format: ExpositionFormat, *, gzip: bool, endpoint: str | None) -> Task[bytes]:
        key = endpoint, format, gzip
        if key not in self._bodies:
            blocks = self.blocks if endpoint is None else [self.endpoints[endpoint]]
            self._bodies[key] = yield from assemble_body_task(blocks, format, gzip=gzip)
        return self._bodies[key]

    @functools.cached_property
    def document(self) -> dict[str, Any]:
        return self._build_document(self.findings)

    def iter_json_chunks(
        self, findings: Iterable[Finding | EndedFinding] | None = None, **extra: Any
    ) -> Iterator[bytes]:
        """Yields `document` as JSON, one finding per chunk. `findings` replaces its findings, and `extra` adds keys."""
        prefix, key, suffix = msgspec.json.encode(self._build_document(()) | extra).partition(b'"findings":[')
        yield prefix + key
        for index, finding in enumerate(self.findings if findings is None else findings):
            yield (b"," if index else b"") + msgspec.json.encode(finding.as_json())
        yield suffix

    def _build_gpu_totals(self) -> dict[str, float] | None:
        account = self.account
        if account.states is None:
            return None
        totals = {
            "total": sum(account.states.values()),
            **account.states,
            "lost": sum(account.lost.values()),
            "waiting": sum(account.waiting.values()),
        }
        return {key: round_gpus(gpus) for key, gpus in totals.items()}

    def _build_document(self, findings: Sequence[Finding]) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "time": format_rfc3339(self.time),
            "gpus": self._build_gpu_totals(),
            "findings": [finding.as_json() for finding in findings],
            "sources": [source.as_json() for source in self.sources],
        }
