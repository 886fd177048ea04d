"""Builds the JSON key `report`: what the terminal prints beyond the other keys, so that it needs only the JSON."""

import re
from typing import TYPE_CHECKING, Any

from gpustall.collectors.failure.causes import EVICTED, NODE_DRAINED, NONZERO_EXIT, OUT_OF_MEMORY, PREEMPTED
from gpustall.core.text import command, escape_unprintable, join_shell_words
from gpustall.doctor.inventory import SLURM_JOB, SLURM_NODE, ObjectId
from gpustall.doctor.printer import format_absence_lines, format_failure_lines, format_origin
from gpustall.domain.findings import Finding
from gpustall.engine.grouping import FindingTree
from gpustall.why.headline import build_headline, fit_summary_line
from gpustall.why.states import get_owning_job, list_pods
from gpustall.why.unchecked import list_relevant_sources

if TYPE_CHECKING:
    from gpustall.why.result import WhyResult

_MAX_POD_UIDS = 100
_ACCESS_HINT = (
    "You may not read the whole cluster, so this answer may be incomplete. If the cluster runs the gpustall exporter, "
    "ask it instead: add --server with its URL."
)


def build_report(why_result: WhyResult) -> dict[str, Any]:
    result, subject = why_result.doctor_result, why_result.subject
    sources, forbidden = list_relevant_sources(why_result), result.forbidden_commands
    conclusion, detail = build_headline(why_result)
    is_explained = why_result.chains or why_result.status.state.is_healthy
    inspect_commands = _list_inspect_commands(subject) if subject and not is_explained else []
    return {
        "summary_line": why_result.summary_line,
        "explanation": why_result.explanation,
        "headline": [fit_summary_line(why_result.summary_line, why_result.title, conclusion), conclusion],
        "detail": detail,
        "related_indexes": [
            index for index, item in enumerate(why_result.other_findings) if not _is_stated(item, why_result)
        ],
        "chains": [
            {
                "nearest_index": chain.findings.index(chain.nearest),
                "qualifiers": [FindingTree(item).format_qualifiers(result.diagnosis.time) for item in chain.findings],
            }
            for chain in why_result.chains
        ],
        "inspect_commands": [
            escape_unprintable(result.kubectl_target.add_flags(item))
            for item in inspect_commands
            if not forbidden.is_forbidden(item)
        ],
        "candidate_arguments": list(map(_format_arguments, why_result.candidates)),
        "failed_sources": format_failure_lines(sources),
        "absent_sources": format_absence_lines(sources),
        "access_hint": _ACCESS_HINT if forbidden.hides_cluster and not why_result.status.state.is_healthy else "",
        "failed_pod_uids": _list_failed_pod_uids(why_result),
        "origin": format_origin(result),
    }


def _format_arguments(object_id: ObjectId) -> str:
    namespace_flag = ("-n", object_id.namespace) if object_id.namespace else ()
    return escape_unprintable(join_shell_words(object_id.kubectl_name, *namespace_flag))


def _is_stated(finding: Finding, why_result: WhyResult) -> bool:
    """Returns whether the summary or a warning already gives what the related `finding` would."""
    text = " ".join([why_result.status.reason, *why_result.warnings])
    if finding.cause in (PREEMPTED, EVICTED, NODE_DRAINED):
        return ("preempted" if finding.cause is PREEMPTED else "evicted") in text
    if finding.cause in (NONZERO_EXIT, OUT_OF_MEMORY):
        pod_names = (name.rpartition("/")[2] for name in finding.objects if name.startswith("Pod/"))
        return not set(re.findall(r"[\w.-]*\w", text)).isdisjoint(pod_names)
    return finding.summary in text


def _list_failed_pod_uids(why_result: WhyResult) -> list[str]:
    """Returns UIDs by which a client can tell that it reads the logs of the same pods, in the same cluster."""
    inventory, subject = why_result.doctor_result.inventory, why_result.subject
    if subject is None or not subject.namespace or why_result.exit_code != 1:
        return []
    pods = list_pods(get_owning_job(subject, inventory), inventory)
    return sorted(pod.uid for pod in pods if pod.exits and pod.uid)[:_MAX_POD_UIDS]


def _list_inspect_commands(subject: ObjectId) -> list[str]:
    if subject.kind in (SLURM_JOB, SLURM_NODE):
        return [command("scontrol show {} {}", "job" if subject.kind == SLURM_JOB else "node", subject.name)]
    if not subject.namespace:
        return [command("kubectl describe {}", subject.kubectl_name)]
    return [command("kubectl -n {} describe {}", subject.namespace, subject.kubectl_name)]
