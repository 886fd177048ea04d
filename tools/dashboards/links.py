"""Links from tiles and table cells. Grafana carries the time range and variables over only if the URL names them."""

from tools.dashboards.stages import STAGES

# A table puts this in an empty namespace or node cell, so that the cell's link selects every value.
ALL = "All"
_CELL = "${__value.raw:percentencode}"
_CONTEXT = "&".join(
    ["${__url_time_range}", *(f"${{{name}:queryparam}}" for name in ("datasource", "cluster", "job", "instance"))]
)

type Link = dict[str, str | bool]


def build_page_link(page: str) -> Link:
    return {
        "title": "Open the stage's dashboard",
        "url": f"/d/gpustall-{page}?${{__url_time_range}}&${{__all_variables}}",
    }


def get_stage_path(stage: str) -> str:
    """Returns a Stage cell's raw value, which is also its link. Grafana ignores the part after the uid."""
    return f"{STAGES[stage].page}/{stage}"


def _build_selection_link(page: str, variable: str) -> Link:
    return {"title": f"Show this {variable}", "url": f"/d/gpustall-{page}?{_CONTEXT}&var-{variable}={_CELL}"}


def _build_status_page_link(parameter: str) -> Link:
    url = f"${{status_page:raw}}/?{parameter}={_CELL}"
    return {"title": "Show evidence and fixes on the status page", "url": url, "targetBlank": True}


CELL_LINKS = {
    "stage": build_page_link("${__value.raw}"),
    "namespace": _build_selection_link("overview", "namespace"),
    "node": _build_selection_link("nodes", "node"),
    "partition": _build_selection_link("slurm", "partition"),
    "cause": _build_status_page_link("cause"),
    **dict.fromkeys(
        ("workload", "affected", "name", "queue", "cluster_queue", "nodeset"), _build_status_page_link("q")
    ),
}
