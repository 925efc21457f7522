"""Tells the two kinds of model apart, for code that has a manifest and no loaded model."""

from typing import TypeGuard

from nightgate_core.versions.manifest import Manifest


def is_table_export(manifest: Manifest | None) -> TypeGuard[Manifest]:
    """Whether `nightgate train` wrote the model. Anything else is a generic SavedModel."""
    return manifest is not None and manifest.native
