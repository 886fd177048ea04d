"""Runs trigger queries on the configured Prometheus. A trigger's own address is only compared, never contacted."""

from collections.abc import Mapping
from copy import replace

from gpustall.collectors.keda.probe_results import QueryOutcome, QueryResponse, QueryResults
from gpustall.collectors.keda.prometheus_response import parse_query_response
from gpustall.collectors.keda.promql import parse_query
from gpustall.collectors.keda.retired_names import correct_query
from gpustall.collectors.keda.scalers import SCALER_KINDS, get_probe_idle_state, iter_scalers
from gpustall.collectors.keda.settings import KedaSettings, QueryServer
from gpustall.collectors.keda.triggers import Query, is_same_server, normalise_server_address
from gpustall.core.http import MIB, HttpClient
from gpustall.core.poller import KeyedPoller, RequestOptions
from gpustall.core.prometheus import add_server_to_errors, build_query_url
from gpustall.core.sources import SourceState
from gpustall.domain.snapshot import Snapshot

MAX_RESPONSE_BYTES = 8 * MIB
MAX_SELECTOR_QUERIES = 4


class QueryProbe(KeyedPoller[Query, None, QueryResponse]):
    def __init__(self, snapshot: Snapshot, results: QueryResults, settings: KedaSettings, server: QueryServer) -> None:
        super().__init__(results, settings.schedule)
        self._snapshot = snapshot
        self._url = url = server.url
        self._servers = {normalise_server_address(address) for address in (url, *settings.prometheus_addresses)} - {""}
        self._http = HttpClient(
            timeout=settings.timeout, max_bytes=MAX_RESPONSE_BYTES, bearer=server.token, ca_file=server.ca_file
        )

    def list_requests(self) -> Mapping[Query, RequestOptions[None]]:
        requests: dict[Query, RequestOptions[None]] = {}
        for scaler in iter_scalers(self._snapshot):
            for trigger in scaler.triggers:
                query = trigger.query
                if (
                    query
                    and trigger.is_reproducible
                    and any(is_same_server(query.server, server) for server in self._servers)
                ):
                    requests[query] = RequestOptions(
                        None, scaler.reports_failure or (query in requests and requests[query].is_urgent)
                    )
        return requests

    def is_unhealthy(self, response: QueryResponse) -> bool:
        return response.outcome not in (QueryOutcome.VALUE, QueryOutcome.FILTERED)

    def get_idle_state(self) -> tuple[SourceState, str] | None:
        trigger_servers = {
            t.query.server for scaler in iter_scalers(self._snapshot) for t in scaler.triggers if t.query
        } - {""}
        detail = f"no trigger that gpustall can run uses {self._url}"
        if other_servers := sorted(trigger_servers - self._servers)[:3]:
            detail += (
                f"; triggers use {', '.join(other_servers)}. If that is the same server, set --keda.prometheus-address"
            )
        return get_probe_idle_state(self._snapshot, SCALER_KINDS, detail)

    def connect(self) -> HttpClient:
        return self._http

    async def send_request(self, request: Query, context: None) -> QueryResponse:
        with add_server_to_errors(self._url):
            response = await self._run_query(request, request.text)
            if response.outcome is QueryOutcome.EMPTY and await self._is_only_filtered(request):
                return QueryResponse(QueryOutcome.FILTERED, detail="no series, because its own condition is not met")
            for candidate in _list_replacement_queries(request.text, response):
                if (await self._run_query(request, candidate)).outcome is QueryOutcome.VALUE:
                    return replace(response, replacement=candidate)
        return response

    async def _is_only_filtered(self, query: Query) -> bool:
        structure = parse_query(query.text)
        if not structure.has_filter:
            return False
        selectors = dict.fromkeys(query.text[selector.start : selector.end] for selector in structure.selectors)
        for selector in list(selectors)[:MAX_SELECTOR_QUERIES]:
            if (await self._run_query(query, f"count({selector})")).outcome is QueryOutcome.EMPTY:
                return False
        return True

    async def _run_query(self, query: Query, text: str) -> QueryResponse:
        """Runs `text`. Unlike KEDA, sends no `time` parameter, so that clock skew cannot empty the result."""
        await self.limiter.wait()
        url, parameters = build_query_url(self._url), [("query", text), *query.parameters]
        return parse_query_response(await self._http.get(url, params=parameters, headers=query.headers))


def _list_replacement_queries(query: str, response: QueryResponse) -> list[str]:
    """Returns candidate replacements for `query`. A remedy suggests one only after it has returned a value."""
    if response.equal_series:
        # Without the newline, a trailing comment would include the closing parenthesis.
        return [f"max({query}\n)" if "#" in query else f"max({query})"]
    correction = correct_query(query) if response.outcome is QueryOutcome.EMPTY else None
    return [candidate for candidate in (correction.native, correction.normalised) if candidate] if correction else []
