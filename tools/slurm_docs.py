"""Rewrites the tables in docs/slurm-names.md from the name table: `python -m tools.slurm_docs`."""

from collections.abc import Sequence

from gpustall.domain.slurm_names import ENDPOINTS, LEGACY, NATIVE, LegacyName, build_normalised_query
from gpustall.domain.slurm_names.native import NativeFamily
from gpustall.domain.slurm_names.normalised import MAPPINGS
from gpustall.domain.slurm_names.unmapped import UNMAPPED
from tools.markdown import GeneratedPages, format_code, format_section

EXPORTERS = {
    "slinky-0.3-0.4": "Slinky slurm-exporter 0.3 and 0.4",
    "slinky-0.1-0.2": "Slinky slurm-exporter 0.1 and 0.2",
    "vpenso-0.20": "vpenso's prometheus-slurm-exporter 0.20",
}


def _build_native_row(family: NativeFamily) -> Sequence[str]:
    defects = {mapping.defect.value for mapping in MAPPINGS if mapping.expression == family.name and mapping.defect}
    notes = ["From 26.05." if family.since == "26.05" else "", UNMAPPED.get(family.name, ""), *sorted(defects)]
    query = None if family.name in UNMAPPED else build_normalised_query(family.name)
    return format_code(family.name), format_code(query) or "none", " ".join(filter(None, notes))


def _build_legacy_row(row: LegacyName) -> Sequence[str]:
    served = "yes" if row.is_served else "native owns it" if row.name in NATIVE else "no"
    return (
        format_code(row.name),
        served,
        row.mapping,
        format_code(row.build_native_query()),
        format_code(row.build_normalised_query()),
        row.note,
    )


def _format_native_tables() -> str:
    return "".join(
        format_section(
            f"/metrics/{endpoint}",
            ("Native", "Normalised", "Notes"),
            [_build_native_row(family) for family in NATIVE.values() if family.endpoint == endpoint],
        )
        for endpoint in ENDPOINTS
    )


def _format_legacy_tables() -> str:
    columns = ("Old name", "Served", "Match", "Over native names", "Over normalised names", "What differs")
    return "".join(
        format_section(title, columns, [_build_legacy_row(row) for row in LEGACY if row.exporter == exporter])
        for exporter, title in EXPORTERS.items()
    )


PAGES = GeneratedPages(
    "tools.slurm_docs", {"docs/slurm-names.md": lambda: _format_native_tables() + _format_legacy_tables()}
)

if __name__ == "__main__":
    PAGES.write()
