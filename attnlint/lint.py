"""Linting files: the one way in for the commands. The analysis is imported when it is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from attnlint import triggers
from attnlint.batch.runner import run
from attnlint.catalog import Rule
from attnlint.findings import FileError, Finding, SiteSummary
from attnlint.project.workspace import Workspace

if TYPE_CHECKING:
    from attnlint.analysis.sites import FileFacts
    from attnlint.batch.cache import Cache
    from attnlint.project.modules import Project, Surveyor


def lint_files(
    workspace: Workspace,
    paths: Sequence[Path],
    rules: frozenset[Rule],
    on_file: Callable[[], None] | None = None,
    cache: Cache | None = None,
    workers: int | None = None,
) -> tuple[list[Finding], list[FileError]]:
    """The findings before noqa and the baseline. Neither `cache` nor `workers` changes them."""
    return run(_Lint(rules), workspace, paths, on_file, cache, workers)


def list_sites(
    workspace: Workspace, paths: Sequence[Path], cache: Cache | None = None
) -> tuple[list[SiteSummary], list[FileError]]:
    return run(_ListSites(), workspace, paths, None, cache)


def lint_file(
    project: Project, path: Path, rules: frozenset[Rule]
) -> tuple[list[Finding], list[FileError]]:
    from attnlint.checks.registry import checks_for

    glance, file = _facts(project, path, at_a_glance=True), _facts(project, path)
    # Far callers are dear and seldom show a fault, but they may clear a suspect or forbid its fix.
    suspicious = [check for check in checks_for(rules) if any(check(glance))]
    findings = [found for check in suspicious for found in check(file) if found.rule in rules]
    return findings, [*glance.errors, *file.errors]


def sites_in_file(project: Project, path: Path) -> tuple[list[SiteSummary], list[FileError]]:
    from attnlint.checks.summary import summaries

    file = _facts(project, path)
    return list(summaries(file)), file.errors


def _facts(project: Project, path: Path, at_a_glance: bool = False) -> FileFacts:
    from attnlint.analysis.analyzer import Analyzer
    from attnlint.analysis.sites import FileFacts

    return FileFacts(Analyzer(project, at_a_glance=at_a_glance), project.outline(path))


class _AttentionTask:
    rule_names: frozenset[str] = frozenset()

    @property
    def surveyor(self) -> Surveyor:
        from attnlint.analysis.survey import carried_units

        return carried_units

    def may_concern(self, code: bytes) -> bool:
        return triggers.may_use_attention(code, self.rule_names)

    def concerns(self, code: bytes) -> bool:
        return triggers.calls_for_analysis(code, self.rule_names)


class _Lint(_AttentionTask):
    def __init__(self, rules: frozenset[Rule]) -> None:
        self.rules = rules
        self.rule_names = frozenset(rule.name for rule in rules)
        self.key = " ".join(["check", *sorted(self.rule_names)])

    def load(self) -> None:
        import_module("attnlint.checks.registry")

    def analyse(self, project: Project, path: Path) -> tuple[list[Finding], list[FileError]]:
        return lint_file(project, path, self.rules)

    def edited_files(self, item: Finding) -> Iterable[Path]:
        return (edit.path for edit in item.fix.edits) if item.fix else ()


class _ListSites(_AttentionTask):
    key = "sites"

    def load(self) -> None:
        import_module("attnlint.checks.summary")

    def analyse(self, project: Project, path: Path) -> tuple[list[SiteSummary], list[FileError]]:
        return sites_in_file(project, path)

    def edited_files(self, item: SiteSummary) -> Iterable[Path]:
        return ()
