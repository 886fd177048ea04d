"""The series of the workloads that use deletion costs."""

from collections.abc import Mapping

from gpustall.collectors.base import Report
from gpustall.collectors.scale_in import metrics
from gpustall.collectors.scale_in.assessment import Assessment
from gpustall.core.metrics import Labels


def add_workload_series(report: Report, assessments: Mapping[Labels, Assessment], *, has_totals: bool) -> None:
    with_known_activity = {
        labels: assessment
        for labels, assessment in assessments.items()
        if assessment.busy_pod_count or assessment.idle_pod_count
    }
    report.put_family(
        metrics.WITH_COST, {labels: assessment.pods_with_cost for labels, assessment in assessments.items()}
    )
    report.put_family(
        metrics.WITHOUT_COST, {labels: assessment.pods_without_cost for labels, assessment in assessments.items()}
    )
    report.put_family(
        metrics.DISTINCT_COSTS, {labels: assessment.distinct_cost_count for labels, assessment in assessments.items()}
    )
    report.put_family(
        metrics.BUSY, {labels: assessment.busy_pod_count for labels, assessment in with_known_activity.items()}
    )
    report.put_family(
        metrics.IDLE, {labels: assessment.idle_pod_count for labels, assessment in with_known_activity.items()}
    )
    if has_totals:
        safe_count = sum(not assessment.problems for assessment in with_known_activity.values())
        unsafe_count = sum(bool(assessment.problems) for assessment in assessments.values())
        report.set(metrics.WORKLOADS, safe_count, verdict="safe")
        report.set(metrics.WORKLOADS, unsafe_count, verdict="unsafe")
        report.set(metrics.WORKLOADS, len(assessments) - safe_count - unsafe_count, verdict="unjudged")
