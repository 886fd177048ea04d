"""The query for lost GPU-hours under promtool. In most cases 8 GPUs are lost for 30 minutes, which is 4 GPU-hours."""

from collections import defaultdict
from dataclasses import dataclass, field

import pytest

from tests.real.test_rules import SHIPPED_RULES, run_rule_tests
from tests.support.manual import list_code_blocks
from tools.rules.promtool import format_values

BY_CAUSE_AND_NAMESPACE = list_code_blocks("docs/tasks/report-gpu-hours-lost.md", "promql")[0]
STEP, END = 15, 3600
CRASH = ("startup", "crash_loop", "ml")
DRIVER = ("admission", "nvml_init", "")
UNHEALTHY = ("capacity", "gpus_unallocatable", "")
HALF_HOUR_LOSSES = [(CRASH, 8, 600, 2400)]


@dataclass
class Replica:
    """One process, scraped every 30 seconds. `losses` are (attribution, GPUs, start, end), with times in seconds."""

    instance: str
    losses: list = field(default_factory=lambda: HALF_HOUR_LOSSES)
    started: int = 0
    ended: int = END
    source_down: range = range(0)
    job: str = "gpustall"
    has_process_metrics: bool = True

    def iter_samples(self):
        target = f'cluster="lab", job="{self.job}", instance="{self.instance}"'
        for time in range(self.started, self.ended, 30):
            if self.has_process_metrics:
                yield f"process_start_time_seconds{{{target}}}", time, self.started
            counters = defaultdict(int)
            for attribution, gpus, start, end in self.losses:
                labels = '{}, collector="{}", cause="{}", namespace="{}"'.format(target, *attribution)
                if start <= time < end:
                    yield f"gpustall_lost_gpus{{{labels}}}", time, gpus
                seconds = range(max(start, self.started), min(end, time + 1))
                if counted_seconds := sum(second not in self.source_down for second in seconds):
                    counters[labels] += gpus * counted_seconds
            yield from ((f"gpustall_lost_gpu_seconds_total{{{labels}}}", time, n) for labels, n in counters.items())


CASES = {
    "one replica, whose series is new": ([Replica("a")], {CRASH: 4}),
    "two replicas": ([Replica("a"), Replica("b")], {CRASH: 4}),
    "two replicas that are scraped at different times": (
        [Replica("a"), Replica("b", started=15)],
        {CRASH: 8 * 1815 / 3600},
    ),
    "each of two replicas restarts": (
        [Replica("a", ended=900), Replica("a", started=1200), Replica("b", ended=1500), Replica("b", started=1800)],
        {CRASH: 4},
    ),
    "a rolling update changes the instance": ([Replica("a", ended=1500), Replica("b", started=1200)], {CRASH: 4}),
    "the only replica is down for three minutes": ([Replica("a", ended=900), Replica("a", started=1080)], {CRASH: 3.6}),
    "a new replica attributes the same GPUs to another cause at first": (
        [
            Replica("a", [(UNHEALTHY, 8, 900, 1500), (DRIVER, 8, 1500, 2400)], started=900),
            Replica("b", [(DRIVER, 8, 600, 2400)]),
        ],
        {DRIVER: 4},
    ),
    "a loss that only one scrape sees": ([Replica("a", [(CRASH, 120, 590, 620)])], {CRASH: 1}),
    "a loss that returns, and another cause beside it": (
        [Replica("a", [(CRASH, 8, 300, 1200), (CRASH, 16, 2100, 3000), (DRIVER, 1, 600, 2400)])],
        {CRASH: 6, DRIVER: 0.5},
    ),
    "the source is down for 15 minutes": ([Replica("a", source_down=range(871, 1771))], {CRASH: 2}),
    "the older replica's source is down": (
        [Replica("a", source_down=range(871, 1771)), Replica("b", started=300)],
        {CRASH: 4},
    ),
    "two releases read one cluster": ([Replica("a"), Replica("b", job="second")], {CRASH: 4}),
    "process metrics are off": ([Replica(name, has_process_metrics=False) for name in "ab"], {CRASH: 4}),
    "nothing is lost": ([Replica("a", [])], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_one_query_gives_the_gpu_hours_lost(case, tmp_path):
    replicas, hours = CASES[case]
    table = defaultdict(dict)
    for selector, time, value in (sample for replica in replicas for sample in replica.iter_samples()):
        table[selector][time // STEP] = value
    inputs = [{"series": name, "values": format_values(samples, steps_per_scrape=2)} for name, samples in table.items()]
    expected = [
        {
            "labels": f'{{cause="{cause}"' + (f', namespace="{namespace}"}}' if namespace else "}"),
            "value": round(n * 3600),
        }
        for (_, cause, namespace), n in hours.items()
    ]
    check = {"expr": f"round(3600 * {BY_CAUSE_AND_NAMESPACE})", "eval_time": f"{END}s", "exp_samples": expected}
    test = {"interval": f"{STEP}s", "input_series": inputs, "promql_expr_test": [check]}
    run_rule_tests(tmp_path, SHIPPED_RULES, "accounting", [test], evaluation_interval=f"{STEP}s")
