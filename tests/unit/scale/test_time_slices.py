import asyncio
import gc
import weakref

from benchmarks.inputs.clusters import StormCluster
from benchmarks.inputs.harness import create_harness
from gpustall.core import cooperative, gc_tuning
from gpustall.core.clock import ManualClock
from gpustall.core.supervisor import run_readers
from gpustall.domain.pods import PODS
from gpustall.domain.snapshot import Snapshot
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import AnonymousCredentials
from gpustall.kube.watch import Watch
from tests.support.builders import make_pod
from tests.support.faulty_api import FaultyApi
from tests.support.polling import wait_until_async


async def test_a_first_diagnosis_lets_other_tasks_run_and_blocks_writers(monkeypatch):
    monkeypatch.setattr(cooperative, "TIME_SLICE_SECONDS", 0)
    cluster = StormCluster(1500, 50)
    monitor = create_harness(cluster).monitor
    diagnosis_task, slice_count = asyncio.create_task(monitor.get_current_diagnosis()), 0
    await asyncio.sleep(0)
    while not diagnosis_task.done():
        assert monitor.lock.locked()
        slice_count += 1
        await asyncio.sleep(0)

    assert slice_count > len(diagnosis_task.result().findings) > cluster.rejected
    assert diagnosis_task.result().document == create_harness(cluster).diagnose().document


async def test_cycles_that_have_reached_the_oldest_generation_are_still_freed(monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    monkeypatch.setattr(gc_tuning, "FULL_COLLECTION_INTERVAL", 0.01)
    thresholds = gc.get_threshold()
    with gc_tuning.schedule_full_collections(lambda: True):
        await wait_until_async(gc.get_freeze_count)
        for _ in range(2):
            cycle = Cycle()
            reference = weakref.ref(cycle)
            gc.collect()
            del cycle
            await wait_until_async(lambda reference=reference: reference() is None)
    assert gc.get_threshold() == thresholds


async def test_what_was_loaded_at_start_up_is_left_out_of_full_passes(monkeypatch):
    monkeypatch.setattr(gc_tuning, "FULL_COLLECTION_INTERVAL", 0.01)
    store, calls = [], []
    with gc_tuning.schedule_full_collections(lambda: calls.append(1) or bool(store)):
        await wait_until_async(lambda: len(calls) > 1)
        store.append([])
        assert any(tracked is store[0] for tracked in gc.get_objects())
        await wait_until_async(lambda: not any(tracked is store[0] for tracked in gc.get_objects()))


async def test_a_watch_changes_its_store_only_between_diagnoses():
    store, lock = Snapshot(ManualClock(0)).get_store(PODS), asyncio.Lock()
    async with FaultyApi().serve() as api, KubeClient(AnonymousCredentials(api.url)) as client:
        api.state.put(make_pod("listed", "a"))
        written_under_lock = []
        store.subscribe(lambda *_: written_under_lock.append(lock.locked()))
        async with run_readers([Watch(client, PODS, store, "", lock=lock)]):
            await wait_until_async(lambda: api.watches)
            watched = make_pod("watched", "a")
            api.state.put(watched)
            api.state.delete(watched)
            await wait_until_async(lambda: len(written_under_lock) == 3)
    assert all(written_under_lock)
