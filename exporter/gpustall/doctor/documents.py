"""The types that the JSON and the YAML reader yield."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpustall.core.http import MIB

# etcd stores at most 1.5 MiB for an object; indenting makes it a few times that.
MAX_OBJECT_BYTES = 16 * MIB


@dataclass(frozen=True)
class Item:
    """An element of the `items` of the document that is being read. Lists are never held whole."""

    value: Any
    # The list's own fields so far. The API leaves an item's kind out, and the list's can come after it.
    header: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Document:
    """A complete top-level value. A list is yielded after its items, and without them."""

    value: Any
    is_list: bool = False


Parts = Iterator[Item | Document]
