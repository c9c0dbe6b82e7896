"""The survey of a project. It imports the analysis only if some file names torch's attention."""

import re
from pathlib import Path

from attnlint.analysis.signatures import ATTENTION_MODULES, FUNCTIONAL, TRANSFORMER
from attnlint.project.modules import Project

TORCH_NAMES = (*ATTENTION_MODULES, FUNCTIONAL)
# The bare word is in too many comments and class names to search a project for.
_TORCH_TRANSFORMER = re.compile(
    rb"nn(?:\.Transformer\b|(?:\.modules[\w.]*)? import (?:\([^)]*|.*)\bTransformer\b)"
)


def files_naming_attention(project: Project) -> list[Path]:
    words = (word for word in TORCH_NAMES if word != TRANSFORMER)
    paths = {path for word in words for path in project.files_mentioning(word)}
    return sorted(paths.union(project.files_matching(_TORCH_TRANSFORMER, TRANSFORMER)))


def carried_units(project: Project) -> dict[Path, tuple[tuple[str, int], ...]]:
    """`units_reached`, with each unit as its file and offset."""
    if not files_naming_attention(project):
        return {}
    from attnlint.analysis.reach import units_reached

    return {
        path: tuple((str(unit.outline.source.path), unit.start) for unit in units)
        for path, units in units_reached(project).items()
    }
