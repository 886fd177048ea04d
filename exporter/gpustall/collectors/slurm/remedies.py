"""The inspection step that precedes each cause's general remedy."""

from gpustall.collectors.slurm import causes
from gpustall.core.text import command
from gpustall.domain.findings import Step


def _build_config_check_step(pattern: str) -> Step:
    return Step(
        "On a login node, check the relevant settings.", f"scontrol show config | {command('grep -E {}', pattern)}"
    )


FIRST_STEPS = {
    causes.CONTROLLER_DOWN: Step("On a login node, check which controllers respond.", "scontrol ping"),
    causes.METRICS_DISABLED: _build_config_check_step("SLURM_VERSION|Metrics|Communication"),
    causes.UNAUTHORIZED: _build_config_check_step("PrivateData|Metrics|HttpAuth|SlurmUser"),
    causes.SCRAPE_CRASHES_CONTROLLER: Step(
        "Look for finished jobs whose partition was deleted.", "squeue --all --states=all '--format=%i %P %T'"
    ),
    causes.SEVERAL_CLUSTERS: _build_config_check_step("ClusterName|SlurmctldHost"),
    causes.UNKNOWN: Step("Check how busy slurmctld is.", "sdiag"),
}
