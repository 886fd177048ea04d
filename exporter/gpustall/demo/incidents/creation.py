"""A Job whose pods a ResourceQuota refuses."""

from collections.abc import Iterable

from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import AGE_SECONDS, Incident
from gpustall.demo.manifests import GPU, build_manifest, format_past_time

_NAMESPACE, _JOB, _RESOURCE = "speech", "asr-train", f"requests.{GPU}"


class QuotaTooSmall(Incident):
    title = "No pods at all: a Job asks for 8 GPUs in a namespace whose quota is 4"

    def simulate_failure(self) -> Iterable[Object]:
        container = {"name": "main", "resources": {"limits": {GPU: "8"}}}
        template = {"spec": {"containers": [container], "priorityClassName": "batch"}}
        spec = {"parallelism": 2, "completions": 2, "template": template}
        job = build_manifest(
            "Job", _NAMESPACE, _JOB, AGE_SECONDS, spec=spec, status={"startTime": format_past_time(AGE_SECONDS)}
        )
        event = build_manifest(
            "Event",
            _NAMESPACE,
            f"{_JOB}.18f4909a3fb4a1f9",
            AGE_SECONDS,
            type="Warning",
            reason="FailedCreate",
            involvedObject={"apiVersion": "batch/v1", "kind": "Job", "namespace": _NAMESPACE, "name": _JOB},
            message=f'Error creating: pods "{_JOB}-x7k2p" is forbidden: exceeded quota: gpu-quota, '
            f"requested: {_RESOURCE}=8, used: {_RESOURCE}=0, limited: {_RESOURCE}=4",
            count=AGE_SECONDS // 60,
            firstTimestamp=format_past_time(AGE_SECONDS),
            lastTimestamp=format_past_time(20),
        )
        return [self._build_quota(), job, event]

    def simulate_recovery(self) -> Iterable[Object]:
        return [self._build_quota()]

    def _build_quota(self) -> Object:
        hard = {_RESOURCE: "4"}
        status = {"hard": hard, "used": {_RESOURCE: "0"}}
        # Its scope leaves out the namespace's other pods, which have no PriorityClass.
        spec = {"hard": hard, "scopes": ["PriorityClass"]}
        return build_manifest("ResourceQuota", _NAMESPACE, "gpu-quota", spec=spec, status=status)
