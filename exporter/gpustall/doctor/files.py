"""Fills the snapshot from saved files, each recognised by its content."""

import asyncio
import contextlib
import copy
import re
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path

from gpustall.core.clock import ManualClock
from gpustall.core.sources import SourceState
from gpustall.core.text import escape_unprintable, format_count, format_duration, format_list, sanitize_text
from gpustall.doctor.hints import build_save_command, find_hint
from gpustall.doctor.inputs import Input, InputError, Section, iter_sections, iter_text_chunks, peek_head
from gpustall.doctor.inventory import Inventory
from gpustall.doctor.json_documents import DOCUMENT_START, read_json
from gpustall.doctor.malformed_files import scan_kinds
from gpustall.doctor.objects import ObjectPool
from gpustall.doctor.result import NOT_IN_FILES, DoctorResult
from gpustall.doctor.save import Manifest
from gpustall.doctor.yaml_documents import read_yaml
from gpustall.domain.pods import PODS
from gpustall.engine.health import SourceStatus
from gpustall.engine.readers import read_history_once
from gpustall.engine.runner import Monitor

_HEAD_CHARACTERS = 64 * 1024
_JSON = re.compile(r"(?m)^" + DOCUMENT_START)
_JSON_OBJECTS = re.compile(r'(?m)^[ \t]*+(?:\[\s*+)?\{\s*+"(?:apiVersion|kind|items|metadata)"\s*:')
_YAML_OBJECTS = re.compile(r"(?m)^(?:- )?(?:apiVersion|kind|items|metadata):(?: |$)")
_UNRECOGNISED_MESSAGE = "the file holds no Kubernetes objects, and no log or other output that gpustall reads"
_NOT_TEXT_MESSAGE = "the file is not text. If it is an archive, unpack it and pass the directory"
_INFERRED_TIME_NOTE = "That is the latest time in the files. If they were saved later, pass --at."
_SECONDS_TO_FIRST_STATUS = 120
_MAX_NAMES = 10
# Only a dump of all namespaces has it.
_EMPTY_SYSTEM_NAMESPACE = "kube-node-lease"


class _UnrecognisedInputError(InputError):
    """A failure only if the user passed the file explicitly, since a directory can hold anything."""


class _UnusedKindsError(InputError):
    """The file is malformed, and has only kinds that no collector reads."""


class FileLoader:
    def __init__(
        self, monitor: Monitor, clock: ManualClock, manifest: Manifest | None, *, reads_history: bool = False
    ) -> None:
        """With `reads_history`, Prometheus is queried as of the files' time for what they do not contain."""
        self._reads_history = reads_history
        self._monitor = monitor
        self._clock = clock
        self._manifest = manifest
        self._kinds = monitor.kinds
        self._pool = ObjectPool(self._kinds)
        self._saved_sources = {source.name: source for source in manifest.sources} if manifest else {}
        self._file_statuses: list[SourceStatus] = []

    def diagnose(
        self, inputs: Sequence[Input], save_time: float | None, on_progress: Callable[[str], None]
    ) -> DoctorResult:
        """Loads and diagnoses `inputs`. `save_time` is the value of --at, or None."""
        self._clock.now = save_time or (self._manifest.time if self._manifest else self._clock.now)
        if self._manifest:
            self._report_missing_files(inputs, self._manifest)
        for source in inputs:
            on_progress(f"Reading {source.name}")
            self._load_file(source)
        if not self._manifest:
            self._correct_node_clocks()
        inferred_time = self._find_latest_time() if save_time is None and not self._manifest else None
        self._clock.now = save_time or inferred_time or self._clock.now
        self._monitor.snapshot.is_time_inferred = inferred_time is not None
        on_progress("Diagnosing")
        self._pool.fill_snapshot(self._monitor.snapshot, {name.partition("/")[0] for name in self._saved_sources})
        for collector in self._monitor.collectors:
            collector.slot_reader.finish_loading()
        self._finalise_sources()
        if self._reads_history:
            asyncio.run(read_history_once(self._monitor, self._clock.now))
        if not self._manifest:
            self._report_namespace_scope(inputs)
        if inferred_time:
            self._report_new_pods(inferred_time)
        time_note = _INFERRED_TIME_NOTE if inferred_time else ""
        subject = "a saved directory" if self._manifest else format_count(len(inputs), "file")
        inventory = Inventory(self._monitor.snapshot, self._kinds, self._pool.custom_objects, from_files=True)
        result = DoctorResult(self._monitor.diagnose(), subject, inventory, time_note, monitor=self._monitor)
        return result.with_sources(self._file_statuses)

    def _find_latest_time(self) -> float | None:
        """Returns the latest timestamp in the objects, or else in other files: a log's times have no year or zone."""
        log_times = (collector.slot_reader.find_latest_timestamp() for collector in self._monitor.collectors)
        return self._pool.clocks.latest_time or max(filter(None, log_times), default=None)

    def _correct_node_clocks(self) -> None:
        if offsets := self._pool.correct_node_clocks():
            descriptions = [
                f"{name} ({format_duration(abs(offset))} {'ahead' if offset > 0 else 'behind'})"
                for name, offset in sorted(offsets.items())
            ]
            detail = f"wrong on {format_list(descriptions, _MAX_NAMES)}, so the kubelet's timestamps were corrected"
            self._add_file_status("Node clocks", detail, is_failure=False)

    def _report_namespace_scope(self, inputs: Sequence[Input]) -> None:
        """Adds a note that names the namespaces of the pods, unless the files cover the whole cluster."""
        if (namespaces := self._pool.find_pod_namespaces()) is None:
            return
        # `cluster-info dump` writes <namespace>/pods.json beside nodes.json. An empty list names no namespace.
        paths = [Path(source.name) for source in inputs]
        dump_directories = {path.parent for path in paths if path.stem == "nodes"}
        namespaces |= {
            path.parent.name for path in paths if path.stem == "pods" and path.parent.parent in dump_directories
        }
        if namespaces and _EMPTY_SYSTEM_NAMESPACE not in namespaces:
            detail = (
                f"the files cover only the pods of {format_list(sorted(namespaces), _MAX_NAMES)}. "
                "If the cluster has more namespaces, save them with --all-namespaces (-A)"
            )
            self._add_file_status("Other namespaces", detail, is_failure=False)

    def _report_new_pods(self, now: float) -> None:
        """Adds a note if pods with no status are too new to diagnose at `now`, which can be before the save time."""
        new_pods = [
            pod
            for pod in self._monitor.snapshot.objects(PODS) or ()
            if pod.phase == "Pending" and not pod.has_kubelet_status and not pod.conditions
            if now - (pod.scheduled_at or pod.created or now) < _SECONDS_TO_FIRST_STATUS
        ]
        if new_pods:
            detail = "Pending with no status, and too new to diagnose. If the files were saved later, pass --at."
            self._add_file_status(format_count(len(new_pods), "pod"), detail, is_failure=False)

    def _load_file(self, source: Input) -> None:
        errors: list[str] = []
        try:
            self._load_sections(source, errors.append)
        except _UnusedKindsError as error:
            self._add_file_status(source.name, str(error), is_failure=False)
        except _UnrecognisedInputError as error:
            self._add_file_status(source.name, str(error), is_failure=source.is_explicit or self._is_saved_list(source))
        except InputError as error:
            self._add_file_status(source.name, str(error))
        if errors:
            self._add_file_status(
                source.name, errors[0] + (f" (and {len(errors) - 1:,} more errors)" if errors[1:] else "")
            )

    def _is_saved_list(self, source: Input) -> bool:
        name = Path(source.name).name.removesuffix(".gz")
        return self._manifest is not None and any(name == f"{kind.name}.json" for kind in self._kinds)

    def _load_sections(self, source: Input, on_error: Callable[[str], None]) -> None:
        first_head, is_recognised = "", False
        for section in iter_sections(source):
            head, chunks = peek_head(section.chunks, _HEAD_CHARACTERS)
            head = head[:_HEAD_CHARACTERS]
            # A tar file has its first member's text close to the start, and would be read in part.
            if "\0" in head:
                with contextlib.suppress(tarfile.HeaderError):
                    tarfile.TarInfo.frombuf(head.encode()[: tarfile.BLOCKSIZE], "utf-8", "replace")
                    raise _UnrecognisedInputError(_NOT_TEXT_MESSAGE)
            first_head = first_head or head.strip()
            # Most of the logs in a cluster's dump are other programs', which is not an error.
            is_recognised |= self._load_section(source, copy.replace(section, chunks=chunks), head, on_error) or bool(
                section.pod
            )
        if is_recognised:
            return
        if "\0" in first_head:
            raise _UnrecognisedInputError(_NOT_TEXT_MESSAGE)
        if format_hint := find_hint(first_head, self._kinds):
            raise InputError(format_hint)
        hint = f". To save objects: {build_save_command(self._kinds)}" if source.is_explicit else ""
        raise _UnrecognisedInputError(_UNRECOGNISED_MESSAGE + hint if first_head else "it is empty")

    def _load_section(self, source: Input, section: Section, head: str, on_error: Callable[[str], None]) -> bool:
        json_index, yaml_index = (_find_index(pattern, head) for pattern in (_JSON_OBJECTS, _YAML_OBJECTS))
        # A pod's message can quote a log, so a file that starts with objects is never offered to the collectors.
        starts_with_objects = head.count("\n", 0, min(json_index, yaml_index)) < 20 and min(
            json_index, yaml_index
        ) < len(head)
        if section.pod or not starts_with_objects:
            for collector in self._monitor.collectors:
                if collector.slot_reader.can_load(head.encode()):
                    try:
                        collector.slot_reader.load(chunk.encode() for chunk in section.chunks)
                    except ValueError as error:
                        on_error(str(error))
                    return True
        is_yaml = yaml_index < _find_index(_JSON, head)
        if section.pod or not (is_yaml or _JSON.search(head)):
            return False
        parts = (read_yaml if is_yaml else read_json)(section.chunks, section.first_line)
        previous_count = self._pool.object_count
        try:
            return self._pool.add_parts(parts, on_error) > 0
        except InputError as error:
            # Only a regular file can be read a second time.
            if self._pool.object_count == previous_count and source.path and source.path.is_file():
                self._skip_if_unused(source, error, starts_with_objects=starts_with_objects)
            raise

    def _skip_if_unused(self, source: Input, error: InputError, *, starts_with_objects: bool) -> None:
        names, versions = scan_kinds(iter_text_chunks(source))
        used_names = names & {kind.kind for kind in self._kinds}
        if names and not any(
            self._pool.find_kind(version, name) for name in used_names for version in versions or [None]
        ):
            raise _UnusedKindsError("the file cannot be parsed and was skipped: it has no kind that gpustall reads")
        if not names and not starts_with_objects:
            raise _UnrecognisedInputError(str(error))

    def _report_missing_files(self, inputs: Sequence[Input], manifest: Manifest) -> None:
        present_names = {Path(source.name).name.removesuffix(".gz") for source in inputs}
        for name in manifest.files:
            if name.removesuffix(".gz") not in present_names:
                self._add_file_status(name, "the manifest lists this file, and it is missing")

    def _finalise_sources(self) -> None:
        """Gives each source that no file filled its state from the manifest, or marks it as not in the files."""
        failed_names = {
            Path(file_status.source).name.removesuffix(".gz")
            for file_status in self._file_statuses
            if file_status.is_failing
        }
        for source, status in self._monitor.list_statuses():
            if source.state not in (SourceState.STARTING, SourceState.NOT_CONFIGURED):
                continue
            if not (saved_source := self._saved_sources.get(status.title)):
                source.record_failure(SourceState.NOT_CONFIGURED, NOT_IN_FILES)
            elif saved_source.state is SourceState.OK:
                source.record_success(saved_source.detail)
            elif saved_source.state is SourceState.INCOMPLETE:
                source.record_success()
                source.record_incomplete(saved_source.detail)
            else:
                source.record_failure(saved_source.state, saved_source.detail)
        for kind in self._kinds:
            if self._manifest and f"{kind.name}.json" in failed_names:
                for source in self._monitor.snapshot.get_store(kind).sources.values():
                    source.record_failure(SourceState.NOT_CONFIGURED, f"{kind.name}.json is damaged or missing")

    def _add_file_status(self, name: str, detail: str, *, is_failure: bool = True) -> None:
        state = SourceState.INVALID_RESPONSE if is_failure else SourceState.NOT_CONFIGURED
        self._file_statuses.append(SourceStatus("files", escape_unprintable(name), state, sanitize_text(detail, 2000)))


def _find_index(pattern: re.Pattern[str], head: str) -> int:
    match = pattern.search(head)
    return match.start() if match else len(head)
