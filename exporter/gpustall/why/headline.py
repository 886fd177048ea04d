"""Builds the first line of `why`, which names the object once and has the conclusion, and the line that follows it."""

import re
from typing import TYPE_CHECKING

from gpustall.core.text import escape_unprintable, sanitize_text
from gpustall.domain.findings import Outlook
from gpustall.why.gpu_usage import UsageState

if TYPE_CHECKING:
    from gpustall.why.result import WhyResult

MAX_HEADLINE_LENGTH = 120

_OUTLOOKS = {
    Outlook.STUCK: "Waiting will not help.",
    Outlook.QUEUED: "Waiting should help.",
    Outlook.DELIBERATE: "It is held on purpose.",
    Outlook.UNKNOWN: "Waiting may or may not help.",
}
_GPU_USAGES = {
    UsageState.NOT_WORKING: "Its GPUs are not working.",
    UsageState.PARTLY_WORKING: "Only some of its GPUs are known to work.",
}


def build_headline(why_result: WhyResult) -> tuple[str, str]:
    """Returns the first line after `why_result.summary_line`, and the rest of the status's reason.

    `fit_summary_line` shortens the summary line so that the conclusion fits. Other words are added only if they fit.
    """
    status, name = why_result.status, (why_result.subject or why_result.query).name
    conclusion, detail = _format_conclusion(why_result), sanitize_text(status.reason, 2000)
    free_length = MAX_HEADLINE_LENGTH - len(f"{why_result.summary_line} {conclusion}".rstrip())
    if why_result.chains:
        node = why_result.chains[0].root.node
        location = escape_unprintable(f" on node {node}")
        if node and node != name and len(location) <= free_length:
            conclusion = f"{conclusion.removesuffix('.')}{location}."
        return conclusion, detail
    while detail:
        sentence, *rest = re.split(r"(?<=\.) (?=[A-Z])", detail, maxsplit=1)
        if len(sentence) >= free_length or (name and re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", sentence)):
            break
        conclusion, detail, free_length = (
            f"{conclusion} {sentence}".lstrip(),
            "".join(rest),
            free_length - len(sentence) - 1,
        )
    return conclusion, detail


def fit_summary_line(summary_line: str, subject: str, conclusion: str) -> str:
    """Returns `summary_line`, shortened so that `conclusion` fits after it.

    `subject` loses its API group first, and then its middle.
    """
    excess = len(f"{summary_line} {conclusion}".rstrip()) - MAX_HEADLINE_LENGTH
    if excess <= 0:
        return summary_line
    if (ungrouped := re.sub(r"^(\w+)\.[\w.-]+/", r"\1/", subject)) != subject:
        return fit_summary_line(summary_line.replace(subject, ungrouped, 1), ungrouped, conclusion)
    half_length = max(8, (len(subject) - excess - len("...")) // 2)
    return summary_line.replace(subject, f"{subject[:half_length]}...{subject[-half_length:]}", 1)


def _format_conclusion(why_result: WhyResult) -> str:
    status, usage = why_result.status, why_result.gpu_usage
    sentences = [_OUTLOOKS[status.outlook] if status.outlook else "", _GPU_USAGES.get(usage.state, "") if usage else ""]
    for chain in why_result.chains[:1]:
        finding = next((item for item in reversed(chain.findings) if item.cause.name != "unknown"), chain.root)
        sentences.append(f"{'Suspected cause' if finding.suspected else 'Cause'}: {finding.cause.name}.")
    return " ".join(filter(None, sentences))
