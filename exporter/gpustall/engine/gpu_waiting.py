"""Counts each GPU that waiting work requests once."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.gpu_shares import ClusterShares
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.domain.dra import DRA_KINDS, RESOURCE_CLAIMS, list_pod_claims
from gpustall.domain.dra_gpus import count_requested_claim_gpus
from gpustall.domain.findings import Finding
from gpustall.domain.nodesets import NODESETS, get_nodeset_key
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.gpu_account import CauseChain, GpuAccount, GpuAttribution


class _Request(NamedTuple):
    namespace: str
    gpus: float
    # The NodeSet, if the request is for Slinky workers.
    nodeset: ObjectKey | None = None


# By the reference of the waiting object.
type _Requests = Mapping[str, _Request]


class WaitingGpuCounter:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._shares = snapshot.get_derived(ClusterShares)
        self._requests: Cache[str, _Requests] = Cache(snapshot.clock)

    def add_waiting_gpus(self, account: GpuAccount, chains: Sequence[CauseChain]) -> Task[None]:
        counted_references: set[str] = set()
        worker_gpus: defaultdict[ObjectKey, float] = defaultdict(float)
        requests_by_finding: defaultdict[str, list[_Requests]] = defaultdict(list)
        # Two collectors can name one pod. The finding nearer the root cause explains it better. Slurm jobs are last,
        # since the workers that wait on their behalf are subtracted from them.
        for chain in sorted(chains, key=lambda chain: (_is_about_slurm_jobs(chain[0]), len(chain))):
            finding = chain[0]
            requests = net_requests = self._get_requests(finding)
            if _is_about_slurm_jobs(finding):
                net_requests = _subtract_workers(requests, finding, worker_gpus)
            cause_labels, outlook = (finding.cause.collector, finding.cause.name), finding.effective_outlook.value
            for reference, (namespace, gpus, nodeset) in net_requests.items():
                if reference not in counted_references:
                    counted_references.add(reference)
                    account.waiting[GpuAttribution(*cause_labels, namespace), outlook] += gpus
                    if nodeset:
                        worker_gpus[nodeset] += gpus
            # Views add up the root causes, so only those get the net requests.
            for ancestor in chain if requests else ():
                requests_by_finding[ancestor.id].append(net_requests if ancestor is chain[-1] else requests)
            yield
        self._requests.end_round()
        for id, parts in requests_by_finding.items():
            yield
            merged = parts[0] if len(parts) == 1 else {key: request for part in parts for key, request in part.items()}
            account.waiting_by_finding[id] = sum(request.gpus for request in merged.values())

    def _get_requests(self, finding: Finding) -> _Requests:
        has_claims = any(pod.spec.constraints.resource_claims for pod in finding.waiting_pods)
        dra_revisions = has_claims and [
            (store := self._snapshot.objects(kind)) and store.revision for kind in DRA_KINDS
        ]
        inputs = finding.waiting_pods, finding.requested_gpus, dra_revisions, self._shares.revision
        return self._requests.get(finding.id, inputs, functools.partial(self._collect_requests, finding))

    def _collect_requests(self, finding: Finding) -> _Requests:
        requests = {}
        for pod in finding.waiting_pods:
            nodeset = get_nodeset_key(pod)
            requests[PODS.reference(pod)] = _Request(pod.namespace, self._shares.count_pod_gpus(pod), nodeset)
            # Several pods can wait for one claim.
            for claim in list_pod_claims(self._snapshot, pod) if pod.spec.constraints.resource_claims else ():
                gpus = count_requested_claim_gpus(self._snapshot, claim)
                requests[RESOURCE_CLAIMS.reference(claim)] = _Request(pod.namespace, gpus, nodeset)
        for reference, gpus in finding.requested_gpus.items():
            kind, namespace, name = reference.split("/", 2)
            requests[reference] = _Request(namespace, gpus, (namespace, name) if kind == NODESETS.kind else None)
        return {reference: request for reference, request in requests.items() if request.gpus > 0}


def _is_about_slurm_jobs(finding: Finding) -> bool:
    return next(iter(finding.requested_gpus), "").startswith("SlurmJob/")


def _subtract_workers(jobs: _Requests, finding: Finding, worker_gpus: dict[ObjectKey, float]) -> _Requests:
    """Returns `jobs` without the GPUs that waiting workers request for them, and removes those from `worker_gpus`.

    The `related_workloads` of `finding` are the NodeSets whose workers could run the jobs.
    """
    covered, requested = 0.0, sum(job.gpus for job in jobs.values())
    for nodeset in sorted(finding.related_workloads & worker_gpus.keys()):
        gpus = min(worker_gpus[nodeset], requested - covered)
        worker_gpus[nodeset] -= gpus
        covered += gpus
    if not covered:
        return jobs
    remaining = {}
    for reference, job in jobs.items():
        if job.gpus > covered:
            remaining[reference] = job._replace(gpus=job.gpus - covered)
        covered = max(covered - job.gpus, 0)
    return remaining
