"""Finds a component's pods, and in each the container that runs it."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from gpustall.domain.containers import WireContainerState, WireContainerStatus
from gpustall.domain.objects import Wire, WireObject, to_timestamp
from gpustall.domain.pods import WirePodStatus
from gpustall.kube.client import KubeClient, Permission, build_api_path
from gpustall.kube.decoding import Page

MAX_LISTED = 100
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


@dataclass(frozen=True, slots=True)
class Replica:
    """One pod. Its name is also the name of its stream."""

    name: str
    container: str
    # The container's command and arguments.
    args: tuple[str, ...] = ()
    running: bool = False
    restarts: int = 0
    # Why it is not running, such as CrashLoopBackOff, where Kubernetes says.
    reason: str = ""
    started_at: float | None = None
    has_log: bool = False
    # False once it is being deleted, or is not ready, as on a node that is lost.
    in_service: bool = False


class _Container(Wire):
    """The shared wire structs leave out commands and arguments, which `doctor --save` must never write."""

    name: str
    command: list[str] = []
    args: list[str] = []


class _Spec(Wire):
    containers: list[_Container]


class _Pod(WireObject):
    spec: _Spec
    status: WirePodStatus = msgspec.field(default_factory=WirePodStatus)


async def list_replicas(
    client: KubeClient, namespace: str, selector: str, container_hints: Sequence[str]
) -> list[Replica]:
    path, permission = build_api_path("v1", "namespaces", namespace, "pods"), Permission("list", "pods", "", namespace)
    params = {"labelSelector": selector, "limit": str(MAX_LISTED)}
    page = await client.get_as(Page[_Pod], path, params, permission=permission)
    pods = page.items or []
    if page.metadata.next_page:
        # Thousands of evicted or rejected pods must not hide the ones that run.
        params["fieldSelector"] = "status.phase!=Failed,status.phase!=Succeeded"
        pods = (await client.get_as(Page[_Pod], path, params, permission=permission)).items or pods
    return [_build_replica(pod, container_hints) for pod in pods if pod.spec.containers]


def _select_main_container(pod: _Pod, hints: Sequence[str]) -> _Container:
    """Returns the first container whose name ends with one of `hints`, or else contains one, or kubectl's default."""
    containers = pod.spec.containers
    default = pod.metadata.annotations.get(_DEFAULT_CONTAINER)
    return [
        *(container for hint in hints for container in containers if container.name.endswith(hint)),
        *(container for hint in hints for container in containers if hint in container.name),
        *(container for container in containers if container.name == default),
        *containers,
    ][0]


def _build_replica(pod: _Pod, hints: Sequence[str]) -> Replica:
    container = _select_main_container(pod, hints)
    statuses = {status.name: status for status in pod.status.container_statuses}
    status = statuses.get(container.name, WireContainerStatus())
    state, last_state = status.state or WireContainerState(), status.last_state or WireContainerState()
    is_finished = pod.status.phase in ("Failed", "Succeeded")
    running = state.running is not None and not is_finished
    latest_state = state.running or state.terminated or last_state.terminated
    stopped_state = state.waiting or state.terminated
    is_unready = any(condition.type == "Ready" and condition.status != "True" for condition in pod.status.conditions)
    return Replica(
        name=pod.metadata.name,
        container=container.name,
        args=(*container.command, *container.args),
        running=running,
        restarts=status.restart_count,
        reason="" if running else pod.status.reason or (stopped_state and stopped_state.reason) or pod.status.phase,
        started_at=to_timestamp(latest_state.started_at if latest_state else None),
        has_log=latest_state is not None and not is_finished,
        in_service=running and not is_unready and pod.metadata.deletion_timestamp is None,
    )
