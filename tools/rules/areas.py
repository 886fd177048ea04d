"""Finds the modules in alerts/, cases/ and runbooks/, so that a new area needs no registration."""

import importlib
import pkgutil
from types import ModuleType


def import_areas(package: str) -> dict[str, ModuleType]:
    """Imports the modules of `package`, and returns them by rule group name.

    `model` holds shared types and is skipped.
    """
    names = sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__))
    return {name: importlib.import_module(f"{package}.{name}") for name in names if name != "model"}
