"""Applies lazy imports (PEP 810) to libraries that import much more than gpustall uses."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def defer_imports(is_deferring_module: Callable[[str], bool]) -> Iterator[None]:
    """Makes imports lazy in the modules whose name satisfies `is_deferring_module`.

    In every other module that the block loads, all imports are eager, including those marked `lazy`.
    """
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: is_deferring_module(importer or ""))
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


def import_package_lazily(package_name: str) -> None:
    """Imports the package so that each name that its `__init__` re-exports is loaded on first use."""
    with defer_imports(lambda module_name: module_name == package_name):
        importlib.import_module(package_name)
