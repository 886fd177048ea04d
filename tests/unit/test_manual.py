"""The manual agrees with the product."""

import re
import shlex
import subprocess

import pytest

from gpustall.cli.settings import list_commands
from gpustall.collectors.registry import load_collector_types
from gpustall.engine import health
from tests.support.doctor import run_cli
from tests.support.manual import PAGES, find_code_block, list_code_blocks
from tests.support.recordings import ROOT
from tools import reference, slurm_docs

HEADINGS = ["What it reports", "Sources and permissions", "How it decides", "Metrics and alerts", "Limits"]
GENERATED = {page: pages for pages in (reference.PAGES, slurm_docs.PAGES) for page in pages.tables}


@pytest.mark.parametrize("page", GENERATED)
def test_a_generated_page_is_what_make_generate_writes(page):
    assert (ROOT / page).read_text() == GENERATED[page].render_page(page)


def find_mentions(pattern):
    return {(page, match) for page in PAGES for match in re.findall(pattern, page.read_text())}


def test_every_link_leads_to_a_file():
    links = find_mentions(r"\]\((?!https?:|#)([^)#]+)")
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_every_dotted_flag_exists():
    flag_names = {option.name for command in list_commands() for option in command.options}
    flag_names.add("alertmanager.url")  # amtool's
    flags = find_mentions(r"--(?:no-)?([a-z-]+\.[a-z_.-]*[a-z])\b(?![.-]?[<*{])")
    assert flags and not [(page.name, flag) for page, flag in flags if flag not in flag_names]


def test_every_metric_exists():
    metric_names = {
        metric.name for collector in load_collector_types() for metric in (*collector.metrics, *health.METRICS)
    }
    names = find_mentions(r"(?<![\w:])(gpustall_[a-z_]*[a-z])(?![\w:])")
    assert names and not [
        (page.name, name) for page, name in names if name not in {*metric_names, "gpustall_save_format"}
    ]


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_to_a_section_leads_to_a_heading():
    links = find_mentions(r"\]\((?!https?:)([^)#]*)#([^)]+)\)")
    assert links and not [
        (page.name, path, anchor)
        for page, (path, anchor) in links
        if anchor not in list_anchors(page.parent / path if path else page)
    ]


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = {docs / link for link in re.findall(r"\]\(([^)#]+)", (docs / "README.md").read_text())}
    pages = {page for page in docs.rglob("*.md") if page.parent.name != "runbooks"}
    assert pages - listed == {docs / "README.md"}


@pytest.mark.parametrize("name", [collector.name for collector in load_collector_types()])
def test_each_collector_has_a_page_with_the_same_headings_and_is_in_the_readme(name):
    page = f"docs/collectors/{name}.md"
    assert re.findall(r"(?m)^(#+) (.+)", (ROOT / page).read_text()) == [("#", name), *(("##", h) for h in HEADINGS)]
    assert f"({page})" in (ROOT / "README.md").read_text()


def test_the_loop_that_saves_a_cluster_lists_every_kind_that_a_collector_declares():
    word_list = re.search(r"(?s)for kind in (.*?); do", find_code_block("docs/doctor.md", "> cluster.json"))[1]
    names = subprocess.check_output(["bash", "-c", f"echo {word_list}"], text=True).split()
    assert sorted(names) == sorted({kind.name for collector in load_collector_types() for kind in collector.kinds})


def normalize_output(text):
    """Returns `text` on one line, without its durations in minutes."""
    return " ".join(re.sub(r"\b\d+m\b", "DURATION", text).split())


@pytest.mark.parametrize(
    "example",
    list_code_blocks("README.md", "console")[0].split("$ gpustall ")[1:],
    ids=lambda example: example.split()[1],
)
def test_the_output_in_the_readme_is_what_why_prints(example):
    command, _, documented_output = example.partition("\n")
    excerpts = map(normalize_output, re.split(r"(?m)^\.\.\.$", documented_output))
    assert re.match(".*".join(map(re.escape, excerpts)), normalize_output(run_cli(*shlex.split(command)).stdout))
