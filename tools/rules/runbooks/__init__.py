"""Each alert's runbook, by the alert's name."""

from tools.rules.areas import import_areas

RUNBOOKS = {runbook.alert.name: runbook for area in import_areas(__name__).values() for runbook in area.RUNBOOKS}
