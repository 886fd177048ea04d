"""Tracks the latest healthy pods of each template, for the controllers that have a stuck pod."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gpustall.analysis.idle_pods import get_idle_state
from gpustall.core.cache import Cache
from gpustall.domain.objects import Owner
from gpustall.domain.ownership import get_owner_bucket, iter_owned_candidates
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store

_MAX_PODS_PER_TEMPLATE = 3


class TemplateKey(NamedTuple):
    """Equal for the pods of one controller that have the same revision and containers."""

    namespace: str
    owner: Owner | None
    revision: Hashable


type ControllerKey = tuple[str, Owner]
# By revision, the latest first.
type PodsByRevision = dict[Hashable, tuple[Pod, ...]]


def get_template_key(pod: Pod) -> TemplateKey:
    return TemplateKey(pod.namespace, pod.owner, _get_revision(pod))


def _get_revision(pod: Pod) -> Hashable:
    return pod.spec.digest, pod.labels.get("controller-revision-hash")


def _is_healthy(pod: Pod) -> bool:
    if pod.failure_details is None:
        return pod.ready or pod.phase == "Succeeded"
    return pod.ready and get_idle_state(pod) is None


def _add_if_healthy(pods_by_revision: PodsByRevision, pod: Pod) -> None:
    if not _is_healthy(pod):
        return
    retained_pods = pods_by_revision.get(revision := _get_revision(pod), ())
    if len(retained_pods) < _MAX_PODS_PER_TEMPLATE or (pod.started or 0) > (retained_pods[-1].started or 0):
        pods_by_revision[revision] = tuple(
            sorted((*retained_pods, pod), key=lambda candidate: -(candidate.started or 0))[:_MAX_PODS_PER_TEMPLATE]
        )


class HealthyPodIndex:
    """The few most recently started pods of each template that are Ready or have succeeded."""

    def __init__(self, pods: Store[Pod], cache: Cache[ControllerKey, PodsByRevision]) -> None:
        self._pods = pods
        self._cache = cache
        pods.get_compact_index(get_owner_bucket)
        pods.subscribe(self._on_pod_change)

    def list_pods(self, template: TemplateKey) -> Sequence[Pod]:
        """Returns the healthy pods of `template`, the most recently started first."""
        namespace, owner, revision = template
        if owner is None:
            return ()
        return self._cache.get((namespace, owner), None, lambda: self._scan_controller_pods(namespace, owner)).get(
            revision, ()
        )

    def _scan_controller_pods(self, namespace: str, owner: Owner) -> PodsByRevision:
        pods_by_revision: PodsByRevision = {}
        for pod in iter_owned_candidates(self._pods, namespace, owner.kind, owner.name):
            if pod.owner == owner:
                _add_if_healthy(pods_by_revision, pod)
        return pods_by_revision

    def _on_pod_change(self, old: Pod | None, new: Pod | None, initial: bool) -> None:
        """Updates cached entries incrementally, because one controller can own most of the cluster's pods."""
        if old is not None and old.owner and (pods_by_revision := self._cache.peek((old.namespace, old.owner))):
            retained_pods = pods_by_revision.get(revision := _get_revision(old), ())
            pods_by_revision[revision] = remaining_pods = tuple(pod for pod in retained_pods if pod.name != old.name)
            if len(remaining_pods) < len(retained_pods) == _MAX_PODS_PER_TEMPLATE and not (
                new and new.uid == old.uid and _is_healthy(new)
            ):
                # An older pod may now qualify, so the next lookup must scan again.
                self._cache.evict((old.namespace, old.owner))
            elif not remaining_pods:
                del pods_by_revision[revision]
        if (
            new is not None
            and new.owner
            and (pods_by_revision := self._cache.peek((new.namespace, new.owner))) is not None
        ):
            _add_if_healthy(pods_by_revision, new)
