"""Distinguishes the DRA faults for which the scheduler has one message, or none."""

import copy
import functools
from collections import Counter
from collections.abc import Hashable, Iterable

import msgspec

from gpustall.analysis.outlook import Ending, format_holders, rank_outlook
from gpustall.analysis.pod_lifetimes import PodLifetimes
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.demands import DeviceDemand
from gpustall.analysis.scheduling.device_outages import diagnose_unusable_devices
from gpustall.analysis.scheduling.device_supply import DeviceQuery, DeviceSupply, count_supply
from gpustall.analysis.scheduling.diagnosis_types import Fix, SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.message import SchedulerMessage
from gpustall.analysis.scheduling.message_diagnosis import build_unknown_diagnosis
from gpustall.analysis.scheduling.node_diagnosis import NodeChecker
from gpustall.analysis.scheduling.node_table import NodeTable
from gpustall.analysis.scheduling.placement import Placement
from gpustall.core.cache import Cache
from gpustall.core.text import format_count, format_list
from gpustall.domain import dra
from gpustall.domain.device_taints import DEVICE_TAINT_RULES, get_rule_pool
from gpustall.domain.dra import CLAIM_TEMPLATES, DEVICE_CLASSES, RESOURCE_CLAIMS, DeviceClass, DeviceRequest
from gpustall.domain.findings import Outlook
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resource_slices import RESOURCE_SLICES
from gpustall.domain.snapshot import Snapshot

_NOT_READ_NOTE = "The DRA objects that would say why could not all be read: {}."


def _build_stuck_diagnosis(explanation: str, fix: Fix | None = None) -> SchedulingDiagnosis:
    return SchedulingDiagnosis(cause=WaitCause.DRA, outlook=Outlook.STUCK, explanation=explanation, fix=fix or Fix())


def _build_query(device_class: DeviceClass, request: DeviceRequest) -> DeviceQuery:
    selectors = [*device_class.selectors, *request.selectors]
    for qualified_name, amount in request.capacity:
        domain, _, name = qualified_name.rpartition("/")
        field = f"device.capacity['{domain or device_class.driver}']['{name}']"
        selectors.append(f"{field}.compareTo(quantity('{amount}')) >= 0")
    return DeviceQuery(device_class.driver, device_class.type, tuple(selectors), request.tolerations)


def _merge_requests(requests: Iterable[DeviceRequest]) -> list[DeviceRequest]:
    """Returns `requests` with equal ones added up, and a total for each class whose requests differ."""
    counts: Counter[DeviceRequest] = Counter()
    class_counts: Counter[str] = Counter()
    with_alternatives = []
    for request in requests:
        if request.alternatives:
            with_alternatives.append(request)
        elif request.count:
            counts[msgspec.structs.replace(request, count=0)] += request.count
            class_counts[request.device_class] += request.count
    merged = [msgspec.structs.replace(request, count=count) for request, count in counts.items()]
    variant_counts = Counter(request.device_class for request in merged)
    tolerations = tuple(dict.fromkeys(toleration for request in merged for toleration in request.tolerations))
    totals = [
        DeviceRequest(name, count, tolerations=tolerations)
        for name, count in class_counts.items()
        if variant_counts[name] > 1
    ]
    return [*merged, *totals, *with_alternatives]


def _get_allocated_requests(claim: dra.ResourceClaim) -> tuple[DeviceRequest, ...] | None:
    return claim.requests if claim.allocated else None


class DraDiagnoser:
    def __init__(self, snapshot: Snapshot, table: NodeTable, cache: Cache[Hashable, DeviceSupply]) -> None:
        self._snapshot = snapshot
        self._table = table
        self._cache = cache
        self._classes = snapshot.objects(DEVICE_CLASSES)
        self._claims = snapshot.objects(RESOURCE_CLAIMS)
        self._slices = snapshot.objects(RESOURCE_SLICES)
        self._rules = snapshot.objects(DEVICE_TAINT_RULES)

    @functools.cached_property
    def class_by_resource(self) -> dict[str, DeviceClass]:
        """The extended resources that DRA can provide."""
        return {resource: device_class for device_class in self._classes or () for resource in device_class.resources}

    def diagnose_unprocessed(self, pod: Pod) -> SchedulingDiagnosis:
        """Diagnoses a pod with resource claims and no PodScheduled condition.

        kube-scheduler neither tries a pod nor writes its status until all of its claims exist.
        """
        references = pod.spec.constraints.resource_claims
        for reference in references:
            type, _, name = reference.partition("/")
            kind = RESOURCE_CLAIMS if type == "resourceclaim" else CLAIM_TEMPLATES
            store = self._snapshot.objects(kind)
            if store and store.covers(pod.namespace) and store.get(pod.namespace, name) is None:
                return _build_stuck_diagnosis(f"{kind.kind} {name} does not exist", Fix(missing_object=reference))
        if len(dra.list_pod_claims(self._snapshot, pod)) >= len(references):
            return build_unknown_diagnosis(f"{pod.spec.scheduler} has not scheduled the pod and has given no reason")
        templates = self._snapshot.objects(CLAIM_TEMPLATES)
        names = [reference.removeprefix("resourceclaimtemplate/") for reference in references]
        if templates and all(templates.get(pod.namespace, name) for name in names):
            explanation = f"no ResourceClaim has been created from template {format_list(names)}. A quota may refuse it"
        else:
            explanation = f"the scheduler waits for {format_list(references)}, which is missing or cannot be used"
        return copy.replace(_build_stuck_diagnosis(explanation), can_clear=True)

    def diagnose_refused(
        self, pod: Pod, message: SchedulerMessage, checker: NodeChecker | None, fallback: SchedulingDiagnosis
    ) -> SchedulingDiagnosis:
        """Diagnoses "cannot allocate all claims". `fallback` is the diagnosis from `message` alone."""
        requests, classes = self._list_requests(pod), self._classes
        if not (requests and classes and self._slices and self._slices.is_complete and checker):
            required_inputs = {
                "claims": requests,
                "DeviceClasses": classes,
                "ResourceSlices": self._slices,
                "nodes": checker,
            }
            note = _NOT_READ_NOTE.format(
                format_list(name for name, value in required_inputs.items() if not value) or "ResourceSlices"
            )
            return copy.replace(fallback, evidence=(*fallback.evidence, note))
        placement = checker.check_spec(pod.spec, message).placement
        merged = _merge_requests(requests)
        results = [self._diagnose_alternatives(pod, checker, placement, request) for request in merged]
        diagnoses = [diagnosis for diagnosis in results if diagnosis]
        diagnosis = min(diagnoses, key=lambda d: rank_outlook(d.outlook), default=None)
        if diagnosis and diagnosis.outlook is not Outlook.UNKNOWN:
            return diagnosis
        conditions = list(dict.fromkeys(text for request in merged for text in self._list_unchecked(request)))
        if (conditions or len(merged) > 1) and (queued := self._find_equal_holders(pod, placement.eligible)):
            return copy.replace(queued, shortage=diagnosis.shortage) if diagnosis else queued
        if diagnosis:
            return diagnosis
        is_counted = any(self._find_class(request) for request in merged)
        if not self._are_all_claims_known:
            note = "Claims in other namespaces could not be read, so the devices may all be in use."
            return copy.replace(fallback, evidence=(*fallback.evidence, note))
        explanation = fallback.explanation + (", although devices of the right driver are free" if is_counted else "")
        if conditions:
            explanation += f". Only {format_list(conditions, 3)} can rule them out, and gpustall does not evaluate it"
        return copy.replace(fallback, explanation=explanation, is_unexplained=is_counted)

    @property
    def _are_all_claims_known(self) -> bool:
        return self._claims is not None and self._claims.covers("")

    def _list_requests(self, pod: Pod) -> list[DeviceRequest]:
        claims = [
            claim for claim in dra.list_pod_claims(self._snapshot, pod) if not dra.is_for_extended_resources(claim)
        ]
        requests = [request for claim in claims if claim.allocated is None for request in claim.requests]
        for resource, amount in pod.spec.requests.items():
            if device_class := self.class_by_resource.get(resource):
                requests.append(DeviceRequest(device_class.name, amount // 1000))
        return requests

    def _find_class(self, request: DeviceRequest) -> DeviceClass | None:
        """Returns the class of `request`, or None unless it exists and selects one driver."""
        device_class = self._classes.get("", request.device_class) if self._classes else None
        return device_class if device_class and device_class.driver else None

    def _list_unchecked(self, request: DeviceRequest) -> list[str]:
        """Returns descriptions of the conditions of `request` that counting does not check."""
        if (device_class := self._find_class(request)) is None:
            return [f"the selection of class {request.device_class}"]
        query = _build_query(device_class, request)
        selectors = () if self._get_supply(query).is_exact else query.selectors
        return [*(f"the CEL selector {selector}" for selector in selectors), *request.constraints]

    def _diagnose_alternatives(
        self, pod: Pod, checker: NodeChecker, placement: Placement, request: DeviceRequest
    ) -> SchedulingDiagnosis | None:
        """Returns the most favourable diagnosis among the alternatives of `request`, or None if one may fit now."""
        diagnoses = []
        for alternative in (request, *request.alternatives):
            if (diagnosis := self._find_shortage(pod, checker, placement, alternative)) is None:
                return None
            diagnoses.append(diagnosis)
        diagnosis = max(diagnoses, key=lambda d: rank_outlook(d.outlook))
        # The holders of one alternative do not decide the outlook.
        return copy.replace(diagnosis, demand=None) if sum(bool(d.demand) for d in diagnoses) > 1 else diagnosis

    def _find_shortage(
        self, pod: Pod, checker: NodeChecker, placement: Placement, request: DeviceRequest
    ) -> SchedulingDiagnosis | None:
        name, classes = request.device_class, self._classes
        if classes and classes.is_complete and classes.get("", name) is None:
            return _build_stuck_diagnosis(
                f"DeviceClass {name} does not exist", Fix(missing_object=f"deviceclass/{name}")
            )
        if (device_class := self._find_class(request)) is None:
            return None
        query, count = _build_query(device_class, request), request.count
        table, supply = self._table, self._get_supply(query)
        need_text = f"the pod needs {format_count(count, 'device')} of class {name}"
        nodes = supply.published.select_at_least(1, table.all_nodes)

        def build_demand(nodes: NodeMask) -> DeviceDemand:
            return DeviceDemand(
                pod.spec,
                placement,
                supply=supply,
                driver=query.driver,
                device_count=0 if request.needs_all else count,
                nodes=nodes,
                pods=self._snapshot.get_store(PODS),
            )

        if supply.unattached_count:
            # These can serve any node, so only the totals prove anything.
            is_short = supply.free_unattached_count + supply.free.compute_max(table.all_nodes) < count
            if not (is_short and count <= supply.unattached_count and supply.holders):
                return None
            return self._build_queued(
                request, f"{need_text}. Too many are in use", Shortage.FULL, build_demand(table.all_nodes)
            )
        # One shareable device can satisfy several requests.
        count = 1 if supply.has_shareable else count
        if unavailable := diagnose_unusable_devices(need_text, count, query, supply, table, placement):
            return unavailable
        if not nodes:
            return _diagnose_no_devices(need_text, query, supply)
        if not (nodes := nodes & placement.matching or nodes & placement.matching_control_plane):
            explanation = f"{need_text}, and no node that matches its node selector and affinity publishes any"
            return _build_stuck_diagnosis(explanation, Fix(driver=device_class.driver))
        if not (large_enough := supply.usable.select_at_least(count, nodes)):
            explanation = f"{need_text}, and the largest eligible node has {supply.usable.compute_max(nodes):,}"
            return copy.replace(_build_stuck_diagnosis(explanation), shortage=Shortage.TOO_LARGE)
        occupied = large_enough & supply.held_nodes
        # The nodes that have the devices may lack something else, while the message covers all the other nodes.
        with_free = supply.free.select_at_least(count, large_enough & placement.eligible)
        with_free &= ~occupied if request.needs_all else with_free
        if with_free or not large_enough & placement.eligible:
            return checker.diagnose_on_nodes(pod.spec, placement, with_free or large_enough)
        if not occupied & placement.eligible:
            # Overlapping partitions fall short even on an unused node, and no claim's end changes that.
            return None

        nodes &= placement.usable
        free, max_free = supply.free.compute_sum(nodes), supply.free.compute_max(nodes)
        state = f"{free:,} {'is' if free == 1 else 'are'} free, at most {max_free:,} on any node"
        state = "Too many are in use" if not self._are_all_claims_known else state if free else "All are in use"
        if request.needs_all:
            need_text = f"the pod needs all devices of class {name}"
        shortage = Shortage.FRAGMENTED if free >= count else Shortage.FULL
        return self._build_queued(
            request, f"{need_text} on one node. {state}", shortage, build_demand(large_enough & nodes)
        )

    def _build_queued(
        self, request: DeviceRequest, explanation: str, shortage: Shortage, demand: DeviceDemand
    ) -> SchedulingDiagnosis:
        """Returns the diagnosis for a `request` whose devices are in use."""
        evidence = []
        if conditions := self._list_unchecked(request):
            evidence.append(f"Whether {format_list(conditions, 3)} allows a device that comes free is not evaluated.")
        return SchedulingDiagnosis(
            cause=WaitCause.DRA,
            outlook=Outlook.UNKNOWN if conditions else Outlook.QUEUED,
            explanation=explanation,
            shortage=shortage if self._are_all_claims_known else Shortage.NONE,
            evidence=tuple(evidence),
            nodes=self._table.list_names_if_few(demand.nodes),
            demand=demand,
        )

    def _find_equal_holders(self, pod: Pod, eligible: NodeMask) -> SchedulingDiagnosis | None:
        """Returns a `queued` diagnosis if each unallocated claim of `pod` equals one that is in use on `eligible`.

        That shows that the conditions which gpustall cannot check are satisfiable.
        """
        if self._claims is None:
            return None
        pods, by_requests = self._snapshot.get_store(PODS), self._claims.grouped(_get_allocated_requests)

        def is_on_eligible_node(claim: dra.ResourceClaim) -> bool:
            consumers = filter(None, (pods.get(claim.namespace, name) for name in claim.consumers))
            return any(self._table.select_by_name(consumer.node) & eligible for consumer in consumers)

        holders = [
            next(filter(is_on_eligible_node, by_requests.get(claim.requests, {}).values()), None)
            for claim in dra.list_pod_claims(self._snapshot, pod)
            if claim.allocated is None
        ]
        if not holders or not all(holders):
            return None
        lifetimes = PodLifetimes(self._snapshot)
        consumers = [
            lifetimes.build_holder(consumer)._replace(amounts={"": len(claim.allocated or ()) * 1000})
            for claim in dict.fromkeys(filter(None, holders))
            if (consumer := next(filter(None, (pods.get(claim.namespace, name) for name in claim.consumers)), None))
        ]
        can_end = all(consumer.lifetime.ending is Ending.CAN_END for consumer in consumers)
        return SchedulingDiagnosis(
            cause=WaitCause.DRA,
            outlook=Outlook.QUEUED if can_end else Outlook.UNKNOWN,
            explanation="the devices that satisfy the pod's claims are in use",
            evidence=(
                f"An equal claim is held by {format_holders(consumers, '', self._snapshot.clock.get_wall_time())}.",
            ),
        )

    def _get_supply(self, query: DeviceQuery) -> DeviceSupply:
        inputs = [store and store.revision for store in (self._slices, self._claims, self._rules)], self._table.revision
        rules = self._rules.grouped(get_rule_pool) if self._rules else {}
        build_supply = functools.partial(
            count_supply, query, self._slices or (), self._claims or (), rules, self._table
        )
        return self._cache.get(query, inputs, build_supply)


def _diagnose_no_devices(need_text: str, query: DeviceQuery, supply: DeviceSupply) -> SchedulingDiagnosis:
    if supply.excluded_values is None:
        devices = f"devices of type {query.type}" if query.type else "devices"
        explanation = f"{need_text}, and driver {query.driver} publishes no {devices} in any ResourceSlice"
        return _build_stuck_diagnosis(explanation, Fix(driver=query.driver))
    diagnosis = _build_stuck_diagnosis(f"{need_text}, and no device matches {' && '.join(query.selectors)}")
    values = format_list(supply.excluded_values, 8)
    return copy.replace(diagnosis, evidence=(f"The published devices have {values}.",) if values else ())
