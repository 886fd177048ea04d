"""The directory that `doctor --save` writes: a manifest, a list for each kind, and the collectors' own files."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Self

import msgspec

from gpustall import __version__
from gpustall.core.http import MIB
from gpustall.core.options import SettingsError
from gpustall.core.sources import SourceState
from gpustall.doctor.inputs import Input, InputError, iter_text_chunks, peek_head
from gpustall.doctor.sanitization import redact_file, sanitize_mapping, sanitize_object
from gpustall.domain.objects import Kind, WireObject
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.runner import Monitor

FORMAT_VERSION = 1
MANIFEST_NAME = "gpustall-save.json"
_MANIFEST_MARKER = '"gpustall_save_format"'


class SavedSource(msgspec.Struct):
    name: str
    state: SourceState
    detail: str = ""


class _ManifestVersion(msgspec.Struct):
    gpustall_save_format: int


class Manifest(_ManifestVersion):
    gpustall_version: str
    time: float
    collectors: list[str]
    # The settings that the user gave and that affect a diagnosis, written as flag values.
    settings: dict[str, list[str]]
    sources: list[SavedSource]
    files: list[str]


class Saver:
    """Writes objects as they are listed. They are wire structs, which hold only the fields that gpustall reads."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._list_files: dict[str, IO[bytes]] = {}
        self._failure: OSError | None = None

    def __enter__(self) -> Self:
        with self._translate_errors():
            self._directory.mkdir(parents=True, exist_ok=True)
            if any(self._directory.iterdir()):
                raise SettingsError(f"--save needs a new or empty directory, and {self._directory} has files in it")
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._list_files.values():
            with contextlib.suppress(OSError):
                file.close()

    def write_object(self, kind: Kind[Any], api_version: str, wire: WireObject) -> None:
        item = sanitize_object({"apiVersion": api_version, "kind": kind.kind} | msgspec.to_builtins(wire))
        name = f"{kind.name}.json"
        try:
            if name in self._list_files:
                self._list_files[name].write(b",\n")
            else:
                self._list_files[name] = (self._directory / name).open("wb")
                self._list_files[name].write(b'{"apiVersion":"v1","kind":"List","items":[\n')
            self._list_files[name].write(msgspec.json.encode(item))
        except OSError as error:
            # `finish` raises it. Raised here, it would be reported as a failure of the API server.
            self._failure = error

    def finish(self, monitor: Monitor, diagnosis: Diagnosis, settings: Mapping[str, list[str]]) -> None:
        dumps = {
            name: content for collector in monitor.collectors for name, content in collector.slot_reader.dump().items()
        }
        sources = {source.title: SavedSource(source.title, source.state, source.detail) for source in diagnosis.sources}
        manifest = Manifest(
            gpustall_save_format=FORMAT_VERSION,
            gpustall_version=__version__,
            time=diagnosis.time,
            collectors=[collector.name for collector in monitor.collectors],
            settings=sanitize_mapping(dict(settings)),
            sources=list(sources.values()),
            files=sorted([*self._list_files, *dumps]),
        )
        with self._translate_errors():
            if self._failure:
                raise self._failure
            for file in self._list_files.values():
                file.write(b"\n]}\n")
                file.close()
            for name, content in dumps.items():
                (self._directory / name).write_bytes(redact_file(content))
            (self._directory / MANIFEST_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SettingsError(f"cannot save to {self._directory}: {(error.strerror or '').lower()}") from None


def read_manifest(source: Input) -> Manifest | None:
    """Returns the manifest in `source`, or None if it is another file. Raises SettingsError if it is invalid."""
    if source.path is None or not source.path.is_file() or source.path.stat().st_size > MIB:
        return None
    try:
        content, _ = peek_head(iter_text_chunks(source), MIB)
    except InputError:
        return None
    if _MANIFEST_MARKER not in content[:200]:
        return None
    try:
        if (version := msgspec.json.decode(content, type=_ManifestVersion).gpustall_save_format) > FORMAT_VERSION:
            raise SettingsError(f"{source.name} has format {version}, which needs a newer gpustall than {__version__}")
        return msgspec.json.decode(content, type=Manifest)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{source.name} is damaged: {error}") from None
