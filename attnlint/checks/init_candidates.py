"""Which init code is worth a run, judged by its text, and the models to run it on."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from attnlint.analysis.analyzer import Analyzer, top_of
from attnlint.analysis.facts import Facts
from attnlint.analysis.reach import holders
from attnlint.analysis.sites import FileFacts
from attnlint.findings import FileError
from attnlint.project.outline import Definition

_SCHEME_WORDS = ("normal", "uniform", "orthogonal", "scaling_", "_init", "reset_parameters", "rand")
_REDRAW = r"(?<!xavier_)(?:normal|uniform|orthogonal|scaling)_?\s*\("
_FROM_NOISE = r"\.(?:data *=|[\w.]*copy_\()[^\n]*\brand"
_NAMES_INITIALISER = r"init|scheme|draw|reset|method|func|fn\b|getattr"
_SOME_INITIALISER = (
    r"(?![\w.]*(?:xavier|zeros_|ones_|constant_))"
    rf"(?i:(?=[^\n(]*(?:{_NAMES_INITIALISER})))"
    r"[\w.]+(?:[\[(][^\n]*[\])])?"
)
_OVERWRITING_LOOP = re.compile(
    r"for\b[\w\s,(]*?\b(\w+)[\s)]*\bin\b(?:[^:]*lambda[^:]*:)?[^:]*[.\s_]parameters\s*\([^:]*:"
    rf".*(?:{_REDRAW}\s*(?:tensor\s*=\s*)?\1\b|\b\1\s*\.[\w\s.]*{_REDRAW}"
    rf"|\b\1{_FROM_NOISE}|\n *\b{_SOME_INITIALISER}\(\s*\1(?:\.data)?\s*[,)])"
    # Listed first, and then drawn in a loop.
    rf"|parameters\s*\([^:]*(?:no_grad\(\):[^:]*)?\bfor\b[^:]*:.*(?:{_REDRAW}|{_FROM_NOISE})",
    re.DOTALL,
)
_PARAMETER_LOOP = re.compile(r"parameters(?<!reset_parameters)\s*\([^:]*:")
_NEXT_DEFINITION = re.compile(r"\n(?: {4})?(?:def|class) |\Z")
_MAY_DRAW = re.compile(rf"normal|uniform|orthogonal|scaling|rand|{_NAMES_INITIALISER}")
# GPT-2's way to scale its residual projections: one branch, for a name that MHA's weight lacks.
_LOOP_FOR_OTHER_PROJECTION = re.compile(
    r"""parameters\(\):\n( +)if (?!.*\b(?:or|not)\b|.*!=).*["'](?:c|out)_proj.*:\n"""
    r"(?:\1 .*\n)+(?!\s*\n\1\S|\1\s*\S)"
)
_AS_TYPE = r"\b(?!\s*\((?!\) *[:|]))"
_TESTS_FOR_LINEAR = {
    "named_parameters": None,
    "Linear": re.compile(_AS_TYPE.encode()),
    "attr": re.compile(rb"""\s*\([^()]*["'](?:weight|reset_parameters)["']"""),
}
_MOST_MODELS_BUILT = 3
_VALUES_PER_UNIT = 1200
_TOP_LEVEL_NAME = re.compile(r"\n(?:def|class) +(\w+)")
_WALKS = re.compile(r"(?:modules|children|[.\s_]parameters|apply)(?<!reset_parameters)\s*\(")
_TAKES_A_MODULE = re.compile(r"def\s+(?!__init__)\w+\s*\(\s*(?:self\s*,\s*)?(?!self\b)\w")
_LINEAR_INIT = re.compile(
    rf"(?:Linear{_AS_TYPE}|hasattr|getattr|endswith|__name__)"
    r".*(?:normal|uniform|orthogonal|_init|reset_parameters)_?\s*\(",
    re.DOTALL,
)


def parameter_loops(file: FileFacts) -> list[Definition]:
    """The units that may redraw all of a model's parameters."""
    source = file.outline.source
    if not (source.holds("parameters") and _names_a_scheme(file)):
        return []
    text = source.text
    if not any(_may_redraw(text, loop.start()) for loop in _PARAMETER_LOOP.finditer(text)):
        return []
    return _units(file, ("parameters", "named_parameters"), _OVERWRITING_LOOP)


def _may_redraw(text: str, start: int) -> bool:
    """Judged by the rest of the function, before the file is cut up. Most loops only freeze."""
    rest = text[start : next(_NEXT_DEFINITION.finditer(text, start)).start()]
    return not _LOOP_FOR_OTHER_PROJECTION.match(text, start) and bool(
        _MAY_DRAW.search(rest.lower())
    )


def linear_inits(file: FileFacts) -> list[Definition]:
    """The units that may redraw each Linear of a model with an MHA."""
    # Most models have such an init, and few of them an MHA.
    if not (_names_a_scheme(file) and _is_near_a_model(file)):
        return []
    words = ("Linear", "hasattr", "getattr", "named_parameters", "__name__")
    return _units(file, words, _LINEAR_INIT)


def _names_a_scheme(file: FileFacts) -> bool:
    return any(map(file.outline.source.holds, _SCHEME_WORDS))


def _units(file: FileFacts, words: Sequence[str], pattern: re.Pattern[str]) -> list[Definition]:
    """Those that have one of the words and match the pattern."""
    units = dict.fromkeys(unit for word in words for unit in file.outline.units_mentioning(word))
    return [unit for unit in units if pattern.search(unit.code) and _may_reach_attention(unit)]


def _is_near_a_model(file: FileFacts) -> bool:
    """Whether the file builds a model with an MHA, or defines something that one names."""
    analyzer, source = file.analyzer, file.outline.source
    if not any(source.holds(word, then) for word, then in _TESTS_FOR_LINEAR.items()):
        return False
    files, borrowed = analyzer.project.remember("near holders", lambda: _around_models(analyzer))
    return source.path in files or not borrowed.isdisjoint(_top_level_names(source.text))


def _top_level_names(text: str) -> list[str]:
    return _TOP_LEVEL_NAME.findall(f"\n{text}")


def _around_models(analyzer: Analyzer) -> tuple[set[Path], set[str]]:
    """The files of the holders of an MHA, and their words that those files do not define."""
    models = holders(analyzer)
    own = {outline: _top_level_names(outline.code) for outline in {m.outline for m in models}}
    borrowed = {word for model in models for word in model.words.difference(own[model.outline])}
    return {outline.source.path for outline in own}, borrowed


def _may_reach_attention(unit: Definition) -> bool:
    """Whether it walks through a model, or takes one module at a time, as `apply` gives them."""
    return bool(_WALKS.search(unit.code) or _TAKES_A_MODULE.search(unit.code))


def builds_with(file: FileFacts, unit: Definition) -> Iterator[Facts]:
    """Runs that build a model with an MHA, and may apply the init code in `unit` to it."""
    analyzer, top = file.analyzer, top_of(unit)
    models = holders(analyzer)
    starts = [unit] if top in models else []
    nearby = [top, *map(top_of, file.outline.units_mentioning(top.name or "__main__"))]
    for helper in dict.fromkeys(nearby):
        files = {model.outline for model in models if _may_name(model, helper.name)}
        for outline in sorted(files, key=lambda o: (o is not file.outline, o.source.path)):
            users = analyzer.users_in(outline, helper)
            starts += (u for u in users if top_of(u) in models and top_of(u) is not helper)
    spent = 0
    for start in starts[:_MOST_MODELS_BUILT]:
        try:
            facts = analyzer.facts(top_of(start), start, models.union(nearby))
        except FileError as error:
            file.refuse(error)
            continue
        yield facts
        if (spent := spent + len(facts.run.values)) > _VALUES_PER_UNIT:
            break


def _may_name(model: Definition, name: str | None) -> bool:
    """A script is known by its first statement, which need not be the one that has the name."""
    if model.kind == "statement":
        return name is not None and name in model.outline.source.text
    return name in model.words
