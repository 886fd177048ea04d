"""Checks that the GPU figures on the status page add up, by following its links."""

import html
import re
from collections import Counter
from urllib.parse import parse_qsl

from tests.support.status_page import render_page

LOST_STATES = ("idle", "blocked", "unavailable")
_ROW = r'class="row"[^>]*><b>([\d.]+)</b>'


def find_section(page, section_id):
    return page.partition(f'<section id="{section_id}"')[2].partition("</section>")[0]


def sum_matches(pattern, text):
    return sum(map(float, re.findall(pattern, text)))


def read_states(section):
    return {state: float(gpus) for state, gpus in re.findall(r'<li class="(\w+)"><b>([\d.]+)', section)}


def read_lost_gpus(page):
    """Returns the total of the page's lost GPUs, after checking each of its tables."""
    heading, *tables = find_section(page, "losses").split("<h4>")
    total = sum_matches(r"([\d.]+) GPUs? lost", heading)
    assert len(tables) == (3 if total else 0)
    for table in tables:
        visible_rows, _, collapsed_rows = table.partition("</summary>")
        assert sum_matches(_ROW, visible_rows) == total
        assert not collapsed_rows or sum_matches(_ROW, collapsed_rows) == float(re.findall(_ROW, visible_rows)[-1])
    assert sum_matches(r"([\d.]+) (?:idle|blocked|unavailable)", heading) in (0, total)
    return total


def check_breakdowns(harness):
    diagnosis = harness.diagnose()
    overview = find_section(render_page(harness, diagnosis), "gpus")
    states, totals = read_states(overview), diagnosis.document["gpus"]
    assert states == {state: totals[state] for state in diagnosis.account.states}
    assert sum(states.get(state, 0) for state in LOST_STATES) == totals["lost"]
    assert sum_matches(_ROW, overview.partition("</summary>")[0]) == totals["lost"]
    for gpus, row in re.findall(r'(?s)<div class="row"[^>]*><b>([\d.]+)</b>(.*?)</div>', overview):
        assert sum_matches(r"<span>([\d.]+) on ", row) == float(gpus)
        assert sum_matches(r"<span>([\d.]+) in ", row) in (0, float(gpus))
        for linked_gpus, query in [
            (gpus, row),
            *re.findall(r'<span>([\d.]+) [oi]n (<a href="[^"]*">)(?!\d+ other)', row),
        ]:
            parameters = dict(parse_qsl(html.unescape(re.search(r'href="\?([^"]*)', query)[1])))
            assert read_lost_gpus(render_page(harness, diagnosis, **parameters)) == float(linked_gpus), parameters

    node_totals = Counter()
    for node in diagnosis.account.by_node:
        page = render_page(harness, diagnosis, node=node)
        node_totals.update(node_states := read_states(find_section(page, "object")))
        assert read_lost_gpus(page) == sum(node_states.get(state, 0) for state in LOST_STATES)
    assert dict(node_totals) == states
