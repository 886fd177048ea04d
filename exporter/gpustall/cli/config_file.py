"""Reads --config.file: YAML whose keys are the flags' names, dotted or nested."""

import difflib
from collections.abc import Collection, Iterator
from pathlib import Path

import yaml

from gpustall.core import bounded_yaml
from gpustall.core.options import RawValue, SettingsError
from gpustall.core.text import escape_unprintable

MAX_BYTES = 1024 * 1024


def read_config_file(path: Path, known_keys: Collection[str]) -> dict[str, RawValue]:
    """Returns each key's values as text, without YAML's type conversion. A key must be in `known_keys`."""
    entries: dict[str, RawValue] = {}
    for document in _read_documents(path):
        for key, entry in _iter_entries(document, "", path, known_keys):
            if key in entries:
                raise SettingsError(f"{entry.origin} is set twice")
            entries[key] = entry
    return entries


def _read_documents(path: Path) -> list[yaml.Node]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise SettingsError(f"{path} is larger than the limit of 1 MiB")
        return bounded_yaml.compose_all(content)
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except bounded_yaml.YamlError as error:
        raise SettingsError(f"{path}{f':{error.line}' if error.line else ''}: {error.reason}") from None


def _iter_entries(
    node: yaml.Node, prefix: str, path: Path, known_keys: Collection[str]
) -> Iterator[tuple[str, RawValue]]:
    if node.tag == bounded_yaml.NULL_TAG:
        return
    if not isinstance(node, yaml.MappingNode):
        raise SettingsError(f"{_format_location(path, node)}: expected keys and values, such as `log.level: info`")
    for key_node, value in node.value:
        location = _format_location(path, key_node)
        if not isinstance(key_node, yaml.ScalarNode):
            raise SettingsError(f"{location}: a key must be a setting's name")
        key = prefix + key_node.value
        is_section = any(name.startswith(key + ".") for name in known_keys)
        # `node` is both doctor's flag and the section of node.name.
        if key in known_keys and not (is_section and isinstance(value, yaml.MappingNode)):
            if value.tag != bounded_yaml.NULL_TAG:
                yield key, RawValue(f"{location}: {key}", _list_values(value, key, location))
        elif is_section:
            yield from _iter_entries(value, key + ".", path, known_keys)
        else:
            raise SettingsError(
                f"{location}: unknown key {escape_unprintable(key, 80)}{_format_suggestion(key, known_keys)}"
            )


def _list_values(node: yaml.Node, key: str, location: str) -> list[str]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if not all(isinstance(item, yaml.ScalarNode) for item in items):
        raise SettingsError(f"{location}: {key} takes a value or a list of values")
    return [item.value.strip() for item in items]


def _format_suggestion(key: str, known_keys: Collection[str]) -> str:
    sections = {name.rpartition(".")[0] for name in known_keys}
    nearest = difflib.get_close_matches(key[:80].lower(), [*known_keys, *sections], n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def _format_location(path: Path, node: yaml.Node) -> str:
    return f"{path}:{node.start_mark.line + 1}"
