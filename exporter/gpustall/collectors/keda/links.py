"""Links a scaler's secondary failures to its primary one, and a stopped operator to its pod."""

from gpustall.collectors.keda import causes
from gpustall.domain.findings import Finding
from gpustall.domain.links import BLAMED, SAME_OBJECT, FindingMatcher, Link

_DEPENDENT_CAUSES = (causes.FALLBACK.name, causes.HPA_FAILING.name)


def _is_independent_failure(finding: Finding) -> bool:
    return finding.cause not in causes.NOT_BLOCKING and finding.cause.name not in _DEPENDENT_CAUSES


LINKS = (
    Link(FindingMatcher("keda", ("fallback",)), FindingMatcher("keda"), BLAMED),
    Link(
        FindingMatcher("keda", ("hpa_failing", "stuck_at_zero", "stuck_paused")),
        FindingMatcher("keda", ("operator_down",)),
        SAME_OBJECT,
    ),
    # A scaler falls back, and its HPA gets no metric, whatever else keeps it from working.
    Link(
        FindingMatcher("keda", _DEPENDENT_CAUSES),
        FindingMatcher("keda", where=_is_independent_failure),
        SAME_OBJECT,
        priority=-1,
    ),
    *(
        Link(FindingMatcher("keda", ("operator_down",)), FindingMatcher(name), BLAMED)
        for name in ("scheduling", "startup")
    ),
)
