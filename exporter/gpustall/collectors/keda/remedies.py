"""The steps of KEDA's remedies."""

import json

from gpustall.collectors.keda.scalers import Scaler, Target
from gpustall.collectors.keda.settings import Operator
from gpustall.core.text import command
from gpustall.domain.findings import Step


def build_restart_step(
    operator: Operator, text: str = "Restart the KEDA operator to refresh its discovery cache."
) -> Step:
    return Step(text, command("kubectl -n {} rollout restart deployment/{}", *operator))


def build_logs_step(operator: Operator, text: str = "Read the KEDA operator's logs.") -> Step:
    return Step(text, command("kubectl -n {} logs deployment/{} --tail=200", *operator))


def build_events_step(scaler: Scaler, text: str = "Read the scaler's events.") -> Step:
    selector = f"involvedObject.kind={scaler.kind},involvedObject.name={scaler.name}"
    return Step(text, command("kubectl -n {} get events --field-selector={}", scaler.namespace, selector))


def build_edit_step(scaler: Scaler, text: str) -> Step:
    return Step(text, command("kubectl -n {} edit {}", scaler.namespace, scaler.kubectl_name))


def build_patch_step(scaler: Scaler, text: str, path: str, value: object) -> Step:
    """Returns a step that sets `path` to `value`. JSON Patch's `add` also replaces an existing field."""
    patch = json.dumps([{"op": "add", "path": path, "value": value}], separators=(",", ":"))
    return Step(text, command("kubectl -n {} patch {} --type=json -p {}", scaler.namespace, scaler.kubectl_name, patch))


def build_list_step(target: Target, text: str) -> Step:
    kind = f"{target.kind.lower()}.{target.group}" if target.group else target.kind.lower()
    return Step(text, command("kubectl -n {} get {}", target.namespace, kind))
