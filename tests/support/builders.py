"""Builds Kubernetes objects as dicts, for `CollectorHarness`, for saved files and for a real API server.

An argument that is None leaves its field out. A timestamp is Unix time, an aware datetime or an RFC 3339 string.
Keywords in camelCase, such as `nodeSelector`, are copied into the object as they are.
"""

from datetime import datetime

from gpustall.core.clock import format_rfc3339

GPU = "nvidia.com/gpu"
DEFAULT_NODE_RESOURCES = frozendict(cpu="8", memory="32Gi", pods="110")


def format_timestamp(timestamp):
    """Returns `timestamp` in RFC 3339, in whole seconds. A string or None is returned unchanged."""
    if timestamp is None or isinstance(timestamp, str):
        return timestamp
    return format_rfc3339(timestamp.timestamp() if isinstance(timestamp, datetime) else timestamp)


def _drop_nulls(**fields):
    return {key: value for key, value in fields.items() if value is not None}


def _format_quantities(quantities):
    return None if quantities is None else {resource: str(amount) for resource, amount in quantities.items()}


def make_metadata(name, namespace=None, *, owner=None, created=None, **fields):
    """Returns an ObjectMeta. `owner` is an owner reference, and `fields` are `uid`, `labels` and so on."""
    return _drop_nulls(
        name=name,
        namespace=namespace or None,
        creationTimestamp=format_timestamp(created),
        ownerReferences=[owner] if owner else None,
    ) | _drop_nulls(**fields)


def make_object(
    api_version,
    kind,
    name,
    namespace=None,
    *,
    uid=None,
    labels=None,
    annotations=None,
    owner=None,
    created=None,
    metadata=None,
    **fields,
):
    """Returns an object of any kind. `metadata` overrides keys of its metadata, and `fields` are top-level keys."""
    defaults = make_metadata(
        name, namespace, uid=uid, labels=labels, annotations=annotations, owner=owner, created=created
    )
    return {"apiVersion": api_version, "kind": kind, "metadata": defaults | (metadata or {}), **_drop_nulls(**fields)}


def make_owner_reference(api_version, kind, name, uid=None, *, controller=True):
    """Returns an owner reference. The API server requires a `uid`, so it defaults to `uid-<name>`."""
    uid = f"uid-{name}" if uid is None else uid
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": controller}


def make_condition(type, status=True, reason=None, message=None, *, since=None, **fields):
    """Returns a condition. `status` is a bool or a string, and `since` is its lastTransitionTime."""
    return _drop_nulls(
        type=type,
        status=str(status),
        reason=reason,
        message=message,
        lastTransitionTime=format_timestamp(since),
        **fields,
    )


def make_container(name="main", image="app", *, requests=None, limits=None, **fields):
    """Returns a container. The API server rejects a request for GPUs that has no equal limit."""
    resources = _drop_nulls(requests=_format_quantities(requests), limits=_format_quantities(limits))
    return _drop_nulls(name=name, image=image, resources=resources or None, **fields)


def make_pod_spec(*, node=None, containers=None, requests=None, limits=None, **fields):
    """Returns a PodSpec. Without `containers`, it has one container, `main`, with `requests` and `limits`."""
    containers = [make_container(requests=requests, limits=limits)] if containers is None else list(containers)
    return _drop_nulls(nodeName=node, containers=containers) | _drop_nulls(**fields)


def make_pod_template(*, labels=None, annotations=None, **spec):
    """Returns a PodTemplateSpec. `spec` is passed to `make_pod_spec`."""
    metadata = _drop_nulls(labels=labels, annotations=annotations)
    return _drop_nulls(metadata=metadata or None, spec=make_pod_spec(**spec))


def make_pod(
    name,
    namespace="default",
    *,
    uid=None,
    labels=None,
    annotations=None,
    owner=None,
    created=None,
    metadata=None,
    status=None,
    **spec,
):
    """Returns a Pod. `spec` is passed to `make_pod_spec`, and `make_pod_status` builds a `status`."""
    return make_object(
        "v1",
        "Pod",
        name,
        namespace,
        uid=uid,
        labels=labels,
        annotations=annotations,
        owner=owner,
        created=created,
        metadata=metadata,
        spec=make_pod_spec(**spec),
        status=status,
    )


def make_pod_status(phase, *conditions, started=None, containers=None, **fields):
    """Returns a PodStatus. `started` is its startTime, and `containers` are its container statuses."""
    return _drop_nulls(
        phase=phase,
        startTime=format_timestamp(started),
        conditions=list(conditions) or None,
        containerStatuses=containers,
        **fields,
    )


def make_unschedulable_status(message, *, reason="Unschedulable", since=None):
    """Returns the status of a Pending pod whose PodScheduled condition is False."""
    return make_pod_status("Pending", make_condition("PodScheduled", False, reason, message, since=since))


def make_rejected_status(message, *, reason="UnexpectedAdmissionError", started=None):
    """Returns the status of a pod that the kubelet rejected at admission."""
    return make_pod_status("Failed", reason=reason, message=message, started=started)


def make_container_status(name="main", image="app", **fields):
    """Returns a ContainerStatus with the required fields. `fields` sets `state`, `ready`, `restartCount` and so on."""
    return {"name": name, "image": image, "imageID": "", "ready": False, "restartCount": 0} | _drop_nulls(**fields)


def make_waiting_state(reason="ContainerCreating", message=None):
    return {"waiting": _drop_nulls(reason=reason, message=message)}


def make_running_state(started=None):
    return {"running": _drop_nulls(startedAt=format_timestamp(started))}


def make_terminated_state(exit_code=1, reason=None, message=None, *, started=None, finished=None):
    times = {"startedAt": format_timestamp(started), "finishedAt": format_timestamp(finished)}
    return {"terminated": _drop_nulls(exitCode=exit_code, reason=reason, message=message, **times)}


def make_taint(key, value="", effect="NoSchedule", *, added=None):
    return _drop_nulls(key=key, value=value, effect=effect, timeAdded=format_timestamp(added))


def make_node_affinity(*terms):
    """Returns a pod's `affinity` that requires one of `terms`. A term is a list of (key, operator, *values)."""
    selector_terms = [
        {"matchExpressions": [{"key": key, "operator": operator, "values": values} for key, operator, *values in term]}
        for term in terms
    ]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": selector_terms}}}


def make_time_sliced_node(name="time-sliced", gpus=1, replicas=4):
    return make_node(
        name, capacity={GPU: gpus * replicas}, labels={f"{GPU}.count": str(gpus), f"{GPU}.replicas": str(replicas)}
    )


def make_node(
    name,
    *,
    capacity=DEFAULT_NODE_RESOURCES,
    allocatable=None,
    ready=True,
    ready_since=None,
    conditions=(),
    taints=(),
    unschedulable=False,
    **metadata,
):
    """Returns a Node. `allocatable` defaults to `capacity`, and `metadata` is passed to `make_object`.

    `ready` is the status of the Ready condition, which precedes `conditions`.
    """
    status = {
        "capacity": _format_quantities(capacity),
        "allocatable": _format_quantities(capacity if allocatable is None else allocatable),
        "conditions": [make_condition("Ready", ready, since=ready_since), *conditions],
    }
    spec = {"taints": list(taints), "unschedulable": unschedulable}
    return make_object("v1", "Node", name, spec=spec, status=status, **metadata)


def make_object_reference(kind, name, namespace=None, **fields):
    """Returns an Event's involvedObject. `fields` are `apiVersion`, `uid` and `fieldPath`."""
    return _drop_nulls(kind=kind, name=name, namespace=namespace, **fields)


def make_event(
    involved_object, reason, message, *, type="Warning", first=None, last=None, component=None, name=None, **fields
):
    """Returns a core/v1 Event in the namespace of `involved_object`, by default named after it and `reason`.

    `first` and `last` are its timestamps, and `fields` are passed to `make_object`.
    """
    return make_object(
        "v1",
        "Event",
        name or f"{involved_object['name']}.{reason.lower()}",
        involved_object.get("namespace") or "default",
        involvedObject=involved_object,
        type=type,
        reason=reason,
        message=message,
        firstTimestamp=format_timestamp(first),
        lastTimestamp=format_timestamp(last),
        source=component and {"component": component},
        **fields,
    )
