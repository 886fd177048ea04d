"""The alerts, by rule group."""

from tools.rules.areas import import_areas

GROUPS = {name: area.ALERTS for name, area in import_areas(__name__).items()}
ALERTS = {alert.name: alert for alerts in GROUPS.values() for alert in alerts}
