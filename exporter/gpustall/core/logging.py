"""Configures logging: logfmt or JSON on stderr, one line for each record."""

import json
import logging
import sys
from dataclasses import dataclass

from gpustall.core.clock import format_rfc3339
from gpustall.core.options import build_choice_type, declare_option
from gpustall.core.redaction import redact_credentials


@dataclass(frozen=True)
class LogSettings:
    level: str = declare_option(
        "log.level",
        build_choice_type("debug", "info", "warn", "error"),
        "Log only messages at this level or above.",
        default="info",
    )
    format: str = declare_option(
        "log.format", build_choice_type("logfmt", "json"), "The format of log messages.", default="logfmt"
    )


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        level = "warn" if record.levelno == logging.WARNING else record.levelname.lower()
        fields: dict[str, object] = {
            "time": format_rfc3339(record.created),
            "level": level,
            "msg": redact_credentials(record.getMessage()),
        }
        fields |= {key: _redact_field(value) for key, value in getattr(record, "fields", {}).items()}
        if record.exc_info:
            fields["traceback"] = redact_credentials(self.formatException(record.exc_info))
        if self._as_json:
            return json.dumps(fields)
        return " ".join(
            f"{key}={value if key in ('time', 'level') else _quote_value(value)}" for key, value in fields.items()
        )


def _redact_field(value: object) -> object:
    if isinstance(value, list):
        return list(map(_redact_field, value))
    return redact_credentials(value) if isinstance(value, str) else value


def _quote_value(value: object) -> str:
    return json.dumps(",".join(value) if isinstance(value, list) else value)


def configure_logging(settings: LogSettings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=settings.format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gpustall").setLevel(settings.level.upper())
