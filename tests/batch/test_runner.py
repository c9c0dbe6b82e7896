"""The cache and the workers, under a small task that asks every kind of question."""

import os
import pickle
import random
import re
import signal
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from attnlint.batch import storage
from attnlint.batch.cache import Cache
from attnlint.batch.runner import run
from attnlint.project.workspace import Workspace

analysed = []


def recommendations(project):
    """Notes on the modules that other files name in a `recommend` line."""
    return {
        found: (path.name,)
        for path in project.files_mentioning("recommend")
        for name in re.findall(r"recommend = (\w+)", project.outline(path).code)
        if (found := project.find_module(path, name))
    }


class Quiz(NamedTuple):
    """Each line of a file that starts with `ask_` is a question, and its answer is an item."""

    key: str = "quiz"
    surveyor: object = recommendations

    def load(self):
        pass

    def may_concern(self, code):
        return b"=" in code

    def concerns(self, code):
        return b"ask_" in code

    def analyse(self, project, path):
        analysed.append(path.name)
        asked = re.findall(r"ask_(\w+) = (\w+)", project.outline(path).code)
        answers = [getattr(self, kind)(project, path, name) for kind, name in asked]
        return [(path, item) for item in (*answers, *project.note(recommendations, path))], []

    def edited_files(self, item):
        return [item[0]]

    def module(self, project, path, name):
        found = project.find_module(path, name)
        if found is None or found.is_dir():
            return found
        return project.remember(found, lambda: project.outline(found).code)

    def callers(self, project, path, name):
        return list(project.files_mentioning(name))

    def pattern(self, project, path, name):
        return list(project.files_matching(re.compile(name.upper().encode(), re.IGNORECASE)))

    def death(self, project, path, name):
        os.kill(os.getpid(), signal.SIGTERM)

    def bug(self, project, path, name):
        raise KeyError(name)

    def edit(self, project, path, name):
        path.write_text("changed = 1")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("ATTNLINT_CACHE_DIR", raising=False)
    write(tmp_path, {"pyproject.toml": "", "a.py": "ask_module = base", "base.py": "x = 1"})
    write(tmp_path, {"b.py": "ask_module = base", "c.py": "ask_callers = Block", "d.py": ""})
    write(tmp_path, {"package/__init__.py": ""})
    return tmp_path


@pytest.fixture
def later(monkeypatch):
    """Files look old enough for their timestamps to be trusted."""
    now = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: now() + 10**10)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)


def quiz(root, cached=True, task=None, workers=1, overlay=None):
    analysed.clear()
    cache, workspace = Cache() if cached else None, Workspace(overlay=overlay)
    files = workspace.discover([root])[0]
    items, errors = run(task or Quiz(), workspace, files, None, cache, workers)
    return items, [(error.path.name, error.cause) for error in errors]


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ({}, []),
        ({"base.py": "x = 1"}, []),
        ({"d.py": "unrelated = 1"}, []),
        ({"a.py": "ask_module = d"}, ["a.py"]),
        ({"d.py": "ask_module = a"}, ["d.py"]),
        ({"base.py": "x = 22"}, ["a.py", "b.py"]),
        ({"base/__init__.py": "x = 3"}, ["a.py", "b.py"]),
        ({"d.py": "Block()"}, ["c.py"]),
        ({"d.py": "recommend = base"}, ["base.py"]),
        ({"d.py": "recommend = a"}, ["a.py"]),
        ({"new.py": "Block()"}, ["c.py"]),
        ({".gitignore": "base.py"}, ["a.py", "b.py"]),
        ({"pyproject.toml": "[tool.attnlint]\nexclude = ['base.py']"}, ["a.py", "b.py"]),
    ],
)
def test_a_change_redoes_just_what_depended_on_it(root, later, change, redone):
    quiz(root)
    write(root, change)
    cached = quiz(root)
    assert analysed == redone
    assert cached == quiz(root, cached=False)


def test_a_search_that_still_holds_is_not_repeated(root, later, monkeypatch):
    write(root, {"d.py": "Block()"})
    quiz(root)
    write(root, {"c.py": "ask_callers = Block\n"})
    read, real = set(), Workspace.read
    monkeypatch.setattr(Workspace, "read", lambda self, p: read.add(p.name) or real(self, p))
    [(_, callers)], _ = run(Quiz(), Workspace(), [root / "c.py"], None, Cache())
    assert (callers, read) == ([root / "c.py", root / "d.py"], {"c.py"})


def test_an_edit_within_one_tick_of_the_clock_is_noticed(root, monkeypatch):
    real, frozen = os.stat, os.stat(root / "base.py")
    monkeypatch.setattr(os, "stat", lambda p, **kw: frozen if "base" in str(p) else real(p, **kw))
    quiz(root)
    write(root, {"base.py": "x = 2"})
    assert quiz(root)[0][0] == (root / "a.py", "x = 2")


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_never_get_a_stale_result(root, later, seed):
    rng = random.Random(seed)
    write(root, {f"quiet/q{index}.py": "" for index in range(110 * (seed % 2))})
    names = ["a", "b", "c", "d", "base"]
    kinds = ["ask_module", "ask_callers", "ask_pattern", "recommend", "x"]
    for step in range(40):
        name = rng.choice([f"{rng.choice(names)}{form}" for form in (".py", ".py", "/__init__.py")])
        lines = [f"{rng.choice(kinds)} = {rng.choice(names)}\n" for _ in range(rng.randrange(3))]
        if rng.random() < 0.25:
            (root / name).unlink(missing_ok=True)
        else:
            write(root, {name: "".join(lines) + "#" * (100 * step)})
        assert quiz(root) == quiz(root, cached=False)


def test_another_task_or_build_has_its_own_results(root, monkeypatch):
    quiz(root)
    quiz(root, task=Quiz("other rules"))
    assert len(analysed) == 3
    monkeypatch.setattr(storage, "_build", lambda: b"newer")
    quiz(root)
    assert len(analysed) == 3


def test_unsaved_contents_count_but_are_not_stored(root, later):
    before = quiz(root)
    assert quiz(root, overlay={root / "base.py": b"y = 2"})[0][0][1] == "y = 2"
    assert quiz(root) == before
    assert analysed == []


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"= 1", b"= 7")]
)
def test_a_damaged_cache_costs_time_only(root, damage):
    expected = quiz(root)
    (file,) = (root / ".attnlint_cache").glob("[0-9a-f]*")
    file.write_bytes(damage(file.read_bytes()))
    assert quiz(root) == expected
    assert len(analysed) == 3


def test_a_cache_that_cannot_be_written_costs_time_only(root):
    (root / ".attnlint_cache").write_text("in the way")
    assert quiz(root) == quiz(root) == quiz(root, cached=False)


def test_a_cache_holds_data_and_never_code(tmp_path):
    storage.save(tmp_path / "data", [Path("a")])
    storage.save(tmp_path / "code", [pickle.loads])
    assert storage.load(tmp_path / "data") == [Path("a")]
    assert storage.load(tmp_path / "code") is None


def test_git_ignores_the_cache(root):
    quiz(root)
    assert "*" in (root / ".attnlint_cache/.gitignore").read_text().split()


def test_an_internal_error_is_reported_every_time(root):
    write(root, {"d.py": "ask_bug = x"})
    for _ in range(2):
        items, errors = quiz(root)
        assert (len(items), errors) == (3, [("d.py", "internal error: KeyError: 'x'")])


def test_offsets_into_a_file_that_changed_meanwhile_are_dropped(root):
    write(root, {"d.py": "ask_edit = x"})
    items, [(name, cause)] = quiz(root, cached=False)
    assert (len(items), name) == (3, "d.py")
    assert "was changed" in cause


def test_workers_give_the_same_results_and_a_death_costs_one_file(root):
    write(root, {f"m{index:02}.py": "ask_module = base" for index in range(30)})
    expected, _ = quiz(root, cached=False)
    assert quiz(root, cached=False, workers=2) == (expected, [])
    assert analysed == []
    write(root, {"m10b.py": "ask_death = x", "m20b.py": "ask_death = x"})
    items, errors = quiz(root, workers=2)
    assert items == expected
    assert [name for name, cause in errors if "died" in cause] == ["m10b.py", "m20b.py"]
