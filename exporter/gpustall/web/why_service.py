"""Runs the queries of `why` for the JSON route and the status page."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus

import msgspec

from gpustall.core.options import NAMESPACE, SettingsError
from gpustall.domain.events import EVENTS
from gpustall.domain.ownership import get_owner_bucket
from gpustall.engine.diagnosis import SCHEMA_VERSION, Diagnosis
from gpustall.engine.runner import Monitor

# These are resolved in a worker thread, by the first query.
lazy from gpustall.why.query import ObjectQuery, parse_query
lazy from gpustall.why.result import WhyResult
lazy from gpustall.why.served import build_served_result
lazy from gpustall.why.status import ObjectState

# A kind with its group, a namespace and a name.
MAX_NAME_LENGTH = 700


class WhyService:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._lock = asyncio.Lock()
        self._next_start_time = 0.0
        # Creating the indexes here fills them incrementally during the initial list, not in one blocking pass.
        for kind in monitor.kinds:
            if kind.is_namespaced and kind is not EVENTS and not kind.metadata_only:
                monitor.snapshot.get_store(kind).get_compact_index(get_owner_bucket)

    async def run_query[T](self, build: Callable[[Monitor, Diagnosis], T]) -> tuple[T, Diagnosis]:
        """Returns the result of `build`, which may read the stores, and the diagnosis that it was given.

        `build` runs in a thread, so that scrapes are served meanwhile. Watches and diagnoses wait for it, so each
        query is followed by a pause as long as itself.
        """
        async with self._lock:
            await asyncio.sleep(max(0, self._next_start_time - time.monotonic()))
            async with self._monitor.freeze_snapshot() as diagnosis:
                start_time = time.monotonic()
                try:
                    return await asyncio.to_thread(build, self._monitor, diagnosis), diagnosis
                finally:
                    self._next_start_time = 2 * time.monotonic() - start_time

    async def build_response(self, name: str, namespace: str) -> tuple[HTTPStatus, bytes]:
        """Returns the status and the JSON body for the parameters of /api/v1/why."""
        try:
            query = await asyncio.to_thread(parse_parameters, name, namespace)
        except SettingsError as error:
            return HTTPStatus.BAD_REQUEST, _encode_error(str(error))
        if not self._monitor.is_ready:
            return HTTPStatus.SERVICE_UNAVAILABLE, _encode_error("the exporter is still reading its sources")
        response, _ = await self.run_query(
            lambda monitor, diagnosis: _encode_result(build_served_result(monitor, diagnosis, query))
        )
        return response


def parse_parameters(name: str, namespace: str) -> ObjectQuery:
    """Raises SettingsError, with a message that names the parameter, if either is invalid."""
    if not name.strip():
        raise SettingsError("the parameter name is required, as in ?name=job/train&namespace=ml")
    if len(name) > MAX_NAME_LENGTH:
        raise SettingsError(f"the parameter name has {len(name):,} characters, and the limit is {MAX_NAME_LENGTH}")
    try:
        namespace = namespace and NAMESPACE.parse(namespace)
    except ValueError as error:
        raise SettingsError(f"the parameter namespace is invalid: {error}") from None
    return parse_query(name, namespace)


def _encode_result(why_result: WhyResult) -> tuple[HTTPStatus, bytes]:
    status = HTTPStatus.OK
    if why_result.status.state is ObjectState.NOT_FOUND:
        status = HTTPStatus.NOT_FOUND
    elif why_result.status.is_source_unavailable:
        status = HTTPStatus.SERVICE_UNAVAILABLE
    return status, msgspec.json.encode(why_result.as_json())


def _encode_error(message: str) -> bytes:
    return msgspec.json.encode({"schema_version": SCHEMA_VERSION, "error": message})
