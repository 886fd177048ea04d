"""The list-and-watch loop, which is the same for every kind."""

import asyncio
import itertools
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import aiohttp
import msgspec

from gpustall.core.backoff import Backoff
from gpustall.core.http import MIB, BodyTooLargeError
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.domain.objects import Kind, Record, WireObject
from gpustall.domain.store import Store
from gpustall.kube.client import JSON, ApiError, ApiStatus, KubeClient, Permission, build_api_path
from gpustall.kube.decoding import Envelope, RawPage, WatchEvent, decode_json, decode_object
from gpustall.kube.discovery import APIGroupList
from gpustall.kube.pagination import UnlistedKeys, schedule_coroutine

log = logging.getLogger(__name__)


PAGE_SIZE = 500
MAX_PAGE_SIZE = 8000
# A list that resumed with a new continue token may have missed changes, so it is repeated after this delay.
REPEAT_LIST_SECONDS = 300.0
# Attempts at one later page in a single read. A continuous read repeats the page until its token expires.
_MAX_PAGE_ATTEMPTS = 3
_BATCH_SIZE = 125
# Events cost less CPU in batches, so a chunk below this size is followed by a delay in which more accumulate.
_SMALL_CHUNK_BYTES = MIB // 16
_BATCH_DELAY_SECONDS = 0.025
MAX_EVENT_BYTES = 16 * MIB
_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
_METADATA_OBJECT = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"

# Receives each listed object in its wire form, with the API version that it was read in.
type ObjectCallback = Callable[[Kind[Any], str, WireObject], None]


class _RelistRequiredError(Exception):
    """The watch cannot be resumed. This is routine, not a failure."""

    def __init__(self, *, expired: bool) -> None:
        self.expired = expired


class Watch[R: Record]:
    """Keeps one store's records current, for one namespace or for all."""

    def __init__(
        self,
        client: KubeClient,
        kind: Kind[R],
        store: Store[R],
        scope: str,
        *,
        discovery_interval: float = 15.0,
        on_listed: ObjectCallback | None = None,
        lock: asyncio.Lock | None = None,
    ) -> None:
        """The store is changed only under `lock`."""
        self._client = client
        self._kind = kind
        self._store = store
        self._scope = scope
        self._source = store.sources[scope]
        self._discovery_interval = discovery_interval
        self._on_listed = on_listed
        self._lock = lock or asyncio.Lock()
        self._version = next(iter(kind.versions), "")
        self._page_size = PAGE_SIZE
        self._resource_version = ""
        self._has_listed = False
        self._relist_at = math.inf
        self._needs_bookmark = False
        self._is_single_read = False
        self._warned_of_expiry = False

    @property
    def sources(self) -> Sequence[Source]:
        return (self._source,)

    async def read_once(self) -> None:
        self._is_single_read = True
        for attempts_left in reversed(range(3)):
            try:
                await self._list_any_version()
                break
            except ApiError as error:
                if error.code != 410 or not attempts_left:
                    raise

    async def follow(self) -> None:
        self._resource_version = ""
        retry_backoff = Backoff()
        discovery_backoff = Backoff(max_delay=self._discovery_interval)
        self._source.expired_lists = self._source.expired_lists or 0
        listed_version = None
        while True:
            try:
                is_relist_due = time.monotonic() >= self._relist_at or self._store.can_recover(self._source)
                if not self._resource_version or is_relist_due:
                    await self._list_any_version()
                    listed_version, self._source.is_listing = self._resource_version, False
                await self._watch_events()
                listed_version = None
                self._warned_of_expiry &= self._relist_at < math.inf
                retry_backoff.reset()
                discovery_backoff.reset()
            except _RelistRequiredError as relist:
                if relist.expired and self._resource_version == listed_version:
                    # One expiry can have another cause, such as an API server restart, so pages grow on the second.
                    message = "the watch got 410 straight after the list, so changes between lists are missed"
                    self._record_expiry(message, grow_pages=self._warned_of_expiry)
                self._resource_version, self._source.is_listing = "", True
                await retry_backoff.wait()
            except SourceError as error:
                self._source.record_failure(error.state, str(error))
                if self._source.is_idle:
                    # The API server responded, so the next outage starts with the minimum backoff.
                    retry_backoff.reset()
                await (discovery_backoff if self._source.is_idle else retry_backoff).wait(error.retry_after)

    def _record_expiry(self, message: str, *, grow_pages: bool) -> None:
        """Counts a list that outlasted the API server's history, and logs `message` once.

        `grow_pages` increases the page size, which takes less time and more memory.
        """
        if grow_pages:
            self._page_size = min(self._page_size * 4, MAX_PAGE_SIZE)
        if self._source.expired_lists is not None:
            self._source.expired_lists += 1
        if not self._warned_of_expiry:
            self._warned_of_expiry = True
            log.warning(
                "%s: %s. The list takes longer than the API server keeps its history.", self._source.name, message
            )

    async def _list_any_version(self) -> None:
        if not (self._kind.is_custom or self._kind.is_optional):
            return await self._list_objects()
        served_versions = await self._read_served_versions()
        for version in served_versions:
            self._version = version
            try:
                return await self._list_objects()
            except ApiError as error:
                if error.code != 404:
                    raise
        stored_names = self._store.get_names_by_namespace(self._scope)
        await self._apply_to_items(
            self._store.delete, [(namespace, name) for namespace, names in stored_names.items() for name in names]
        )
        self._source.incomplete_detail = ""
        if version_error := self._kind.describe_unsupported_versions(served_versions):
            raise SourceError(SourceState.ERROR, version_error)
        raise SourceError(SourceState.NOT_INSTALLED, f"the cluster has no {self._kind.name}")

    async def _read_served_versions(self) -> list[str]:
        """Returns the served versions of the kind's group, with those in `Kind.versions` first."""
        if not self._kind.group:
            return list(self._kind.versions)
        groups = await self._client.get_as(APIGroupList, "/apis")
        served = [entry.version for entry in groups.get_group(self._kind.group).versions]
        return list(dict.fromkeys([*(version for version in self._kind.versions if version in served), *served]))

    async def _list_objects(self) -> None:
        """Updates the store page by page, so that a relist never holds the cluster twice."""
        unlisted_keys = UnlistedKeys(self._store.get_names_by_namespace(self._scope))
        incomplete_count = self._source.incomplete_count

        def store_items(items: Sequence[msgspec.Raw]) -> None:
            records = [record for item in items if (record := self._decode_list_item(item)) is not None]
            self._store.put_all(records, is_initial=not self._has_listed)
            unlisted_keys.discard_records(records)

        page, is_consistent = decode_json(RawPage, await self._read_page({})), True
        while token := page.metadata.next_page:
            # A single read requests each page while it stores the last, which lowers latency and uses more memory.
            async with schedule_coroutine(self._read_next_page(token), is_eager=self._is_single_read) as next_page:
                await self._apply_in_batches(store_items, page.items or ())
                # Frees this page's body before the next page is read.
                del page
                page, has_same_version = await next_page
            is_consistent &= has_same_version
        await self._apply_in_batches(store_items, page.items or ())
        await self._apply_to_items(self._store.delete, unlisted_keys.list_keys())
        self._resource_version = page.metadata.resource_version
        self._has_listed, self._needs_bookmark = True, False
        self._relist_at = math.inf if is_consistent else time.monotonic() + REPEAT_LIST_SECONDS
        async with self._lock:
            if version_error := self._kind.describe_unsupported_versions([self._version]):
                self._source.record_incomplete(version_error)
            if self._source.incomplete_count == incomplete_count:
                self._source.incomplete_detail = ""
            self._source.record_success()

    def _decode_list_item(self, item: msgspec.Raw) -> R | None:
        wire = decode_object(self._kind, item, self._source.record_skipped_item)
        if wire is None or (record := self._convert_object(wire)) is None:
            return None
        if self._on_listed and self._kind.should_save(record):
            self._on_listed(self._kind, self._kind.format_api_version(self._version), wire)
        return record

    async def _read_next_page(self, token: str) -> tuple[RawPage, bool]:
        """Returns the page for `token`, and whether it has the same resource version as the previous page."""
        try:
            return await self._read_page_with_retries(token), True
        except ApiError as error:
            if error.code != 410:
                raise
            self._record_expiry("the list's continue token expired", grow_pages=True)
            if not error.continue_token:
                raise
            new_token = error.continue_token
        return await self._read_page_with_retries(new_token), False

    async def _read_page_with_retries(self, token: str) -> RawPage:
        """Repeats the page for `token` after the client's own retries have failed, so that the list continues."""
        backoff, attempt_count = Backoff(), 0
        while True:
            try:
                return decode_json(RawPage, await self._read_page({"continue": token}))
            except SourceError as error:
                attempt_count += 1
                if _is_permanent(error) or (self._is_single_read and attempt_count == _MAX_PAGE_ATTEMPTS):
                    raise
                if not self._is_single_read:
                    self._source.record_failure(error.state, str(error))
                await backoff.wait(error.retry_after)

    async def _apply_to_items[T](self, update: Callable[[T], None], items: Sequence[T]) -> None:
        def update_batch(batch: Sequence[T]) -> None:
            for item in batch:
                update(item)

        await self._apply_in_batches(update_batch, items)

    async def _apply_in_batches[T](self, update: Callable[[Sequence[T]], None], items: Sequence[T]) -> None:
        for batch in itertools.batched(items, _BATCH_SIZE, strict=False):
            await asyncio.sleep(0)
            async with self._lock:
                update(batch)

    async def _read_page(self, params: dict[str, str]) -> bytes:
        accept = _METADATA_LIST if self._kind.metadata_only else JSON
        while True:
            try:
                page_params = {"limit": str(self._page_size), **self._build_selector_params(), **params}
                return await self._client.get(
                    self._build_path(), page_params, permission=self._build_permission("list"), accept=accept
                )
            except BodyTooLargeError:
                if self._page_size < 25:
                    raise
                self._page_size //= 5

    async def _watch_events(self) -> None:
        """Applies the events of one watch request, which the server is asked to end before the read timeout.

        A stalled proxy also sends response headers. So after a failure the watch lasts one second, and the source
        is ok again only when it ends without error, with every missed event applied.
        """
        is_recovering = not self._source.up
        timeout_seconds = 1 if is_recovering else max(1, int(self._client.timeout * random.uniform(0.5, 0.75)))
        params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._resource_version,
            "timeoutSeconds": str(timeout_seconds),
            **self._build_selector_params(),
        }
        bookmark = await self._read_resource_version() if self._needs_bookmark and not is_recovering else None
        accept = _METADATA_OBJECT if self._kind.metadata_only else JSON
        start_time, version_before = time.monotonic(), self._resource_version
        try:
            async with self._client.stream(
                self._build_path(),
                params,
                permission=self._build_permission("watch"),
                read_timeout=self._client.timeout,
                accept=accept,
            ) as response:
                async for lines in _iter_line_batches(response):
                    await self._apply_to_items(self._apply_event, lines)
                    if not is_recovering:
                        self._source.record_success()
        except ApiError as error:
            if _needs_relist(error):
                raise _RelistRequiredError(expired=error.code == 410) from None
            raise
        except BodyTooLargeError:
            # Resuming would receive the same event again.
            self._resource_version = ""
            raise
        duration, unchanged = time.monotonic() - start_time, self._resource_version == version_before
        self._needs_bookmark = unchanged and not self._kind.has_watch_cache
        if bookmark and unchanged and duration > 0.9 * timeout_seconds:
            self._resource_version = bookmark
        if duration < 0.5:
            if unchanged:
                raise SourceError(SourceState.UNREACHABLE, "the API server ends each watch at once")
            await asyncio.sleep(0.5)
        self._source.record_success()

    async def _read_resource_version(self) -> str:
        """Returns the current resource version, for use as a bookmark.

        Without bookmarks, a watch with no events expires at each compaction and must relist. Selecting one name makes
        this a read of a single key. A later watch that reaches its timeout with no event is current to this version.
        """
        scope = ("namespaces", self._scope or "default") if self._kind.is_namespaced else ()
        path = build_api_path(self._kind.format_api_version(self._version), *scope, self._kind.plural)
        params = {"fieldSelector": "metadata.name=gpustall", "limit": "1"}
        body = await self._client.get(path, params, permission=self._build_permission("list"))
        return decode_json(RawPage, body).metadata.resource_version

    def _apply_event(self, line: bytes) -> None:
        event = decode_json(WatchEvent, line)
        if event.type == "ERROR":
            status = decode_json(ApiStatus, event.object)
            raise ApiError(status.code, status.message, self._build_permission("watch"))
        wire = (
            None
            if event.type == "BOOKMARK"
            else decode_object(self._kind, event.object, self._source.record_skipped_item)
        )
        meta = wire.metadata if wire else decode_json(Envelope, event.object).metadata
        # A deleted object is put first: its last state can be one that no other event showed.
        if (record := self._convert_object(wire) if wire else None) is not None:
            self._store.put(record)
        if event.type == "DELETED" or (meta.name and record is None):
            self._store.delete((meta.namespace, meta.name))
        self._resource_version = meta.resource_version

    def _convert_object(self, wire: WireObject) -> R | None:
        try:
            return self._kind.convert(wire)
        except ValueError as error:
            self._source.record_skipped_item(
                f"{self._kind.kind} {wire.metadata.namespace}/{wire.metadata.name}: {error}"
            )
            return None

    def _build_selector_params(self) -> dict[str, str]:
        return {"fieldSelector": self._kind.field_selector} if self._kind.field_selector else {}

    def _build_path(self) -> str:
        scope = ("namespaces", self._scope) if self._scope else ()
        return build_api_path(self._kind.format_api_version(self._version), *scope, self._kind.plural)

    def _build_permission(self, verb: str) -> Permission:
        return Permission(verb, self._kind.plural, self._kind.group, self._scope)


def _is_permanent(error: SourceError) -> bool:
    """Returns whether the same request would fail again. A 401 makes the client read new credentials."""
    is_refused = isinstance(error, ApiError) and 400 <= error.code < 500 and error.code not in (401, 408, 429)
    return is_refused or isinstance(error, BodyTooLargeError)


def _needs_relist(error: ApiError) -> bool:
    """Returns whether history was compacted, the version is no longer served, or etcd was restored from a backup."""
    return error.code in (404, 410) or "too large resource version" in error.message.lower()


async def _iter_line_batches(response: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
    fragments: list[bytes] = []
    buffered_bytes = 0
    async for chunk in response.content.iter_chunked(MIB // 4):
        *lines, remainder = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*fragments, lines[0]])
            fragments, buffered_bytes = [], 0
            yield [line for line in lines if line.strip()]
            if len(chunk) < _SMALL_CHUNK_BYTES:
                await asyncio.sleep(_BATCH_DELAY_SECONDS)
        fragments.append(remainder)
        buffered_bytes += len(remainder)
        if buffered_bytes > MAX_EVENT_BYTES:
            raise BodyTooLargeError(MAX_EVENT_BYTES)
    if (last := b"".join(fragments)).strip():
        yield [last]
