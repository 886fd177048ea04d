"""Exceptions whose message quotes a key, a name, a path or a value, in which a known wording is a coincidence."""

import re

_TYPES = "Key|Name|UnboundLocal|Attribute|Syntax|Indentation|ModuleNotFound|FileExists|IsADirectory|NotADirectory"
_USER_DATA = re.compile(
    rf"\b((?:{_TYPES}|FileNotFound|Permission)Error"
    r"|ValueError(?=..?(?:invalid literal for int|could not convert string to float)))"
    # PyTorch raises a worker's exception again with the same type, and `datasets` reports a download with one.
    r"(?:: |\()(?!Caught \w{1,60} in |(?:Couldn't find a|Dataset ').{0,600}(?:on the Hub|Hugging Face Hub)).*",
    re.ASCII,
)


def has_user_data(message: str) -> bool:
    """Returns whether `message` starts with such an exception."""
    return _USER_DATA.match(message) is not None


def remove_user_data(message: str) -> str:
    """Returns `message` with each such exception reduced to its type."""
    return _USER_DATA.sub(r"\1", message) if "Error" in message else message
