import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.metrics_core import Metric as Family

from gpustall.core.exposition import ExpositionFormat, build_families_block, build_series_block
from gpustall.core.metrics import declare_counter, declare_gauge

METRICS = [
    declare_gauge("pods", 'A "help" with \\.', "node", "cause"),
    declare_counter("events_total", "Events.", "a"),
    declare_gauge("x", "X."),
]
TEXTS = st.text(st.sampled_from('a{}0%\\"\n é'), max_size=6)
VALUES = st.one_of(st.integers(0, 2**63), st.floats().filter(bool))


@pytest.mark.parametrize("format", ExpositionFormat)
@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
@given(data=st.data())
def test_the_quick_renderer_writes_the_same_bytes_as_prometheus_client(format, metric, data):
    series = data.draw(st.dictionaries(st.tuples(*[TEXTS] * len(metric.labels)), VALUES, max_size=4))
    family = Family(metric.name.removesuffix("_total"), metric.help, metric.type)
    for key, value in series.items():
        family.add_sample(metric.name, dict(zip(metric.labels, key, strict=True)), value)
    assert build_series_block(metric, series).get_plain(format) == build_families_block(lambda: [family]).get_plain(
        format
    )
