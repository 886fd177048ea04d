"""Regular expressions that are compiled on first use, for modules that every run imports and few runs need."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        # Later lookups find the instance attribute, and cost no more than those on a compiled pattern.
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)
        return value


def compile_lazily[Text: (str, bytes)](pattern: Text, flags: int = 0) -> re.Pattern[Text]:
    """Returns a proxy for `re.compile(pattern, flags)`. Call its methods: the functions of `re` do not accept it."""
    return cast("re.Pattern[Text]", _LazyPattern(pattern, flags))
