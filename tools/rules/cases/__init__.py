"""The cases in which each alert must and must not fire. They become promtool's tests."""

from tools.rules.areas import import_areas

CASES = {name: (area.FAULTS, area.NEGATIVE_CASES) for name, area in import_areas(__name__).items()}
