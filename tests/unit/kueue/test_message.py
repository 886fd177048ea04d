import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.collectors.kueue.message import Blocker, parse_flavor_message
from tests.unit.kueue.builders import format_quota_too_small, format_unassigned

NAMES = st.sampled_from(["main", "a100", "default-flavor", "h100.spot", "0", "flavor", "topology"])
RESOURCES = st.sampled_from(["cpu", "memory", "nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "hugepages-2Mi"])
AMOUNTS = st.sampled_from(["1", "64", "500m", "1536Mi", "2k"])
FORMS = {
    "insufficient unused quota for {r} in flavor {f}, {n} more needed": Blocker.IN_USE,
    "insufficient unused quota in cohort for {r} in flavor {f}, {n} more needed": Blocker.COHORT,
    "borrowing limit for {r} in flavor {f} exceeded": Blocker.COHORT,
    "insufficient quota for {r} in flavor {f} in ClusterQueue": Blocker.TOO_SMALL,
    "insufficient quota for {r} in flavor {f}, request > maximum capacity ({n} > {n})": Blocker.TOO_SMALL,
    "insufficient quota for {r} in flavor {f}, previously considered podsets requests (0) "
    "+ current podset request ({n}) > maximum capacity ({n})": Blocker.TOO_SMALL,
    "untolerated taint {{spot true NoSchedule <nil>}} in flavor {f}": Blocker.TAINT,
    "untolerated taint &Taint{{Key:a,Value:,Effect:NoSchedule,TimeAdded:<nil>,}} in flavor {f}": Blocker.TAINT,
    "flavor {f} doesn't match node affinity": Blocker.AFFINITY,
    "flavor {f} not found": Blocker.FLAVOR_MISSING,
    "resource {r} unavailable in ClusterQueue": Blocker.NOT_COVERED,
    'Flavor "{f}" does not support TopologyAwareScheduling': Blocker.FLAVOR_UNSUITED,
    'topology "t" allows to fit only 2 out of 3 pod(s)': Blocker.TOPOLOGY,
    'topology "t" doesn\'t allow to fit any of 3 pod(s). Total nodes: 4; excluded: affinity: 1, resource "cpu": 3': (
        Blocker.TOPOLOGY
    ),
    "a new reason about {f}": Blocker.UNKNOWN,
}
REASONS = st.builds(
    lambda form, f, r, n: (form.format(f=f, r=r, n=n), FORMS[form]),
    st.sampled_from(list(FORMS)),
    NAMES,
    RESOURCES,
    AMOUNTS,
)
ENDINGS = st.sampled_from(["", ". Pending the preemption of 2 workload(s)", ". Preempted 1 workload(s)"])


@given(st.dictionaries(NAMES, st.lists(REASONS, min_size=1, max_size=5), min_size=1, max_size=3), ENDINGS)
def test_every_reason_of_every_pod_set_is_recovered(pod_sets, ending):
    # Kueue sorts a pod set's reasons.
    pod_sets = {name: sorted(reasons, key=lambda reason: reason[0]) for name, reasons in pod_sets.items()}
    message = "; ".join(
        format_unassigned(*(text for text, _ in pod_set_reasons), pod_set=name)
        for name, pod_set_reasons in pod_sets.items()
    )
    parsed = parse_flavor_message(message + ending)
    assert {name: [(reason.text, reason.blocker) for reason in reasons] for name, reasons in parsed.items()} == pod_sets


@given(st.text(), st.integers(0, 200))
def test_any_text_after_a_cut_reason_is_kept(text, length):
    body = format_quota_too_small()[:length] + text
    assert ", ".join(reason.text for reason in parse_flavor_message(format_unassigned(body))["main"]).startswith(
        body.rstrip(", .\n")
    )


@pytest.mark.parametrize(
    "message", ["", "ClusterQueue a is inactive", "error: " + format_unassigned(format_quota_too_small())]
)
def test_other_messages_have_no_reasons(message):
    assert parse_flavor_message(message) == {}


def test_the_request_includes_the_previous_pod_sets():
    (reason,) = parse_flavor_message(format_unassigned(format_quota_too_small(requested=3, previous=2, maximum=4)))[
        "main"
    ]
    assert (reason.requested, reason.maximum) == (5000, 4000)
