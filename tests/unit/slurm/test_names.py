from gpustall.domain.slurm_names import LEGACY, NATIVE, LabelMatcher, find_retired_name, is_slurm_series
from gpustall.domain.slurm_names.native import NATIVE_NAME
from gpustall.domain.slurm_names.normalised import MAPPINGS
from gpustall.domain.slurm_names.unmapped import UNMAPPED
from tests.support.slurm_harness import MIXED, read_bodies


def test_the_table_has_every_family_that_slurmctld_writes_in_its_order():
    for endpoint, body in read_bodies(MIXED).items():
        written = [line.split()[2] for line in body.decode().splitlines() if line.startswith("# TYPE")]
        assert [name for name, family in NATIVE.items() if family.endpoint == endpoint] == written


def test_every_native_family_has_a_mapping_or_a_reason_and_not_both():
    mapped_names = {mapping.expression for mapping in MAPPINGS} & set(NATIVE)
    assert mapped_names ^ set(UNMAPPED) == set(NATIVE)


def test_every_legacy_expression_is_over_its_endpoints_families():
    for row in LEGACY:
        assert {NATIVE[name].endpoint for name in NATIVE_NAME.findall(row.expression)} == {row.endpoint} - {""}


def test_a_replacement_carries_the_matchers_over_under_their_new_names():
    row, alice = find_retired_name("slurm_user_pending_jobs"), [LabelMatcher("user", "=", 'a"b')]
    assert (
        row.build_native_query(alice)
        == r'slurm_user_jobs_pending{username="a\"b"} - slurm_user_jobs_hold{username="a\"b"}'
    )
    assert row.build_normalised_query(alice) == r'gpustall_slurm_user_unheld_pending_jobs{username="a\"b"}'
    memory = find_retired_name("slurm_node_mem_total").build_normalised_query(
        [LabelMatcher("node", "=~", "g.*"), LabelMatcher("status", "=", "")]
    )
    assert memory == 'gpustall_slurm_node_memory_bytes{slurm_node=~"g.*"} / 1048576'


def test_a_name_that_slurmctld_serves_is_not_retired():
    assert find_retired_name("slurm_partition_jobs_pending") is None
    assert find_retired_name("slurm_cpus_other").build_native_query() is None
    assert is_slurm_series("gpustall_slurm_jobs") and not is_slurm_series("gpustall_keda_ready")
