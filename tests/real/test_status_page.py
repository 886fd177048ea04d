"""The status page in Chromium over plain HTTP, at two sizes, while the findings change."""

import asyncio
import re
from copy import replace

import pytest
import pytest_asyncio
from aiohttp import web
from playwright.async_api import expect

from gpustall.core.sources import SourceState
from gpustall.demo.loopback import serve_on_loopback
from gpustall.domain.findings import Severity, Step
from gpustall.domain.pods import PODS
from gpustall.web.server import Server
from gpustall.web.settings import WebSettings
from tests.servers.chromium import INSECURE_HOST, launch_chromium
from tests.support.hostile import HOSTILE_TEXT
from tests.support.status_page import StubHarness, make_problem
from tests.unit.why.builders import make_owned_pod

pytestmark = pytest.mark.asyncio(loop_scope="module")

SIZES = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 667}}
FINDINGS = [make_problem(f"job{number}", number % 8, node=f"gpu-{number}") for number in range(24)]
OPENED_FINDING = FINDINGS[12]
COMMAND = OPENED_FINDING.steps[0].command
URGENT = [make_problem(f"urgent{number}", 10 + number, severity=Severity.CRITICAL) for number in range(12)]


class BrowserTab:
    """A browser tab on a server whose findings the test sets. Its timers run only in `advance_clock`."""

    def __init__(self):
        self.harness = StubHarness(*FINDINGS)
        self.failure = None
        self.errors = []
        self.app = Server(self.harness.monitor, WebSettings(), 0).create_application()
        self.app.middlewares.append(self._inject_failure)

    @web.middleware
    async def _inject_failure(self, request, handler):
        return self.failure() if self.failure else await handler(request)

    def locate_article(self, finding):
        return self.page.locator(f"#{finding.id}")

    async def refresh(self, *findings):
        self.harness.set_problems(*findings)
        await self.advance_clock(5)

    async def advance_clock(self, seconds):
        await self.page.clock.fast_forward(seconds * 1000)
        while await self.page.evaluate("refreshing"):
            await asyncio.sleep(0.01)

    async def open_finding(self, finding):
        """Opens a finding and scrolls it to near the top."""
        await self.locate_article(finding).locator("summary").click()
        await self.locate_article(finding).evaluate("element => scrollBy(0, element.getBoundingClientRect().top - 120)")

    async def measure_top(self, locator):
        return pytest.approx((await locator.bounding_box())["y"], abs=1.5)

    async def get_selection(self):
        return await self.page.evaluate("getSelection().toString()")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    expect.set_options(timeout=15_000)
    async with launch_chromium() as browser:
        yield browser


@pytest_asyncio.fixture(params=SIZES, loop_scope="module")
async def tab(browser, request):
    tab = BrowserTab()
    async with serve_on_loopback(tab.app) as url:
        tab.url = url.replace("127.0.0.1", INSECURE_HOST)
        async with await browser.new_context(viewport=SIZES[request.param], base_url=tab.url) as context:
            await context.clock.install(time=0)
            await context.clock.pause_at(3600)
            page = tab.page = await context.new_page()
            page.on("pageerror", lambda error: tab.errors.append(error))
            page.on("console", lambda line: "Content Security" in line.text and tab.errors.append(line.text))
            await page.goto("/")
            yield tab
    assert not tab.errors


async def test_a_refresh_keeps_the_scroll_position_the_focus_and_the_selection(tab):
    article = tab.locate_article(OPENED_FINDING)
    await tab.open_finding(OPENED_FINDING)
    await article.locator("code").click(click_count=3)
    await article.locator(".copy").focus()
    selected, top = await tab.get_selection(), await tab.measure_top(article.locator("code"))
    assert selected.strip() == COMMAND

    others = [item for item in FINDINGS if item is not OPENED_FINDING]
    longer = replace(OPENED_FINDING, summary="It has become much worse. " * 12)
    for findings in (
        [*URGENT, *FINDINGS],
        [
            *others,
            replace(longer, severity=Severity.CRITICAL, steps=[Step("First this.", "true"), *OPENED_FINDING.steps]),
        ],
        [*URGENT, *others, replace(OPENED_FINDING, blames=frozenset([URGENT[7].id]))],
        [*URGENT[:3], *FINDINGS],
    ):
        await tab.refresh(*findings)
        await expect(tab.page.locator("#findings")).to_contain_text(f"{len(findings)} open findings")
        await expect(article).to_have_count(1)
        await expect(article.locator(".copy").last).to_be_focused()
        assert (await tab.get_selection()).strip() == COMMAND
        assert (await article.locator("code").last.bounding_box())["y"] == top
    await expect(tab.page.locator("#freshness")).to_be_hidden()


async def test_a_reader_who_only_scrolls_keeps_the_position_and_sees_what_a_reload_would_show(tab):
    await tab.locate_article(OPENED_FINDING).evaluate("element => element.scrollIntoView()")
    top = await tab.measure_top(tab.locate_article(OPENED_FINDING))
    await tab.refresh(*URGENT, *FINDINGS[1:])
    assert (await tab.locate_article(OPENED_FINDING).bounding_box())["y"] == top
    refreshed = await tab.page.locator("main").inner_html()
    await tab.page.reload()
    assert await tab.page.locator("main").inner_html() == refreshed


async def test_a_finding_that_ends_while_it_is_read_stays_until_it_is_closed(tab):
    article = tab.locate_article(OPENED_FINDING)
    await tab.open_finding(OPENED_FINDING)
    top = await tab.measure_top(article)
    for _ in range(2):
        await tab.refresh(*(item for item in FINDINGS if item.cause != OPENED_FINDING.cause))
        await expect(article).to_have_attribute("data-gone", "This finding has ended.")
        assert (await article.bounding_box())["y"] == top
    await article.locator("summary").click()
    await tab.advance_clock(5)
    await expect(article).to_have_count(0)
    await expect(tab.page.locator("#history")).to_contain_text(re.compile(r"resolved\s+\d+s ago.*job12", re.S))


async def test_selected_text_that_changes_is_paused_and_the_rest_is_not(tab):
    await tab.open_finding(OPENED_FINDING)
    await tab.locate_article(OPENED_FINDING).locator("ul li").click(click_count=3)
    await tab.refresh(*URGENT, replace(OPENED_FINDING, evidence=["Other evidence."]))
    assert (await tab.get_selection()).strip() == OPENED_FINDING.evidence[0]
    await expect(tab.page.locator("#freshness")).to_contain_text("selected text is paused")
    await expect(tab.page).to_have_title("[paused 5s] gpustall: 12 critical")
    await tab.page.evaluate("getSelection().removeAllRanges()")
    await tab.advance_clock(5)
    await expect(tab.locate_article(OPENED_FINDING)).to_contain_text("Other evidence.")
    await expect(tab.page).to_have_title("gpustall: 12 critical")


async def test_a_command_is_copied_with_the_keyboard_over_plain_http(tab):
    page = tab.page
    assert not await page.evaluate("isSecureContext")
    await tab.locate_article(OPENED_FINDING).locator("summary").focus()
    for key in ("Enter", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator(":focus")).to_have_text("Copied")
    await page.get_by_role("searchbox").press("ControlOrMeta+V")
    await tab.refresh(*URGENT)
    await expect(page.get_by_role("searchbox")).to_have_value(COMMAND)


async def test_stale_and_paused_data_is_announced_at_any_scroll_position(tab):
    page, notice = tab.page, tab.page.locator("#freshness")
    await tab.open_finding(OPENED_FINDING)
    top = await tab.measure_top(tab.locate_article(OPENED_FINDING))
    for failure, message in ((lambda: web.Response(status=502), "HTTP 502"), (web.Response, "not the status page")):
        tab.failure = failure
        await tab.advance_clock(90)
        await expect(notice).to_contain_text(message)
    await expect(notice).to_be_in_viewport()
    await expect(notice).to_contain_text("The data is 3m old.")
    await expect(page).to_have_title("[stale 3m] gpustall: 24 warning")
    assert (await tab.locate_article(OPENED_FINDING).bounding_box())["y"] == top

    tab.failure = None
    tab.harness.fail(PODS, SourceState.UNREACHABLE)
    await tab.refresh(*FINDINGS)
    await expect(notice).to_be_hidden()
    await expect(page.get_by_role("link", name="1 source cannot be read")).to_be_in_viewport()
    await expect(page).to_have_title("[1 source down] gpustall: 24 warning")

    await page.get_by_role("button", name="Pause").click()
    tab.harness.put(PODS)
    await tab.refresh(*URGENT)
    await expect(page).to_have_title(re.compile(r"^\[paused 5s\] .* 24 warning"))
    await notice.get_by_role("button", name="Resume").click()
    await expect(page).to_have_title("gpustall: 12 critical")


async def test_search_filters_and_links_work_without_javascript(tab, browser):
    viewport = tab.page.viewport_size
    async with await browser.new_context(viewport=viewport, java_script_enabled=False) as context:
        page = await context.new_page()
        await page.goto(tab.url)
        await expect(page.locator("#banner p:visible")).to_have_count(1)
        await page.get_by_role("link", name="ml", exact=True).first.press("Enter")
        await expect(page.locator(".chip")).to_contain_text("namespace: ml")
        await page.get_by_role("searchbox").fill("job12")
        await page.get_by_role("searchbox").press("Enter")
        await expect(page.locator(".finding")).to_have_count(1)
        await page.get_by_role("link", name="Scheduler").press("Enter")
        query = "?namespace=ml&stage=scheduler&q=job12"
        await expect(page.get_by_role("link", name="JSON")).to_have_attribute("href", f"api/v1/findings{query}")
        await expect(page.locator("code")).to_be_visible()
        await expect(page.locator(".copy")).to_be_hidden()
        await page.get_by_role("link", name="gpu-12").press("Enter")
        await expect(page).to_have_url(f"{tab.url}/?node=gpu-12")


async def test_a_link_opens_and_marks_its_finding_even_after_it_has_ended(tab):
    page, marked = tab.page, tab.page.locator(".marked")
    await tab.locate_article(OPENED_FINDING).get_by_role("link", name="Link").click()
    await expect(page).to_have_url(f"{tab.url}/?id={OPENED_FINDING.id}")
    await expect(marked.get_by_text(COMMAND)).to_be_in_viewport()
    tab.harness.set_problems()
    await page.reload()
    await expect(page.get_by_text("This finding has ended.")).to_be_in_viewport()
    await expect(marked.get_by_text(OPENED_FINDING.evidence[0])).to_be_in_viewport()


async def test_text_from_the_cluster_stays_text_and_within_the_screen(tab):
    steps = [Step(HOSTILE_TEXT, HOSTILE_TEXT + "x" * 300)]
    hostile = make_problem(HOSTILE_TEXT, namespace=HOSTILE_TEXT, node="n" * 253, steps=steps)
    await tab.refresh(hostile)
    await expect(tab.locate_article(hostile).locator("pre")).to_contain_text("<img src=x onerror=alert(1)></script>")
    await expect(tab.page.locator("img")).to_have_count(0)
    assert await tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_an_open_finding_does_not_move_when_one_above_it_ends_at_the_top_of_the_page(tab):
    findings = [make_problem("first", severity=Severity.CRITICAL), make_problem("second", 1)]
    tab.harness.set_problems(*findings)
    await tab.page.goto("/?namespace=ml")
    article = tab.locate_article(findings[1])
    await article.locator("summary").dispatch_event("click")
    await expect(article).to_be_in_viewport()
    top = await tab.measure_top(article)
    assert await tab.page.evaluate("scrollY") == 0
    for _ in range(2):
        await tab.refresh(findings[1])
        await expect(tab.locate_article(findings[0])).to_have_count(0)
        assert (await article.bounding_box())["y"] == top
    await article.locator("summary").dispatch_event("click")
    await tab.advance_clock(5)
    assert (await article.bounding_box())["y"] < top.expected - 50


async def test_the_end_of_a_finding_is_in_view_at_its_last_command(tab):
    steps = [Step(f"Step {number}.", f"echo {number}") for number in range(20)]
    await tab.refresh(*FINDINGS[:12], replace(OPENED_FINDING, steps=steps), *FINDINGS[13:])
    article = tab.locate_article(OPENED_FINDING)
    await tab.open_finding(OPENED_FINDING)
    await article.locator("code").last.evaluate("element => element.scrollIntoView({block: 'center'})")
    await tab.refresh(*FINDINGS[:12], *FINDINGS[13:])
    assert (await article.bounding_box())["y"] < -100
    clip = {"x": 100, "y": 2, "width": 200, "height": 20}
    with_label = await tab.page.screenshot(clip=clip)
    await article.evaluate("element => { element.dataset.gone = '' }")
    assert await tab.page.screenshot(clip=clip) != with_label


async def test_the_focus_stays_on_the_screen_when_its_element_goes(tab):
    page = tab.page
    await tab.locate_article(OPENED_FINDING).locator("summary").focus()
    await tab.refresh(*(item for item in FINDINGS if item is not OPENED_FINDING))
    await expect(page.locator(".finding summary:focus")).to_be_in_viewport()
    await page.locator("#pause").dispatch_event("click")
    await page.locator("#resume").press("Enter")
    await expect(page.locator(".finding summary:focus")).to_be_in_viewport()


async def test_back_restores_the_open_finding(tab):
    article = tab.locate_article(OPENED_FINDING)
    await tab.open_finding(OPENED_FINDING)
    await article.get_by_role("link", name="gpu-12").click()
    await expect(tab.page).to_have_url(f"{tab.url}/?node=gpu-12")
    await tab.page.go_back()
    await expect(article.locator("code")).to_be_in_viewport()


async def test_a_search_shows_the_state_of_the_name_first_and_follows_its_changes(tab):
    page, result_section = tab.page, tab.page.locator("#object")
    tab.harness.put(PODS, make_owned_pod(None, "chat"))
    await page.get_by_role("searchbox").fill("chta")
    await page.get_by_role("searchbox").press("Enter")
    await expect(result_section).to_be_in_viewport(ratio=1)
    await result_section.get_by_role("link", name="pod/chat").click()
    await expect(result_section).to_contain_text("is running")
    await tab.refresh(stuck := make_problem("chat", objects=["Pod/ml/chat"]), *FINDINGS)
    await expect(result_section).to_contain_text("is stuck")
    await expect(result_section).to_be_in_viewport(ratio=1)
    await result_section.get_by_role("link", name=stuck.cause.name).click()
    await expect(tab.locate_article(stuck).locator("code")).to_be_in_viewport()
