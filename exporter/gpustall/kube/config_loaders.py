"""Imports kubernetes-asyncio's configuration loaders without its generated API client.

The package imports about 1,000 generated modules, which cost 40 MB. Here its imports are lazy, so they never load.
"""

import contextlib
import os
from collections.abc import Iterator

from gpustall.core.lazy_imports import defer_imports

__all__ = ["ConfigException", "ConfigNode", "KubeConfigLoader", "load_incluster_config"]


@contextlib.contextmanager
def _set_default_home() -> Iterator[None]:
    """The library calls `Path.home()` on import, which raises if HOME is unset and the UID has no passwd entry."""
    was_set = "HOME" in os.environ
    os.environ.setdefault("HOME", "/")
    try:
        yield
    finally:
        if not was_set:
            del os.environ["HOME"]


with defer_imports(lambda module_name: module_name.startswith("kubernetes_asyncio")), _set_default_home():
    from kubernetes_asyncio.config.config_exception import ConfigException
    from kubernetes_asyncio.config.incluster_config import load_incluster_config
    from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigLoader
