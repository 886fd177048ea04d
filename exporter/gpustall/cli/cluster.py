"""Selects and builds the cluster's collectors, for the commands that run them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from gpustall.collectors.base import ProblemCollector
from gpustall.collectors.registry import load_cluster_collector_types
from gpustall.core.clock import Clock, SystemClock
from gpustall.core.options import BOOLEAN, Settings, SettingsError, declare_option
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.domain.snapshot import Snapshot
from gpustall.kube.settings import KubeSettings

COLLECTOR_TYPES = load_cluster_collector_types()

_DISABLE_DEFAULTS = declare_option(
    "collector.disable-defaults", BOOLEAN, "Run only the collectors that are enabled by name.", default="false"
)
# An unset flag is None: the collector then runs if its source is configured.
CollectorFlags: Any = dataclasses.make_dataclass(
    "Switches",
    [
        *(
            (
                collector_type.name,
                bool | None,
                declare_option(f"collector.{collector_type.name}", BOOLEAN, collector_type.summary),
            )
            for collector_type in COLLECTOR_TYPES
        ),
        ("disable_defaults", bool, _DISABLE_DEFAULTS),
    ],
    frozen=True,
)
DIAGNOSIS_GROUPS = (
    KubeSettings,
    PrometheusSettings,
    *(group for collector_type in COLLECTOR_TYPES for group in collector_type.settings_groups),
)
CLUSTER_GROUPS = (*DIAGNOSIS_GROUPS, CollectorFlags)

NO_SOURCE_MESSAGE = (
    "there is nothing to read. Pass --kubeconfig (or run in a pod), --slurm.url, --slurm.rest-url, "
    "--prometheus.url or --volcano.log-file"
)


def list_enabled_collectors(settings: Settings) -> list[type[ProblemCollector]]:
    flags = settings.get_group(CollectorFlags)
    return [
        collector_type
        for collector_type in COLLECTOR_TYPES
        if getattr(flags, collector_type.name)
        or (getattr(flags, collector_type.name) is None and not flags.disable_defaults)
    ]


def list_configured_collectors(
    settings: Settings, *, has_kubernetes: bool, alternative_hint: str = "try `gpustall demo`"
) -> list[type[ProblemCollector]]:
    """Returns the enabled collectors that have a source. Raises SettingsError if one enabled by name has none."""
    enabled_collectors = list_enabled_collectors(settings)
    if not enabled_collectors:
        raise SettingsError("every collector is disabled")
    configured = [
        collector_type
        for collector_type in enabled_collectors
        if collector_type.is_configured(settings, has_kubernetes=has_kubernetes)
    ]
    for collector_type in enabled_collectors:
        if collector_type not in configured and getattr(settings.get_group(CollectorFlags), collector_type.name):
            raise SettingsError(f"--collector.{collector_type.name} needs {collector_type.needs}")
    if not configured:
        raise SettingsError(f"{NO_SOURCE_MESSAGE}, or {alternative_hint}.")
    return configured if has_kubernetes else [collector_type.drop_kinds() for collector_type in configured]


def build_collectors(
    types: Sequence[type[ProblemCollector]],
    settings: Settings,
    *,
    is_continuous: bool = True,
    clock: Clock | None = None,
) -> tuple[Snapshot, list[ProblemCollector]]:
    kube = settings.get_group(KubeSettings)
    snapshot = Snapshot(
        clock or SystemClock(), namespaces=kube.namespaces, max_age=kube.max_age, is_continuous=is_continuous
    )
    return snapshot, [collector_type(snapshot, settings) for collector_type in types]
