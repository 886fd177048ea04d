"""The state of the pods that make a node's GPUs available."""

from typing import NamedTuple

from gpustall.analysis.capacity import list_mig_paused_labels
from gpustall.analysis.node_repair import DaemonRole, find_daemon_change_time, has_daemon_error, list_gpu_daemons
from gpustall.domain.containers import Container
from gpustall.domain.nodes import Node
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot

_REASONS_AFTER_EXIT = ("", "CrashLoopBackOff", "RunContainerError")


class FailingDaemon(NamedTuple):
    role: DaemonRole
    pod: Pod
    # What keeps it unready, from its status, or empty.
    error: str
    # False while it starts or restarts normally.
    has_error: bool

    @property
    def exit_code(self) -> int:
        """The last non-zero exit code of an unready container, or 0."""
        return next(
            (container.termination.exit_code for container in self.failed_containers if container.termination), 0
        )

    @property
    def failed_containers(self) -> list[Container]:
        """The unready containers whose last exit code is not 0."""
        containers = self.pod.failure_details.containers if self.pod.failure_details else ()
        return [
            container
            for container in containers
            if container.termination and container.termination.exit_code and not container.ready
        ]

    @property
    def workload_text(self) -> list[str]:
        return [
            f"Termination message of container {container.name}: {' '.join(text.split())}"
            for container in self.failed_containers
            if container.termination and (text := container.termination.workload_text)
        ]


class DaemonStatus(NamedTuple):
    # The unready daemon that the other daemons depend on.
    failing: FailingDaemon | None = None
    # None if no plugin pod was found and some namespaces cannot be read.
    has_plugin: bool | None = None
    # When the node or one of its daemon pods last changed its readiness.
    changed_at: float | None = None


def build_daemon_status(snapshot: Snapshot, node: Node, *, uses_dra: bool) -> DaemonStatus:
    """With `uses_dra`, the DRA driver takes the role of the device plugin."""
    if (pods := snapshot.objects(PODS)) is None:
        return DaemonStatus()
    daemons = list_gpu_daemons(snapshot, node.name)
    is_required = {DaemonRole.DRA_PLUGIN: uses_dra, DaemonRole.MIG_MANAGER: bool(list_mig_paused_labels(node))}
    # On a node that is down, no pod is ready.
    unready = [(role, pod) for role, pod in daemons if node.ready and not pod.ready and is_required.get(role, True)]
    failing = next(
        (FailingDaemon(role, pod, _describe_pod_error(pod), has_daemon_error(pod)) for role, pod in unready), None
    )
    has_plugin = any(role is (DaemonRole.DRA_PLUGIN if uses_dra else DaemonRole.PLUGIN) for role, _ in daemons)
    return DaemonStatus(
        failing,
        has_plugin if has_plugin or pods.covers("") else None,
        find_daemon_change_time(node, (pod for _, pod in daemons)),
    )


def _describe_pod_error(pod: Pod) -> str:
    """Describes the first container that keeps `pod` unready. Prefers the last exit to a back-off message."""
    for container in pod.failure_details.containers if pod.failure_details else ():
        last_exit = container.termination
        if container.ready or (
            container.is_init and container.state == "terminated" and last_exit and not last_exit.exit_code
        ):
            continue
        if last_exit and container.state != "running" and container.reason in _REASONS_AFTER_EXIT:
            detail = ": ".join(filter(None, [last_exit.reason, last_exit.runtime_message]))
            return f"container {container.name} exited with code {last_exit.exit_code} ({detail})."
        if container.state == "waiting":
            return ": ".join(filter(None, [f"container {container.name}", container.reason, container.message]))
        return f"container {container.name} is {container.state or 'starting'} and not ready."
    return pod.message
