"""Builders and recordings of Slurm's JSON, and a harness that runs the collector with a fake clock."""

import json

from gpustall.collectors.slurm_queue.collector import SlurmQueueCollector
from gpustall.domain.slurm_rest_settings import SlurmQueueSettings
from tests.support.harness import CollectorHarness, parse_timestamp
from tests.support.recordings import get_recording_path, list_recordings, read_recording

NOW = int(parse_timestamp("2026-01-05T12:00:00Z"))
LISTS = ("jobs", "nodes", "partitions")
SCENARIOS = [path.parent.name for path in list_recordings("slurmrestd/recordings/*/answers.json")]
_PLAIN_INTEGERS = ("restart_cnt", "association_id")
DEMAND_METRIC_PREFIX = "gpustall_slurm_partition_demand_"


def get_scenario_file(scenario, name):
    return get_recording_path(f"slurmrestd/recordings/{scenario}/{name}")


def read_scenario_file(scenario, name):
    return read_recording(get_scenario_file(scenario, name))


def read_expected_causes(scenario):
    return json.loads(read_scenario_file(scenario, "answers.json"))


def make_number(value):
    return {"set": True, "infinite": False, "number": value}


def make_job(job_id, reason="Resources", *, state="PENDING", partition="gpu", waited=60, **fields):
    fields = {"eligible_time": NOW - waited, "submit_time": NOW - waited, "cpus": 1} | fields
    fields = {
        name: make_number(v) if isinstance(v, int) and name not in _PLAIN_INTEGERS else v for name, v in fields.items()
    }
    return {"job_id": job_id, "job_state": [state], "state_reason": reason, "partition": partition, **fields}


def make_slurm_node(name, state="MIXED", reason="", *, partitions=("gpu",), gres="gpu:h100:4", **fields):
    size = {"cpus": 16, "real_memory": 64000, "gres": gres}
    return {"name": name, "state": state.split("+"), "reason": reason, "partitions": partitions} | size | fields


def make_partition(name, size, state="UP", **maximums):
    limits = {limit: make_number(value) for limit, value in maximums.items()}
    return {"name": name, "partition": {"state": [state]}, "nodes": {"total": size}, "maximums": limits}


def make_document(key, items):
    return json.dumps({key: items, "last_update": make_number(NOW)}).encode()


class SlurmQueueHarness(CollectorHarness):
    def __init__(self, *other_collectors, url=None, is_continuous=True, **settings):
        rest_settings = SlurmQueueSettings(url=url, **settings)
        super().__init__(SlurmQueueCollector, *other_collectors, settings=[rest_settings], is_continuous=is_continuous)
        self.collector = self.collectors[0]

    def load(self, *files):
        try:
            for content in files:
                assert self.collector.slot_reader.can_load(content[:65536])
                self.collector.slot_reader.load([content[:7], content[7:]])
        finally:
            self.collector.slot_reader.finish_loading()
        return self

    def replay(self, scenario, names=LISTS):
        return self.load(*(read_scenario_file(scenario, f"{name}.json") for name in names))

    def load_objects(self, jobs, nodes, partitions=None):
        partitions = partitions or [make_partition("gpu", len(nodes))]
        return self.load(*map(make_document, LISTS, (jobs, nodes, partitions), strict=True))

    @property
    def poller(self):
        return self.collector.slot_reader.create_readers(None)[0]

    async def refresh(self):
        await self.poller.read_once()
        return self

    def get_findings_by_object(self, kind):
        """Returns the finding for each object of `kind`, and asserts that no object has two."""
        pairs = [
            (reference.removeprefix(f"{kind}//"), finding)
            for finding in self.diagnose().findings
            for reference in finding.objects
            if reference.startswith(f"{kind}//") and finding.cause.collector == "slurm_queue"
        ]
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    def get_causes(self, kind="SlurmJob"):
        return {name: finding.cause.name for name, finding in self.get_findings_by_object(kind).items()}

    def get_demand(self, name="gpu"):
        scrape = self.scrape()
        return tuple(
            scrape.get_value(DEMAND_METRIC_PREFIX + unit, partition=name) for unit in ("jobs", "nodes", "gpus")
        )

    def get_scaling_signal(self, name="gpu"):
        """Returns the desired node count of the partition `name`, and whether it is an estimate."""
        scrape = self.scrape()
        return tuple(
            scrape.get_value(f"gpustall_slurm_partition_{suffix}", partition=name)
            for suffix in ("desired_nodes", "demand_estimated")
        )

    def get_source_states(self):
        return [source.state.value for source in self.collector.list_sources()]
