"""Which SDPA calls and hand-written attentions are worth a run, judged by their text.

Model zoos hold hundreds of near copies of one attention, and each run costs a parse.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from attnlint.analysis.analyzer import top_of
from attnlint.analysis.callers import Visit
from attnlint.analysis.graph import AttentionCall, Value
from attnlint.analysis.signatures import SDPA
from attnlint.analysis.sites import FileFacts, Site
from attnlint.analysis.vocabulary import length
from attnlint.project.outline import Definition

_V = TypeVar("_V", bound=Value)
_MOST_FILES = 20
"""Where more files than this share a way to attend, its masks are not traced to callers."""
_LONGEST_BUILDER = 200
_SPEAKS_OF_MASK = re.compile(r"mask|pad(?!ding *=)|tri[ul]|bias(?! *=)")
_FILLS = re.compile(r"masked_fill|where\s*\(")
_BUILDS_MASK = re.compile(
    r"tri[ul]|subsequent|pad_(?:id|tok)|padding_idx|lengths|[=!]= *0 *$", re.M
)


def _is_crowded(file: FileFacts | Site[_V], word: str) -> bool:
    return len(file.analyzer.project.files_mentioning(word)) > _MOST_FILES


def _may_show_mask(file: FileFacts, unit: Definition, word: str) -> bool:
    return bool(_BUILDS_MASK.search((unit.parent or unit).code)) or not _is_crowded(file, word)


def contexts(
    site: Site[_V],
    settled: Callable[[Visit[_V]], bool],
    may_tell: Callable[[Definition], bool] = lambda _: True,
) -> list[Visit[_V]]:
    """`Site.contexts`, without the callers where that would take too long."""
    value = site.visits[0].value
    if isinstance(value, AttentionCall) and value.kind != SDPA:
        return site.contexts(settled, may_tell)
    word = SDPA if isinstance(value, AttentionCall) else "masked_fill"
    return site.visits if _is_crowded(site, word) else site.contexts(settled, may_tell)


def mask_contexts(site: Site[_V], settled: Callable[[Visit[_V]], bool]) -> list[Visit[_V]]:
    """`contexts`, as far up as some caller speaks of a mask."""
    return contexts(site, settled, _may_tell_of_mask)


def _may_tell_of_mask(unit: Definition) -> bool:
    """A short builder is run as well: it shows that the mask comes from outside."""
    top = top_of(unit)
    if top.kind == "function" and top.scan(length) <= _LONGEST_BUILDER:
        return True
    return bool(_SPEAKS_OF_MASK.search(top.outline.code if top.kind == "statement" else top.code))


def sdpa_sites_in(file: FileFacts, units: Iterable[Definition]) -> list[Site[AttentionCall]]:
    runs = file.runs_of(units)
    return file.sites(runs, lambda facts: (call for call in facts.run.calls if call.kind == SDPA))


def sdpa_units(file: FileFacts) -> list[Definition]:
    units = file.outline.units_mentioning(SDPA)
    return [u for u in units if u.parent or not u.code.startswith(("from ", "import "))]


def masked_sdpa_sites(file: FileFacts) -> Sequence[Site[AttentionCall]]:
    if not file.outline.source.holds(SDPA):
        return ()
    if not _is_crowded(file, SDPA):
        return file.sdpa_sites
    units = (unit for unit in sdpa_units(file) if "mask" in unit.code)
    return sdpa_sites_in(file, (unit for unit in units if _may_show_mask(file, unit, SDPA)))


def filling_units(file: FileFacts) -> list[Definition]:
    """The units with a softmax in a class that fills scores."""
    return [
        unit
        for unit in file.softmax_units
        if _FILLS.search((unit.parent or unit).code) and _may_show_mask(file, unit, "masked_fill")
    ]
