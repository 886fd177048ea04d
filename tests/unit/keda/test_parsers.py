import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.collectors.keda.prometheus_response import parse_query_response
from gpustall.collectors.keda.promql import parse_query
from gpustall.collectors.keda.retired_names import correct_query
from gpustall.core.http import Response
from gpustall.core.sources import SourceError
from tests.support.keda_harness import (
    create_file_harness,
    make_failed_check,
    make_scaled_object,
    make_trigger,
    set_demand,
)

UNHELD = "slurm_partition_jobs_pending{0} - slurm_partition_jobs_hold{0}"
FRAGMENTS = [
    *"{}[]()\"'`\\#,=~!<> \n|.*@:/",
    "by",
    "offset",
    "5m",
    "partition",
    "slurm_partition_pending_jobs",
    "http://",
]
texts = st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)
values = st.recursive(
    st.none() | st.floats() | st.sampled_from(["1", "NaN", "x", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["metric", "value"]), inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ('sum by (a) (rate(x{l="}y"}[5m] offset 1h)) / on(b) group_left(c) z:w', ["x", "z:w"]),
        ("sum(x) without (a) > bool 1e3 # y", ["x"]),
        ('label_replace({"x", a="b"}, "y", "$1", "z", "(.*)")', ["x"]),
    ],
)
def test_only_metric_names_are_selectors(query, names):
    assert [selector.name for selector in parse_query(query).selectors] == names


@pytest.mark.parametrize(
    ("query", "corrected"),
    [
        ('slurm_partition_pending_jobs{partition="a"}', UNHELD.format('{partition="a"}')),
        ("2 * slurm_partition_pending_jobs", f"2 * ({UNHELD.format('')})"),
        ("max_over_time(slurm_partition_pending_jobs[5m])", f"max_over_time(({UNHELD.format('')})[5m:])"),
        ("slurm_partition_pending_jobs offset 5m > 1", f"({UNHELD.format(' offset 5m')}) > 1"),
        ("max_over_time(slurm_jobs_pending_total[5m])", "max_over_time(slurm_jobs_pending[5m])"),
        ('{__name__="slurm_jobs_pending_total"}', "slurm_jobs_pending"),
        (
            'slurm_jobs_pending_total + up{job="slurm_jobs_pending_total"}',
            'slurm_jobs_pending + up{job="slurm_jobs_pending_total"}',
        ),
        ("slurm_user_jobs_pending_total{userid='7',username=~`a\\d`}", 'slurm_user_jobs_pending{username=~"a\\\\d"}'),
        ("slurm_queue_pending_dependency", None),
    ],
)
def test_a_retired_name_is_replaced_and_the_rest_of_the_query_is_kept(query, corrected):
    assert correct_query(query).native == corrected


def test_a_name_that_slurmctld_serves_is_not_corrected():
    assert correct_query("slurm_partition_jobs_pending + slurm_partition_jobs") is None


@given(texts, texts)
def test_any_text_in_an_object_gives_valid_series_and_findings(query, text):
    keys = ("serverAddress", "threshold", "namespace", "queryParameters", "customHeaders", "ignoreNullValues")
    triggers = [
        make_trigger(query, **dict.fromkeys(keys, text)),
        make_trigger(f"slurm_jobs{{partition=~{json.dumps(text)}}}"),
    ]
    target = {"apiVersion": text, "kind": text, "name": query}
    harness = create_file_harness(make_scaled_object(make_failed_check(text), triggers=triggers, scaleTargetRef=target))
    set_demand(harness, train=(1, 1, 1))
    assert harness.scrape().get_value("gpustall_keda_blocked") == 1
    assert all(finding["summary"] for finding in harness.get_findings())


@given(st.sampled_from([200, 400]), st.binary() | values)
def test_any_response_is_parsed_or_raises_a_source_error(status, result):
    document = {"status": "success", "data": {"resultType": "vector", "result": result}}
    body = result if isinstance(result, bytes) else json.dumps(document).encode()
    with contextlib.suppress(SourceError):
        response = parse_query_response(Response(status, {}, body))
        assert (response.value is not None) == (response.outcome == "value")


@given(st.binary())
def test_any_saved_file_that_is_damaged_is_a_value_error(suffix):
    with pytest.raises(ValueError, match="saved KEDA answers"):
        create_file_harness().collectors[0].slot_reader.load([b'{"gpustall_keda_answers":1', suffix])
