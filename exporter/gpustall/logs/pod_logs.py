"""Follows the logs of every replica of one component through the API server."""

import asyncio
from collections.abc import Sequence

from gpustall.core.backoff import Backoff
from gpustall.core.clock import Clock
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.kube.client import KubeClient
from gpustall.logs.follower import Follower, FollowerContext
from gpustall.logs.replicas import Replica, list_replicas
from gpustall.logs.streams import LogSink, StreamProgress

MAX_FOLLOWED = 16


class PodLogs:
    """Reads new lines from the pods that match `selector`. Each pod is a stream with the pod's name.

    With no matching pod the source is not installed. With pods and no running container it is ok, and `replicas`
    has the reason. `container_hints` are substrings of the container's name, the most specific first.
    """

    def __init__(
        self,
        client: KubeClient,
        source: Source,
        sink: LogSink,
        clock: Clock,
        *,
        namespace: str,
        selector: str,
        container_hints: Sequence[str] = (),
        list_interval: float = 10.0,
        resume_interval: float = 15.0,
    ) -> None:
        self.source = source
        # As last listed, and None until then.
        self.replicas: Sequence[Replica] | None = None
        self._context = FollowerContext(client, namespace, sink, clock, resume_interval, self._update_source)
        self._selector = selector
        self._container_hints = container_hints
        self._list_interval = list_interval
        self._list_error: SourceError | None = None
        self._followers: dict[str, Follower] = {}

    @property
    def sources(self) -> Sequence[Source]:
        return (self.source,)

    def get_progress(self) -> Sequence[StreamProgress]:
        return [follower.get_progress() for follower in self._followers.values() if follower.has_read]

    async def read_once(self) -> None:
        """Delivers each replica's recent lines, after the last ones of its previous container."""
        self._followers = {
            replica.name: Follower(self._context, replica, from_start=True)
            for replica in await self._list_readable_replicas()
        }
        for follower in self._followers.values():
            try:
                await follower.read_tail()
            except SourceError as error:
                follower.error = error
        self._update_source()

    async def follow(self) -> None:
        for name in self._followers:
            self._context.sink.on_gap(name, "reading was interrupted")
        self._followers = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                await self._poll_replicas(tasks)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _poll_replicas(self, tasks: asyncio.TaskGroup) -> None:
        backoff = Backoff(max_delay=self._list_interval)
        # A log that exists at the first list is read from its end, and one that starts later from its first line.
        previous_names: set[str] | None = None
        while True:
            try:
                replicas_by_name = {replica.name: replica for replica in await self._list_readable_replicas()}
            except SourceError as error:
                self._list_error = error
                self._update_source()
                await backoff.wait(error.retry_after)
                continue
            for name, follower in self._followers.items():
                follower.is_deleted = name not in replicas_by_name
                follower.replica = replicas_by_name.get(name, follower.replica)
            for name in replicas_by_name.keys() - self._followers.keys():
                is_new = previous_names is not None and name not in previous_names
                self._followers[name] = Follower(self._context, replicas_by_name[name], from_start=is_new)
                tasks.create_task(self._follow_pod(name))
            previous_names = {replica.name for replica in self.replicas or () if replica.has_log}
            self._update_source()
            backoff.reset()
            await asyncio.sleep(self._list_interval)

    async def _follow_pod(self, name: str) -> None:
        await self._followers[name].follow()
        del self._followers[name]
        self._update_source()

    async def _list_readable_replicas(self) -> list[Replica]:
        """Lists the pods, and returns those to read."""
        context = self._context
        self.replicas = await list_replicas(context.client, context.namespace, self._selector, self._container_hints)
        self._list_error = None
        readable = [replica for replica in self.replicas if replica.has_log]
        return sorted(readable, key=lambda replica: (not replica.in_service, replica.name))[:MAX_FOLLOWED]

    def _update_source(self) -> None:
        listed_followers = [follower for follower in self._followers.values() if not follower.is_deleted]
        # A pod on a lost node stays listed for long, and must not mark its working replacement as down.
        relevant_followers = [
            follower for follower in listed_followers if follower.replica.in_service
        ] or listed_followers
        if error := self._list_error or next(
            (follower.error for follower in relevant_followers if follower.error), None
        ):
            self.source.record_failure(error.state, str(error))
        elif not self.replicas:
            detail = f"no pod in namespace {self._context.namespace} matches {self._selector}"
            self.source.record_failure(SourceState.NOT_INSTALLED, detail)
        elif not any(replica.running for replica in self.replicas):
            self.source.record_success(f"no pod that matches {self._selector} has a running container")
        elif any(follower.has_read for follower in relevant_followers):
            self.source.record_success()
