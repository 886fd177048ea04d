"""Finds why one pod does not run, from its status. Events only explain what the status already shows."""

import math
from collections.abc import Sequence

from gpustall.analysis.idle_pods import Stall, StallKind, iter_stalls
from gpustall.analysis.rejections import find_rejection
from gpustall.collectors.startup import causes, messages, pod_events, pull_messages
from gpustall.collectors.startup.errors import Attribution, StartupErrorInfo, build_workload_error
from gpustall.collectors.startup.pod_failure import PodFailure, build_oom_error, quote_message
from gpustall.collectors.startup.settings import StartupSettings
from gpustall.collectors.startup.stopped_pods import diagnose_failed_pod, diagnose_termination
from gpustall.core.text import format_count, format_duration
from gpustall.domain.containers import KILL_EXIT_CODES, START_ERROR_REASONS, Container, Termination
from gpustall.domain.events import Event
from gpustall.domain.findings import Cause
from gpustall.domain.nodes import Node
from gpustall.domain.objects import find_condition
from gpustall.domain.pods import FailureDetails, Pod, is_node_daemon

# The default failureThreshold of a probe.
_MIN_PROBE_FAILURES = 3

_PULL_REASONS = (
    *("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError"),
    *("RegistryUnavailable", "SignatureValidationFailed"),
)
_START_REASONS = (
    *("CreateContainerError", "RunContainerError", "PostStartHookError", "PreStartHookError", "PreCreateHookError"),
    *START_ERROR_REASONS,
)
_CREDENTIAL_CAUSES = (causes.IMAGE_UNAUTHORIZED, causes.IMAGE_DENIED_OR_MISSING, causes.IMAGE_RATE_LIMITED)
_SIGNAL_BY_EXIT_CODE = {132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 137: "SIGKILL", 139: "SIGSEGV", 143: "SIGTERM"}


class PodFailureClassifier:
    """Classifies the failure of one pod.

    `events` is None if Events cannot be read. `previous_failure` is the pod's last result, which keeps the cause
    stable.
    """

    def __init__(
        self,
        pod: Pod,
        failure_details: FailureDetails,
        node: Node | None,
        events: Sequence[Event] | None,
        previous_failure: PodFailure | None,
        settings: StartupSettings,
        now: float,
    ) -> None:
        self._pod, self._failure_details, self._node, self._events = pod, failure_details, node, events
        self._previous_failure, self._now = previous_failure, now
        self._grace, self._slow_after = settings.grace, settings.slow_after

    def find_failure(self) -> PodFailure | None:
        pod, node = self._pod, self._node
        stalls = list(iter_stalls(pod, self._grace, self._now))
        if pod.deleted is not None:
            return diagnose_termination(
                pod,
                self._failure_details,
                node,
                self._events or (),
                start_time=stalls[0].start_time,
                grace_period=2 * self._grace,
            )
        if find_rejection(pod):
            return None
        if pod.is_finished:
            return diagnose_failed_pod(pod, self._failure_details, self._now)
        if node is not None and not node.ready:
            return self._diagnose_unready_node(node, stalls)
        return self._diagnose_stalls(stalls)

    def _diagnose_stalls(self, stalls: Sequence[Stall]) -> PodFailure | None:
        failures = ((stall, failure) for stall in stalls if (failure := self._diagnose_stall(stall)))
        stall, failure = next(failures, (None, None))
        if stall and stall.kind is StallKind.CRASHING and failure and failure.error.cause in causes.SYMPTOM_CAUSES:
            # A container that is OOM-killed often makes the others crash.
            crashes = (other for other_stall, other in failures if other_stall.kind is StallKind.CRASHING)
            return next((other for other in crashes if other.error.cause not in causes.SYMPTOM_CAUSES), failure)
        return failure

    def _diagnose_stall(self, stall: Stall) -> PodFailure | None:
        match stall.kind, stall.container:
            case StallKind.CONTAINER_ERROR, Container() as container:
                return self._diagnose_container_error(container, stall.start_time)
            case StallKind.CRASHING | StallKind.RESTARTED, Container() as container:
                return self._diagnose_restarts(stall, container)
            case StallKind.INITIALIZING, Container() as container:
                return self._diagnose_running_init(container, stall.start_time)
            case StallKind.CREATING, _:
                return self._diagnose_container_creation(stall)
            case StallKind.UNREADY, _:
                return self._diagnose_readiness(stall.start_time)
        # The admission collector reports the pods that have no kubelet status.
        return None

    def _diagnose_container_error(self, container: Container, start_time: float | None) -> PodFailure:
        reason, message, exit = container.reason, container.message, container.termination
        if reason in _PULL_REASONS:
            return self._diagnose_pull_failure(container, start_time)
        if reason == "CreateContainerConfigError":
            error = messages.classify_config_error(message)
        elif (
            exit
            and exit.reason in START_ERROR_REASONS
            and container.state != "running"
            and reason != "CreateContainerError"
        ):
            reason, message = exit.reason, exit.message or message
            error = messages.classify_start_error(message)
        elif reason in _START_REASONS:
            error = messages.classify_start_error(f"{reason}: {message}")
        else:
            # Older kubelets put the whole error of a postStart hook in the reason.
            error = messages.classify_start_error(f"{reason}: {message}")
            if error.cause is causes.CONTAINER_START_FAILED and error.variant != "hook":
                error = build_workload_error(
                    causes.UNKNOWN, "container {container} is waiting with {name}", name=reason
                )
        output = quote_message("Hook output", container.workload_text)
        return PodFailure(
            error, start_time, self._grace, container, quote_message(reason, message), workload_text=output
        )

    def _diagnose_pull_failure(self, container: Container, start_time: float | None) -> PodFailure:
        error = pull_messages.classify_pull_error(container.reason, container.message, container.image)
        evidence = quote_message(container.reason, container.message)
        # Before Kubernetes 1.32, the back-off message leaves out the error.
        if container.reason == "ImagePullBackOff" and '": ' not in container.message and error.cause is causes.UNKNOWN:
            previous_failure = self._previous_failure
            if event := pod_events.find_pull_failure(self._events or (), error.name):
                error, evidence = (
                    pull_messages.classify_pull_error("", event.message, error.name),
                    pod_events.quote_event(event),
                )
            elif (
                previous_failure
                and previous_failure.error.name == error.name
                and previous_failure.error.cause is not causes.IMAGE_PULLING
            ):
                return previous_failure
            else:
                error = error._replace(clause="image {name} cannot be pulled, and the pod's status does not say why")
                evidence += pod_events.explain_missing_event(self._events)
        missing_secret_event = pod_events.find_latest_event(self._events or (), "FailedToRetrieveImagePullSecret")
        if missing_secret_event and error.cause in _CREDENTIAL_CAUSES:
            names = missing_secret_event.message.partition("(")[2].partition(")")[0].replace("{", "").replace("}", "")
            clause = f"{error.clause}, and imagePullSecret {names} does not exist"
            error = error._replace(attribution=Attribution.NEVER, clause=clause, variant="pull_secret")
            evidence += pod_events.quote_event(missing_secret_event)
        return PodFailure(error, start_time, self._grace, container, evidence)

    def _diagnose_restarts(self, stall: Stall, container: Container) -> PodFailure | None:
        # After a node restart, a current setup error takes precedence over the container's previous exits.
        is_being_created = container.state == "waiting" and container.reason != "CrashLoopBackOff"
        if is_being_created and pod_events.find_blocker(self._events or (), self._now):
            return None
        if (exit := container.termination) is None:
            clause = "container {container} is in CrashLoopBackOff"
            error = build_workload_error(self._get_crash_cause(container), clause)
            return PodFailure(error, stall.start_time, self._grace, container)
        error, event = self._classify_exit(container, exit)
        start_time, period, has_error = self._get_crash_start_time(stall), self._grace, stall.has_error
        if stall.kind is StallKind.RESTARTED:
            # A container that has now passed its startup probe has recovered from that probe's kill.
            is_probe_kill = error.variant == "liveness" or (error.variant == "startup" and not container.started)
            if not (has_error or is_probe_kill):
                return None
            # The container may now stay up, so only further restarts confirm the failure.
            start_time, period, has_error = stall.start_time, math.inf, True
        signal = f" ({_SIGNAL_BY_EXIT_CODE[exit.exit_code]})" if exit.exit_code in _SIGNAL_BY_EXIT_CODE else ""
        history = (
            f"Container {container.name} has restarted {format_count(container.restart_count, 'time')}. "
            f"Its last run ended after {format_duration(exit.run_seconds)} "
            f"with exit code {exit.exit_code}{signal} and reason {exit.reason or 'none'}."
        )
        evidence = (
            history,
            *quote_message("Termination message", exit.runtime_message),
            *pod_events.quote_event(event),
        )
        if error.cause is causes.CRASH_LOOP and self._events is None and exit.exit_code in (137, 143):
            evidence += pod_events.explain_missing_event(None)
        output = (*quote_message("Termination message", exit.workload_text), *pod_events.quote_workload_text(event))
        return PodFailure(
            error, start_time, period, container, evidence, stall.expiry_time, has_error=has_error, workload_text=output
        )

    def _get_crash_start_time(self, stall: Stall) -> float | None:
        """Returns the start time of `stall`, or the earlier one of the crash loop that it continues."""
        previous = self._previous_failure
        if not previous or previous.error.cause not in causes.RESTART_CAUSES or previous.grace_period == math.inf:
            return stall.start_time
        return min(filter(None, (stall.start_time, previous.start_time)), default=None)

    def _get_crash_cause(self, container: Container) -> Cause:
        return causes.INIT_FAILING if container.is_init and self._pod.phase == "Pending" else causes.CRASH_LOOP

    def _classify_exit(self, container: Container, exit: Termination) -> tuple[StartupErrorInfo, Event | None]:
        """Returns the error, with the Event of the probe or hook that caused `exit`."""
        if exit.is_oom_kill:
            return build_oom_error(container), None
        # The runtime reports 255 for a container that it finds dead.
        if exit.exit_code in (*KILL_EXIT_CODES, 255) and (
            event := pod_events.find_sandbox_restart(self._events or (), container, exit)
        ):
            clause = "its sandbox keeps being stopped from outside, which kills container {container}"
            return StartupErrorInfo(causes.SANDBOX_RESTARTED, Attribution.ALWAYS, clause), event
        if self._get_crash_cause(container) is causes.INIT_FAILING:
            clause = f"init container {{container}} keeps exiting with code {exit.exit_code}"
            return build_workload_error(causes.INIT_FAILING, clause), None
        if exit.exit_code in KILL_EXIT_CODES:
            if kill_cause := pod_events.find_kill_cause(self._events or (), container, exit):
                return kill_cause
            previous_failure = self._previous_failure
            # The Event can expire while the kills go on.
            if (
                previous_failure
                and previous_failure.error.variant in ("hook", "liveness", "startup")
                and previous_failure.container
            ):
                previous_container = previous_failure.container
                if previous_container.name == container.name and (
                    previous_container.termination is None or previous_container.termination.exit_code == exit.exit_code
                ):
                    return previous_failure.error, None
        clause = f"container {{container}} keeps exiting with code {exit.exit_code}"
        return build_workload_error(causes.CRASH_LOOP, clause, "" if exit.exit_code else "completed"), None

    def _diagnose_running_init(self, container: Container, start_time: float | None) -> PodFailure:
        clause = "init container {container} is still running"
        event = None
        if container.is_sidecar:
            clause = "sidecar {container} has not passed its startup probe"
            event = pod_events.find_probe_event(self._events or (), container, "Startup")
        error = build_workload_error(causes.INIT_RUNNING, clause)
        return _add_event(PodFailure(error, start_time, self._slow_after, container, has_error=False), event)

    def _diagnose_container_creation(self, stall: Stall) -> PodFailure:
        container, start_time, state = stall.container, stall.start_time, stall.state
        if blocker := pod_events.find_blocker(self._events or (), self._now):
            error, event, expiry_time = blocker
            evidence = pod_events.quote_event(event)
            if error.cause is causes.IMAGE_PULLING:
                pull_time = event.last_seen or start_time
                return PodFailure(error, pull_time, self._slow_after, container, evidence, has_error=False)
            return PodFailure(error, start_time, self._grace, container, evidence, expiry_time)
        error = build_workload_error(causes.UNKNOWN, "the status is {name}, and no current Event says why", name=state)
        evidence = quote_message(state, container.message if container else self._pod.message)
        if self._events is None:
            error = error._replace(clause="the status is {name}, and the reason is only in Events", variant="events")
            evidence += pod_events.explain_missing_event(None)
        elif self._events:
            evidence += pod_events.quote_event(self._events[0], "Last Event")
        hook_container = next(
            (
                candidate
                for candidate in self._failure_details.containers
                if candidate.has_post_start and not candidate.started
            ),
            None,
        )
        if hook_container:
            evidence += (
                f"Container {hook_container.name} has a postStart hook. A hook that never returns looks like this.",
            )
        return PodFailure(error, start_time, self._slow_after, container, evidence, has_error=False)

    def _diagnose_readiness(self, start_time: float | None) -> PodFailure | None:
        if (unready := self._failure_details.unready_condition) is None:
            return None
        containers = [
            container for container in self._failure_details.containers if container.is_sidecar or not container.is_init
        ]
        for container in containers:
            if container.state == "running" and not container.ready:
                return self._diagnose_failing_probe(container, _find_latest_time(start_time, container.running_since))
        running = [container.name for container in containers if container.state == "running"]
        for container in containers:
            if container.state == "terminated" and container.termination and running:
                clause = (
                    f"container {{container}} has exited with code {container.termination.exit_code}, and "
                    f"{{name}} is still running"
                )
                error = build_workload_error(causes.NOT_READY, clause, "exited", running[0])
                exit_time = container.termination.finished_at or start_time
                return PodFailure(error, exit_time, self._slow_after, container, has_error=not container.has_completed)
        error = build_workload_error(causes.NOT_READY, "the Ready condition is not True")
        if unready.reason == "ReadinessGatesNotReady":
            error = error._replace(clause="the containers are ready, but a readiness gate is not", variant="gate")
        evidence = quote_message(unready.reason or "Ready", unready.message)
        return PodFailure(error, start_time, self._slow_after, None, evidence, has_error=False)

    def _diagnose_failing_probe(self, container: Container, start_time: float | None) -> PodFailure:
        probe = "Readiness" if container.started else "Startup"
        probe_delay = container.readiness_delay if container.started else container.startup_timeout
        clause = f"container {{container}} is not passing its {probe.lower()} probe"
        error = build_workload_error(causes.NOT_READY, clause)
        event = pod_events.find_current_probe_failure(self._events or (), container, probe)
        # A startup probe is expected to fail within its budget, and a readiness probe on its first attempts.
        has_error = container.started and event is not None and event.count >= _MIN_PROBE_FAILURES
        latest_event = pod_events.find_probe_event(self._events or (), container, probe)
        period = max(self._slow_after, probe_delay + self._grace)
        return _add_event(PodFailure(error, start_time, period, container, has_error=has_error), latest_event)

    def _diagnose_unready_node(self, node: Node, stalls: Sequence[Stall]) -> PodFailure | None:
        ready = find_condition(node.conditions, "Ready")
        if ready is None:
            return self._diagnose_stalls(stalls)
        if ready.status == "False":
            # The kubelet still reports, so the pod may show what is wrong with the node.
            failure = self._diagnose_stalls(stalls)
            if failure and failure.error.attribution in (Attribution.ALWAYS, Attribution.USUALLY):
                return None if is_node_daemon(self._pod) else failure
        if is_node_daemon(self._pod):
            return None
        state = "NotReady" if ready.status == "False" else "unreachable"
        error = StartupErrorInfo(causes.NODE_LOST, Attribution.ALWAYS, f"the node is {state}")
        start_time = _find_latest_time(node.ready_changed_at, self._pod.scheduled_at)
        return PodFailure(
            error, start_time, self._grace, None, quote_message(f"Node Ready={ready.status}", ready.message)
        )


def _add_event(failure: PodFailure, event: Event | None) -> PodFailure:
    return failure._replace(evidence=pod_events.quote_event(event), workload_text=pod_events.quote_workload_text(event))


def _find_latest_time(*times: float | None) -> float | None:
    return max(filter(None, times), default=None)
