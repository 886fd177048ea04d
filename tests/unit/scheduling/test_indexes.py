"""The node indexes give the same results as a linear scan of the nodes, after any sequence of changes."""

from hypothesis import given
from hypothesis import strategies as st

from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.bit_sliced_index import merge_masks
from gpustall.analysis.scheduling.node_table import NodeTable
from gpustall.domain.constraints import Requirement, Toleration
from gpustall.domain.nodes import NODES
from tests.support.builders import make_taint
from tests.support.scheduling_builders import create_scheduling_harness, make_worker_node

KEYS, VALUES = st.sampled_from("ab"), st.sampled_from(["", "1", "2", "x"])
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
NODE_CHANGES = st.lists(
    st.builds(
        make_worker_node,
        st.sampled_from("pqrs"),
        labels=st.dictionaries(KEYS, VALUES),
        taints=st.lists(st.builds(make_taint, KEYS, VALUES, st.sampled_from(EFFECTS)), max_size=3),
        cordoned=st.booleans(),
    ),
    max_size=8,
)
TOLERATIONS = st.builds(
    Toleration, KEYS | st.just(""), st.sampled_from(["Equal", "Exists", "Gt"]), VALUES, st.sampled_from(["", *EFFECTS])
)
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])


def satisfies_requirement(requirement, labels):
    if requirement.operator not in ("Gt", "Lt"):
        return requirement.matches(labels)
    value, (bound,) = labels.get(requirement.key, ""), requirement.values
    return value.isdigit() and bound.isdigit() and (value > bound if requirement.operator == "Gt" else value < bound)


@given(NODE_CHANGES, st.lists(TOLERATIONS, max_size=3), st.builds(Requirement, KEYS, OPERATORS, st.tuples(VALUES)))
def test_lookups_follow_the_nodes(changes, tolerations, requirement):
    harness = create_scheduling_harness([])
    table, nodes = NodeTable(harness.snapshot), harness.snapshot.get_store(NODES)
    for number, change in enumerate(changes):
        (harness.delete if number % 4 == 3 else harness.put)(NODES, change)
        matching = sorted(node.name for node in nodes if satisfies_requirement(requirement, node.labels))
        tainted = [
            node.name
            for node in nodes
            for t in taints.list_blocking_taints(node)
            if not taints.is_tolerated(t, tolerations)
        ]
        assert table.list_first_names(table.labels.select_matching(requirement), 9) == matching
        assert table.list_first_names(merge_masks(table.taints.select_untolerated(tolerations)), 9) == sorted(
            set(tainted)
        )
