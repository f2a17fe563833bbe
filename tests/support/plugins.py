"""Plug-ins that a test registers in its own process."""

import importlib.metadata
import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from unittest import mock

from tokexp import registry


@contextmanager
def installed(*points):
    """Each point is a package's name, its version and the module:attribute that lists its entries."""
    own = list(importlib.metadata.entry_points(group=registry.ENTRY_POINTS))
    added = [
        importlib.metadata.EntryPoint(name, value, registry.ENTRY_POINTS)._for(
            SimpleNamespace(name=name, version=version)
        )
        for name, version, value in points
    ]
    metadata = SimpleNamespace(entry_points=lambda group: own + added, EntryPoint=importlib.metadata.EntryPoint)
    with mock.patch.object(registry, "importlib", SimpleNamespace(metadata=metadata)):
        _forget()
        try:
            yield
        finally:
            _forget()


def _forget():
    """What tokexp worked out from the registry."""
    modules = [module for name, module in sys.modules.items() if name.startswith("tokexp.")]
    for value in (value for module in modules if isinstance(module, ModuleType) for value in vars(module).values()):
        if callable(getattr(value, "cache_clear", None)) and value.__module__ != "tokexp.store.provenance":
            value.cache_clear()
