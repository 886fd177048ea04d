"""Declares settings once, for flags, environment variables, the configuration file and the reference."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from gpustall.core.redaction import redact_credentials


class SettingsError(Exception):
    """A setting that cannot be used. The message is for the operator."""


@dataclasses.dataclass(frozen=True)
class ValueType:
    """The syntax of a setting. `parse` raises ValueError, with a message that names the expected form."""

    metavar: str
    parse: Callable[[str], Any]


@dataclasses.dataclass(frozen=True)
class Option:
    name: str
    value_type: ValueType
    help: str
    default: str | None = None
    repeated: bool = False
    short: str | None = None

    @property
    def environment_variable(self) -> str:
        return "GPUSTALL_" + re.sub(r"[.-]", "_", self.name).upper()

    def parse(self, texts: Iterable[str]) -> Any:
        values = tuple(self.value_type.parse(text) for text in texts)
        return tuple(dict.fromkeys(values)) if self.repeated else values[-1] if values else None

    def split(self, text: str) -> list[str]:
        """Returns the values in `text`, which is split at commas if the option is repeated."""
        return [part.strip() for part in text.split(",") if part.strip()] if self.repeated else [text]


def declare_option(
    name: str,
    value_type: ValueType,
    help: str,
    *,
    default: str | None = None,
    repeated: bool = False,
    short: str | None = None,
) -> Any:
    """Returns a field for a frozen dataclass of settings. `default` is written as a flag's value would be."""
    declaration = Option(name, value_type, help, default, repeated, short)
    value = declaration.parse([] if default is None else declaration.split(default))
    return dataclasses.field(default=value, metadata={"option": declaration})


def get_options(group: type) -> dict[str, Option]:
    """Returns the options of the dataclass `group`, by field name."""
    return {field.name: field.metadata["option"] for field in dataclasses.fields(group)}


class RawValue(NamedTuple):
    """An option's unparsed values, and the flag, variable or file that set them."""

    origin: str
    texts: list[str]


class Settings:
    """Every group of settings in effect. A group that was not passed has its defaults."""

    def __init__(self, *groups: object, explicit_values: Mapping[str, RawValue] | None = None) -> None:
        # The values that the operator set, by option name.
        self.explicit_values = explicit_values or {}
        self._groups: dict[type, Any] = {type(group): group for group in groups}

    def get_group[Group](self, group: type[Group]) -> Group:
        settings: Group = self._groups.get(group) or group()
        return settings

    def with_groups(self, *groups: object, explicit_values: Mapping[str, RawValue] | None = None) -> Settings:
        return Settings(
            *self._groups.values(),
            *groups,
            explicit_values=self.explicit_values if explicit_values is None else explicit_values,
        )


_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?)(ms|s|m|h|d)"


def _parse_duration(text: str) -> float:
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"{text!r} is not a duration; write it with a unit, like 30s, 5m or 1h30m")
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))
    if seconds <= 0:
        raise ValueError(f"the duration must be above zero, not {text!r}")
    return seconds


def _parse_boolean(text: str) -> bool:
    if text.lower() in ("true", "yes", "on", "1"):
        return True
    if text.lower() in ("false", "no", "off", "0"):
        return False
    raise ValueError(f"{text!r} is neither true nor false")


def _parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def _parse_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        # A bare /, ? or # in a password ends the host early, and would leave the password in the path.
        is_valid = is_valid and "@" not in parts.path + parts.query + parts.fragment
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", text):
        # A list is split at commas, so the text in the port's position can be the start of a password.
        redacted_url = re.sub(r"(?s):(?!//|[0-9]{1,5}(?:/|$)).*", ":...", redact_credentials(text.rpartition("@")[2]))
        hint = "; percent-encode any , / ? # in a password" if "@" in text or redacted_url.endswith(":...") else ""
        raise ValueError(f"{redacted_url!r} is not a URL like http://host:port{hint}")
    return text.rstrip("/")


def _parse_namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError(f"{text!r} is not a namespace's name")
    return text


def build_choice_type(*choices: str) -> ValueType:
    def parse(text: str) -> str:
        for choice in choices:
            if text.lower() == choice.lower():
                return choice
        raise ValueError(f"{text!r} is not one of {', '.join(choices)}")

    return ValueType("|".join(choices), parse)


TEXT = ValueType("TEXT", str)
PATH = ValueType("PATH", lambda text: Path(text).expanduser())
BOOLEAN = ValueType("BOOLEAN", _parse_boolean)
COUNT = ValueType("NUMBER", _parse_count)
DURATION = ValueType("DURATION", _parse_duration)
URL = ValueType("URL", _parse_url)
NAMESPACE = ValueType("NAMESPACE", _parse_namespace)
