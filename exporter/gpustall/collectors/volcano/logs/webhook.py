"""The webhook manager's log."""

from gpustall.collectors.volcano import metrics
from gpustall.collectors.volcano.logs.parser import LogParser, Match, compile_line_pattern

_REASONS = {
    b"'minAvailable' should not be greater": "min_available",
    b"duplicated task name": "duplicate_task",
    b"unable to find job queue": "queue_missing",
    b"with state `Open`": "queue_closed",
}
_OTHER = "other"


class WebhookParser(LogParser):
    component = "webhook"
    pattern = compile_line_pattern(
        {"response": rb"sending response: &AdmissionResponse\{UID:[\w-]{0,40},Allowed:(?P<rest>.{0,2000})"}
    )

    def _on_response(self, match: Match) -> None:
        # Any response proves that the level shows denials.
        for reason in (*_REASONS.values(), _OTHER):
            self._increment_counter(metrics.WEBHOOK_DENIALS, 0, reason=reason)
        if (response_tail := match["rest"]).startswith(b"false"):
            reason = next((reason for text, reason in _REASONS.items() if text in response_tail), _OTHER)
            self._increment_counter(metrics.WEBHOOK_DENIALS, reason=reason)
