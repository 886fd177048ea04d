import sys
import tracemalloc
from collections import Counter

import pytest

from gpustall.domain.objects import compact_mapping


def make_mapping(prefix, key_count):
    return {f"{prefix}/{key_count}/{index}": index for index in range(key_count)}


def measure_allocated_bytes(function, mappings):
    """Returns the memory that the results of `function` retain. Unlike `sys.getsizeof`, it counts shared tables."""
    tracemalloc.start()
    try:
        before, _ = tracemalloc.get_traced_memory()
        results = [function(mapping) for mapping in mappings]
        after, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert results == mappings
    return after - before


@pytest.mark.parametrize("key_count", [0, 1, 5, 6, 10, 11, 21, 22, 28, 29, 30, 31, 40, 42, 43, 86, 200])
def test_compact_mapping_is_equal_and_never_larger(key_count):
    mapping = make_mapping("size", key_count)
    # CPython sizes the first 30 instances of a class differently from the later ones.
    for _ in range(40):
        result = compact_mapping(mapping)
        assert list(result.items()) == list(mapping.items())
        assert sys.getsizeof(result) <= sys.getsizeof(mapping)


@pytest.mark.parametrize("key_count", [1, 8, 20, 29])
def test_compact_mapping_saves_memory_for_repeated_keys(key_count):
    mappings = [make_mapping("repeated", key_count)] * 2000
    assert measure_allocated_bytes(compact_mapping, mappings) < 0.65 * measure_allocated_bytes(dict, mappings)


def test_compact_mapping_allocates_no_shared_table_for_unique_keys():
    # The margin is for the cache of key tuples, which is bounded.
    mappings = [make_mapping(f"unique-{index}", 8) for index in range(10_000)]
    assert measure_allocated_bytes(compact_mapping, mappings) < 1.25 * measure_allocated_bytes(dict, mappings)


@pytest.mark.parametrize("key_count", [0, 3, 40])
def test_compact_mapping_returns_independent_plain_dicts(key_count):
    mapping = Counter(make_mapping("independent", key_count))
    results = [compact_mapping(mapping) for _ in range(3)]
    results[1]["added"] = 1
    assert [type(result) for result in results] == [dict] * 3
    assert results[0] == results[2] == make_mapping("independent", key_count)
    assert "added" not in mapping
