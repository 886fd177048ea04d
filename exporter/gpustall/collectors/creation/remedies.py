"""The steps that let a controller create its pods."""

import json
from collections.abc import Iterator, Sequence

from gpustall.analysis.node_repair import find_role_by_name
from gpustall.analysis.volcano_jobs import VolcanoJob
from gpustall.collectors.creation import causes
from gpustall.collectors.creation.classification import CreationDiagnosis, QuotaConsumer
from gpustall.collectors.creation.missing_replicas import ReplicaDeficit
from gpustall.collectors.creation.quotas import CLUSTER_QUOTAS, format_quota_amount
from gpustall.collectors.creation.webhooks import classify_webhook_failure, find_policy, find_service
from gpustall.core.text import command
from gpustall.domain.findings import Outlook, Step

_EDITABLE_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "CronJob", "ScaledJob", "Rollout")
# Job is not listed, because its controller retries every minute.
_BACK_OFF_KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet", "CronJob")
_MAX_RETRY_STEPS = 3
# Finished Jobs count against a quota, and a CronJob keeps four by default.
_JOBS_WITH_HISTORY = 5
_WEBHOOK_CONFIGURATIONS = command(
    "kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations -o {}",
    "custom-columns=KIND:.kind,NAME:.metadata.name,WEBHOOKS:.webhooks[*].name",
)
_VOLCANO_CONTROLLER_STEP = Step(
    "Check that Volcano's controller manager is running.", "kubectl get pods -A -l app=volcano-controller -o wide"
)


def build_creation_steps(diagnoses: Sequence[CreationDiagnosis]) -> list[Step]:
    first = diagnoses[0]
    if first.resolution:
        return [Step("No action is needed."), *_build_retry_steps(first.deficit)]
    if first.refusal.overruns:
        return list(_build_quota_steps(diagnoses))
    if first.cause is causes.WEBHOOK_UNAVAILABLE:
        return list(_build_webhook_steps(diagnoses))
    return list(_build_cause_steps(first))


def _build_retry_steps(deficit: ReplicaDeficit) -> Iterator[Step]:
    """Yields a step that annotates the owner, because any update resets its back-off.

    The annotation's value is the refusal time, so that it differs for each refusal.
    """
    if deficit.owner.kind in _BACK_OFF_KINDS:
        yield Step(
            f"Make {deficit.owner.kind} {deficit.owner.name} try again now. Otherwise it can wait for 17 minutes.",
            command(
                "kubectl -n {} annotate {} --overwrite gpustall-retry={}",
                deficit.namespace,
                deficit.owner.kubectl_name,
                f"{deficit.last_refusal_time or 0:.0f}",
            ),
        )


def _build_edit_step(deficit: ReplicaDeficit, change: str) -> Step:
    workload = deficit.workload
    if workload.kind in _EDITABLE_KINDS:
        return Step(f"{change}.", command("kubectl -n {} edit {}", deficit.namespace, workload.kubectl_name))
    if workload.kind.endswith("Job") or not workload.name:
        return Step(f"{change}. Do that in the manifest, and submit the {workload.kind or 'pod'} again.")
    return Step(f"{change}. Do that in the spec of {workload.kind} {workload.name}.")


def _build_quota_steps(diagnoses: Sequence[CreationDiagnosis]) -> Iterator[Step]:
    first = diagnoses[0]
    deficit, refusal, kind = first.deficit, first.refusal, first.blocker_kind.lower()
    namespace = deficit.namespace
    yield Step(
        "See the quota's limits and usage.", command("kubectl -n {} describe {} {}", namespace, kind, refusal.name)
    )
    if first.outlook is Outlook.QUEUED:
        yield Step(
            "No action is needed. To start the pods sooner, raise the quota or stop other work in the namespace."
        )
        return
    # With one replica, stopping the old pod first would be an outage.
    has_multiple_replicas = all(overrun.used >= 2 * overrun.requested for overrun in refusal.overruns)
    if (
        first.quota_consumer is QuotaConsumer.OLD_REVISION
        and deficit.workload.kind == "Deployment"
        and has_multiple_replicas
    ):
        yield Step(
            "Let the rollout stop an old pod before it starts a new one. The Deployment runs one pod short meanwhile, "
            "so raise the quota instead if it cannot.",
            command(
                "kubectl -n {} patch {} --type=merge -p {}",
                namespace,
                deficit.workload.kubectl_name,
                _format_json({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}}),
            ),
        )
        yield from _build_retry_steps(deficit)
        return
    if first.quota_consumer is QuotaConsumer.OBJECTS:
        yield Step(
            f"Look for {refusal.kind}s that are no longer needed. Deleting them frees the quota.",
            command("kubectl -n {} get {}", namespace, f"{refusal.kind.lower()}s"),
        )
    object_count = (
        _JOBS_WITH_HISTORY
        if refusal.kind == "Job"
        else sum(diagnosis.deficit.missing_replicas for diagnosis in diagnoses)
    )
    hard = {
        overrun.resource: format_quota_amount(overrun.resource, overrun.used + object_count * overrun.requested)
        for overrun in refusal.overruns
    }
    spec = {"quota": {"hard": hard}} if first.blocker_kind == CLUSTER_QUOTAS.kind else {"hard": hard}
    yield Step(
        "If the namespace may use this much, raise the quota to fit the workload. If not, request less.",
        command(
            "kubectl -n {} patch {} {} --type=merge -p {}", namespace, kind, refusal.name, _format_json({"spec": spec})
        ),
    )
    yield from _build_retry_steps(deficit)


def _format_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _build_webhook_steps(diagnoses: Sequence[CreationDiagnosis]) -> Iterator[Step]:
    detail = diagnoses[0].refusal.detail
    yield Step("Find the configuration that registers the webhook.", _WEBHOOK_CONFIGURATIONS)
    if service := find_service(detail):
        check = command("kubectl -n {} get services,endpointslices,pods", service[0])
        yield Step(f"Check its Service {service[1]} and the pods behind it.", check)
    yield Step(classify_webhook_failure(detail).fix)
    retries = [step for diagnosis in diagnoses for step in _build_retry_steps(diagnosis.deficit)]
    if len(retries) <= _MAX_RETRY_STEPS:
        yield from retries
    else:
        yield Step("The workloads need no change. Their controllers try again within 17 minutes.")


def _build_cause_steps(diagnosis: CreationDiagnosis) -> Iterator[Step]:
    deficit, refusal = diagnosis.deficit, diagnosis.refusal
    namespace = deficit.namespace
    limit_ranges = Step(
        "See the LimitRange's bounds and defaults.", command("kubectl -n {} describe limitrange", namespace)
    )
    match diagnosis.cause:
        case causes.QUOTA_TOO_SMALL:
            yield Step("See the namespace's quotas.", command("kubectl -n {} describe resourcequota", namespace))
            by_priority = refusal.mechanism == "scopes" and "PriorityClass" in refusal.detail
            create = command(
                "kubectl -n {} create quota priority-pods --hard=pods=1k --scopes=PriorityClass", namespace
            )
            yield Step(
                "If the namespace may run such pods, add a ResourceQuota that covers them.",
                create if by_priority else "",
            )
            yield from _build_retry_steps(deficit)
        case causes.QUOTA_REQUIRES_LIMITS:
            describe = command("kubectl -n {} describe {} {}", namespace, diagnosis.blocker_kind.lower(), refusal.name)
            yield Step("See what the quota limits.", describe)
            yield _build_edit_step(
                deficit, f"Set {' and '.join(refusal.unset_resources)} on every container and init container"
            )
        case causes.LIMIT_RANGE:
            yield limit_ranges
            resources = " and ".join(dict.fromkeys(bound.resource for bound in refusal.bounds))
            yield _build_edit_step(deficit, f"Bring the {resources} requests and limits within those bounds")
        case causes.POD_INVALID if refusal.bounds:
            yield limit_ranges
            yield _build_edit_step(
                deficit, f"Set a {refusal.bounds[0].resource} limit that is at least as high as the request"
            )
        case causes.POD_INVALID:
            yield _build_edit_step(deficit, "Correct the field that the error names")
        case causes.POD_SECURITY if _is_node_component(deficit):
            yield _build_security_step(diagnosis)
            yield from _build_privilege_steps(diagnosis)
        case causes.POD_SECURITY:
            yield _build_security_step(diagnosis)
            yield _build_edit_step(deficit, "Change the pod's security settings as the error says")
            yield Step("If the workload needs these privileges, ask the cluster's administrator for an exception.")
        case causes.SERVICE_ACCOUNT_MISSING:
            yield Step("Check whether the name is a typo.", command("kubectl -n {} get serviceaccounts", namespace))
            create = command("kubectl -n {} create serviceaccount {}", namespace, refusal.name)
            yield Step("If the name is right, create the ServiceAccount. It starts with no permissions.", create)
            yield from _build_retry_steps(deficit)
        case causes.PRIORITY_CLASS_MISSING | causes.RUNTIME_CLASS_MISSING:
            kind = "Priority" if diagnosis.cause is causes.PRIORITY_CLASS_MISSING else "Runtime"
            yield Step(f"List the cluster's {kind}Classes.", command("kubectl get {}", f"{kind.lower()}classes"))
            yield _build_edit_step(
                deficit, f"Unless {refusal.name} should be installed, set {kind.lower()}ClassName to one of them"
            )
        case causes.POLICY_DENIED:
            yield from _build_policy_steps(diagnosis)
            yield _build_edit_step(deficit, "Change the pod template as the policy's message says")
        case causes.LEADER_NOT_SCHEDULED:
            pods = command("kubectl -n {} get pods -l {} -o wide", namespace, f"job-name={deficit.owner.name}")
            yield Step("See whether the Job's first pod has a node. The others are created once it has.", pods)
            if not diagnosis.depends_on:
                yield Step("If it has, check that its node has the label that the JobSet's exclusive-topology names.")
        case causes.QUEUE_MISSING:
            yield Step("List Volcano's queues.", "kubectl get queues.scheduling.volcano.sh")
            yield _build_edit_step(deficit, "Set spec.queue to one of them")
        case causes.VOLCANO_CONTROLLER_DOWN:
            yield _VOLCANO_CONTROLLER_STEP
            yield Step("Read its log, and fix what stops it. It sets up the waiting Jobs when it starts.")
        case _:
            describe = command("kubectl -n {} describe {}", namespace, deficit.owner.kubectl_name)
            yield Step(f"Read the {deficit.owner.kind}'s Events and conditions.", describe)
            if deficit.message:
                yield Step("Fix what the error names.")
            elif isinstance(deficit.controller, VolcanoJob):
                yield _VOLCANO_CONTROLLER_STEP
                yield Step("Search its log for the Job's name. If it dropped the Job, submit the Job again.")
            else:
                yield Step("If there are no Events, check that kube-controller-manager is running.")


def _is_node_component(deficit: ReplicaDeficit) -> bool:
    """Returns whether the workload is part of a node's GPU software, which cannot work without host privileges."""
    name = deficit.workload.name
    return "mps-control-daemon" in name or (deficit.workload.kind == "DaemonSet" and bool(find_role_by_name(name)))


def _build_privilege_steps(diagnosis: CreationDiagnosis) -> Iterator[Step]:
    deficit, mechanism = diagnosis.deficit, diagnosis.refusal.mechanism
    text = "This GPU component needs its host privileges, so do not remove them."
    if mechanism == "PodSecurity":
        label = "pod-security.kubernetes.io/enforce=privileged"
        allow = command("kubectl label namespace {} --overwrite {}", deficit.namespace, label)
        yield Step(f"{text} If only administrators create pods in the namespace, allow them there.", allow)
    else:
        path = "{.spec.template.spec.serviceAccountName}"
        account = command("kubectl -n {} get {} -o jsonpath={}", deficit.namespace, deficit.owner.kubectl_name, path)
        yield Step(f"{text} Get its ServiceAccount. No output means `default`.", account)
        is_openshift = mechanism == "SecurityContextConstraints"
        hint = ", with `oc adm policy add-scc-to-user privileged -z NAME` in its project" if is_openshift else ""
        yield Step(f"Bind that ServiceAccount to the privileged {mechanism}{hint}.")
    yield from _build_retry_steps(deficit)


def _build_security_step(diagnosis: CreationDiagnosis) -> Step:
    if diagnosis.refusal.name:
        labels = command("kubectl get namespace {} --show-labels", diagnosis.deficit.namespace)
        return Step("See the level in the namespace's pod-security.kubernetes.io labels.", labels)
    kind = diagnosis.refusal.mechanism
    return Step(f"See what each {kind} allows.", command("kubectl get {}", kind.lower()))


def _build_policy_steps(diagnosis: CreationDiagnosis) -> Iterator[Step]:
    refusal = diagnosis.refusal
    if refusal.mechanism.endswith("AdmissionPolicy"):
        yield Step("Read the policy.", command("kubectl get {} {} -o yaml", refusal.mechanism.lower(), refusal.name))
    elif policy := find_policy(refusal.name, refusal.detail):
        kinds = "clusterpolicies.kyverno.io,policies.kyverno.io" if policy[0].startswith("Kyverno") else "constraints"
        selector = f"metadata.name={policy[0].rpartition(' ')[2]}"
        yield Step("Read the policy.", command("kubectl get {} -A --field-selector {} -o yaml", kinds, selector))
    elif refusal.name:
        yield Step("Find the configuration that registers the webhook, to learn who runs it.", _WEBHOOK_CONFIGURATIONS)
