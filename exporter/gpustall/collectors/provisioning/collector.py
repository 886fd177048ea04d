"""Reports whether the node autoscaler is adding a node for each Pending pod."""

import functools
from collections.abc import Generator, Iterator, Sequence

from gpustall.analysis.scale_ups import ScaleUp, ScaleUpState, get_pool_name
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.analysis.scheduling.new_nodes import CAUSES_SOLVED_BY_NEW_NODE
from gpustall.analysis.scheduling.settings import SchedulingSettings
from gpustall.analysis.scheduling.waiting_pods import WAITING_KINDS, SchedulingDiagnoser
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.provisioning.causes import CAUSES
from gpustall.collectors.provisioning.links import LINKS
from gpustall.collectors.provisioning.metrics import METRICS
from gpustall.collectors.provisioning.problems import (
    PendingScaleUp,
    ProvisioningProblemKey,
    build_claim_problem,
    build_provisioning_problem,
)
from gpustall.core.cache import Cache
from gpustall.core.options import Settings
from gpustall.domain.events import EVENTS
from gpustall.domain.findings import Outlook
from gpustall.domain.node_claims import NODE_CLAIMS, NodeClaim, find_launch_error
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState
from gpustall.domain.workloads import WorkloadResolver


class ProvisioningCollector(ProblemCollector):
    name = "provisioning"
    stage = Stage.AUTOSCALER
    summary = "Whether cluster-autoscaler or Karpenter is adding a node for each Pending pod, and why not."
    metrics = METRICS
    causes = CAUSES
    links = LINKS
    kinds = WAITING_KINDS
    timed_by = (PODS, NODES, EVENTS)
    settings_groups = (SchedulingSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._grace = settings.get_group(SchedulingSettings).grace
        self._waiting_pods = SchedulingDiagnoser.get_shared(snapshot, settings)
        self._problems: Cache[ProvisioningProblemKey, Problem] = self.cache()

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        reported_pools = yield from self._diagnose_pending_pods(now)
        claims = self.snapshot.objects(NODE_CLAIMS)
        for pool, failing_claims in claims.grouped(_get_failing_pool).items() if claims else ():
            if pool not in reported_pools:
                yield build_claim_problem(pool, list(failing_claims.values()), self._grace)

    def _diagnose_pending_pods(self, now: float) -> Generator[Problem | None, None, set[str]]:
        """Yields the problems of Pending pods, and returns the pools whose failed launches they report."""
        if (pods := self.snapshot.objects(PODS)) is None:
            return set()
        diagnoses = yield from self._waiting_pods.diagnose_pods(now)
        workloads = WorkloadResolver(self.snapshot)
        by_key: dict[ProvisioningProblemKey, list[PendingScaleUp]] = {}
        for pod_key, reported_scale_up in self._waiting_pods.scale_ups.items():
            pod, diagnosis = pods.get(*pod_key), diagnoses.get(pod_key)
            if pod and diagnosis and (scale_up := _reconcile_scale_up(reported_scale_up, diagnosis)):
                key = ProvisioningProblemKey(pod.namespace, workloads.resolve(pod), scale_up.state)
                by_key.setdefault(key, []).append(PendingScaleUp(pod, scale_up, diagnosis.outlook))
            yield None
        for key, pending_pods in by_key.items():
            inputs = pending_pods, self._check_grace(key.state, pending_pods)
            yield self._problems.get(key, inputs, functools.partial(build_provisioning_problem, key, *inputs))
        failing_groups = (group for key, group in by_key.items() if key.state is ScaleUpState.LAUNCH_FAILING)
        return {pending.scale_up.pool for group in failing_groups for pending in group}

    def _check_grace(self, state: ScaleUpState, pending_pods: Sequence[PendingScaleUp]) -> GraceState:
        if state is ScaleUpState.NODE_COMING:
            return GraceState.ELAPSED
        # After one refusal or failed launch, the autoscaler may try another zone or type.
        since = min(pending.scale_up.since for pending in pending_pods)
        return self.timer.check(Grace(self._grace, since, can_clear=False))


def _get_failing_pool(claim: NodeClaim) -> str | None:
    return get_pool_name(claim.name) if claim.deleted is None and find_launch_error(claim) else None


def _reconcile_scale_up(scale_up: ScaleUp, diagnosis: SchedulingDiagnosis) -> ScaleUp | None:
    """Returns `scale_up`, corrected by the scheduling `diagnosis`, or None if the pod does not need a new node.

    The autoscalers report on every Pending pod, whatever blocks it.
    """
    if diagnosis.cause not in CAUSES_SOLVED_BY_NEW_NODE:
        return None
    has_other_cause = diagnosis.depends_on or diagnosis.cause is WaitCause.GANG_DEADLOCK
    if has_other_cause and scale_up.state in (ScaleUpState.LIMIT_REACHED, ScaleUpState.NO_TYPE_FITS):
        # It waits for a broken node, a stuck pod or another gang, which has its own finding.
        return None
    fits_no_node = diagnosis.outlook is Outlook.STUCK and not (diagnosis.is_message_only or diagnosis.lacks_node_count)
    if scale_up.has_unfit_groups and fits_no_node:
        # A group at its maximum has nodes, and no existing node would fit the pod even if it were empty.
        return scale_up._replace(state=ScaleUpState.NO_TYPE_FITS)
    return scale_up


COLLECTOR = ProvisioningCollector
