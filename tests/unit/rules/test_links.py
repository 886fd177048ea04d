"""The links on which alert suppression depends, and the similar findings that must stay unlinked."""

import msgspec
import pytest

from gpustall.collectors.registry import load_collector_types
from gpustall.core.cooperative import run_sync
from gpustall.domain.findings import Finding, Outlook, Severity
from gpustall.domain.links import SLURM_METRICS
from gpustall.domain.pods import PODS
from gpustall.engine.links import resolve_links
from tests.support.builders import make_pod

COLLECTORS = {collector.name: collector for collector in load_collector_types()}
LINKS = [link for collector in COLLECTORS.values() for link in collector.links]
POD = {"objects": ["Pod/ml/train-0"]}


def make_finding(name, severity=Severity.WARNING, **fields):
    collector, cause_name = name.split("/")
    (cause,) = (cause for cause in COLLECTORS[collector].causes if cause.name == cause_name)
    return Finding(cause=cause, severity=severity, summary="", **fields)


def make_scaler_finding(cause, name="amber", **fields):
    return make_finding(f"keda/{cause}", subject=name, objects=[f"ScaledObject/slurm/{name}"], **fields)


def make_unhandled_pod_finding(scheduler):
    pod = PODS.convert(msgspec.convert(make_pod("train-0", "ml", schedulerName=scheduler), PODS.wire_type))
    return make_finding("scheduling/no_scheduler", waiting_pods=[pod])


def find_cause_id(effect, *others):
    return run_sync(resolve_links([effect, *others], LINKS)).get(effect.id)


BROKEN_NODE = make_finding("capacity/node_not_ready", node="a", objects=["Node//a"])
BROKEN_DRIVER = make_finding("admission/nvml_init", Severity.CRITICAL, node="a")
DEAD_KUEUE = make_finding("kueue/queue_controller_down")
DEAD_SLURMCTLD = make_finding("slurm/controller_down", Severity.CRITICAL)
STALLED_VOLCANO = make_finding("volcano/scheduler_stalled", Severity.CRITICAL)


@pytest.mark.parametrize(
    ("cause", "effect", "unrelated"),
    [
        (
            BROKEN_DRIVER,
            make_finding("admission/no_healthy_devices", node="a"),
            make_finding("admission/no_healthy_devices", node="b"),
        ),
        (
            BROKEN_DRIVER,
            make_finding("admission/device_plugin_error", node="a"),
            make_finding("admission/insufficient_cpu", node="a"),
        ),
        (
            DEAD_SLURMCTLD,
            make_scaler_finding("query_empty", blames=frozenset([SLURM_METRICS])),
            make_scaler_finding("query_empty"),
        ),
        (
            DEAD_KUEUE,
            make_finding("kueue/queue_missing"),
            make_finding("kueue/queue_stopped", outlook=Outlook.DELIBERATE),
        ),
        (STALLED_VOLCANO, make_unhandled_pod_finding("volcano"), make_unhandled_pod_finding("yunikorn")),
        (STALLED_VOLCANO, make_finding("volcano/gang_stuck"), make_finding("volcano/pod_creation_refused")),
        *(
            (
                make_finding("startup/image_not_found", **POD),
                make_finding(name, blames=frozenset(POD["objects"])),
                make_finding(name, blames=frozenset(["Pod/ml/other"])),
            )
            for name in ("creation/volcano_controller_down", "volcano/scheduler_stalled", "volcano/log_silent")
        ),
        (
            BROKEN_NODE,
            make_finding("volcano/gang_stuck", blames=frozenset(["Node//a"])),
            make_finding("volcano/gang_stuck", blames=frozenset(["Node//b"])),
        ),
    ],
    ids=lambda finding: finding.cause.name,
)
def test_a_cause_explains_its_effect_and_not_a_similar_finding(cause, effect, unrelated):
    assert find_cause_id(effect, cause) == cause.id
    assert find_cause_id(unrelated, cause) is None


def test_an_autoscalers_refusal_is_an_effect_only_if_the_pod_waits_for_a_broken_node():
    refusal = make_finding("provisioning/no_node_type_fits", **POD)
    pod = make_finding("scheduling/node_not_ready", **POD, blames=frozenset(["Node//a"]))
    assert find_cause_id(refusal, pod, BROKEN_NODE) == pod.id
    assert find_cause_id(refusal, pod) is None
    assert find_cause_id(pod, refusal) == refusal.id


def test_an_unrecognised_refusal_is_not_the_cause_of_ordinary_queueing():
    pod = make_finding("scheduling/dra", Severity.INFO, **POD)
    assert find_cause_id(pod, make_finding("provisioning/unknown", Severity.INFO, **POD)) is None
    assert find_cause_id(pod, make_finding("provisioning/unknown", **POD)) is not None


def test_a_probes_finding_is_the_root_of_the_chain_of_its_nodes_effects():
    probe = make_finding("nvml/nvml_init", Severity.CRITICAL, node="a")
    runtime = make_finding("startup/gpu_runtime_failed", node="a", explains=frozenset({"driver failure"}))
    lost_gpus = make_finding("capacity/gpus_unallocatable", node="a")
    assert run_sync(resolve_links([probe, BROKEN_DRIVER, runtime, lost_gpus], LINKS)) == {
        runtime.id: probe.id,
        BROKEN_DRIVER.id: runtime.id,
        lost_gpus.id: runtime.id,
    }
    assert find_cause_id(BROKEN_DRIVER, probe) == probe.id
    assert find_cause_id(BROKEN_DRIVER, make_finding("nvml/reset_required", Severity.WARNING, node="a")) is None
