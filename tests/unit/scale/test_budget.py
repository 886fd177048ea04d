import gc
from types import FunctionType, ModuleType

from benchmarks.inputs.clusters import ChurnCluster, HealthyCluster
from benchmarks.inputs.harness import create_harness, replay_steps
from benchmarks.measurement import count_series, sum_series
from gpustall.collectors.admission import history


def count_references(root):
    """Returns the number of references reachable from `root`, excluding module caches, which have their own limits."""
    seen, stack, count = {id(root)}, [root], 0
    while stack:
        for child in gc.get_referents(stack.pop()):
            count += 1
            if id(child) not in seen and not isinstance(child, type | ModuleType | FunctionType):
                seen.add(id(child))
                stack.append(child)
    return count


def test_a_healthy_cluster_of_500_nodes_gives_at_most_10_000_series():
    diagnosis = create_harness(HealthyCluster(10_000, 500)).diagnose()
    exposition = diagnosis.render_exposition()
    assert not diagnosis.findings
    assert sum_series(exposition, "gpustall_scale_in_workloads") == sum_series(exposition, "gpustall_keda_ready") == 500
    assert count_series(exposition) <= 10_000


def test_state_and_series_level_off_over_pods_of_ever_new_workloads(monkeypatch):
    monkeypatch.setattr(history, "MAX_DELETED_UIDS", 50)
    monkeypatch.setattr("gpustall.engine.history.MAX_ENDED_FINDINGS", 20)
    cluster, pods_per_round = ChurnCluster(40, 2), 200
    harness = create_harness(cluster)
    sizes = []
    for round in range(12):
        replay_steps(harness, cluster, range(round * pods_per_round + 1, (round + 1) * pods_per_round + 1))
        harness.clock.advance(100)
        exposition = harness.diagnose().render_exposition()
        sizes.append((count_references(harness), count_series(exposition)))

    assert sum_series(exposition, "gpustall_admission_rejections_total") == cluster.count_rejections(
        12 * pods_per_round
    )
    (early_entries, early_series), (late_entries, late_series) = sizes[5], sizes[-1]
    assert late_series == early_series
    # A leak of one entry for each pod of any one shape would add 300.
    assert late_entries - early_entries < 100
