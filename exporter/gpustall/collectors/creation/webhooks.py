"""Parses why a call to an admission webhook failed, and which policy denied a request."""

import re
from typing import NamedTuple


class WebhookFailure(NamedTuple):
    # Completes "The API server cannot call the webhook: ...".
    reason: str
    fix: str


_RESTORE_PODS_TEXT = "Get the webhook's pods running and ready again."
_FAILURES = (
    (
        r'service "[^"]*" not found',
        "its Service does not exist",
        "Reinstall the webhook. If it was uninstalled on purpose, delete the configuration that it left behind.",
    ),
    (r"no endpoints available", "its Service has no ready pods", _RESTORE_PODS_TEXT),
    (r"certificate has expired", "its certificate has expired", "Renew the webhook's serving certificate."),
    (
        r"x509:|tls:",
        "the TLS handshake fails",
        "Make the webhook's serving certificate match its Service name and the caBundle in its configuration.",
    ),
    (r"connection refused", "the connection is refused", _RESTORE_PODS_TEXT),
    (
        r"(?i)deadline exceeded|timeout(?!=)|timed out",
        "it does not answer in time",
        "If its pods are ready and not overloaded, allow the control plane to reach their port in firewall rules and "
        "NetworkPolicies.",
    ),
)
_SERVICE = re.compile(r"https://([a-z0-9-]{1,63})\.([a-z0-9-]{1,63})\.svc\b")
_GATEKEEPER = re.compile(r"\[(?:denied by )?([a-z0-9][a-z0-9.-]{0,252})\] ")
_KYVERNO = re.compile(r"was blocked due to the following policies:? ([a-z0-9][a-z0-9.-]{0,252}): ")


def classify_webhook_failure(detail: str) -> WebhookFailure:
    for pattern, reason, fix in _FAILURES:
        if re.search(pattern, detail):
            return WebhookFailure(reason, fix)
    return WebhookFailure("the call fails", "Read the log of the webhook's pods, and fix the error that it shows.")


def find_service(detail: str) -> tuple[str, str] | None:
    """Returns the namespace and name of the webhook's Service in `detail`, or None if it is called by URL."""
    match = _SERVICE.search(detail)
    return (match[2], match[1]) if match else None


def find_policy(webhook: str, detail: str) -> tuple[str, str] | None:
    """Returns the first Kyverno or Gatekeeper policy in `detail` and the text after it, or None."""
    if match := _KYVERNO.search(detail):
        return f"Kyverno policy {match[1]}", detail[match.end() :]
    if "gatekeeper" in webhook and (match := _GATEKEEPER.match(detail)):
        return f"Gatekeeper constraint {match[1]}", detail[match.end() :]
    return None
