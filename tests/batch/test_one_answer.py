"""Findings are the same with and without the text filter, the cache and workers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from attnlint.analysis import callers
from attnlint.batch import analyst
from attnlint.batch.cache import Cache
from attnlint.catalog import RULES
from attnlint.lint import lint_file, lint_files, list_sites
from attnlint.project.limits import with_deep_stack
from attnlint.project.modules import Projects
from attnlint.project.workspace import Workspace

FIXTURES = Path(__file__).parents[2] / "fixtures"
ALL_RULES = frozenset(RULES)
# `heir.py` names no attention, and the mask in `block.py` is wrong only because of its caller.
PROJECT = {
    "block.py": """
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.MultiheadAttention(8, 2, batch_first=True)
    def forward(self, x, hidden):
        return self.mix(x, x, x, key_padding_mask=hidden, need_weights=False)[0]
""",
    "heir.py": """
from block import Block
class Heir(Block):
    def forward(self, x):
        return x + self.mix(x, x, x, need_weights=False)
""",
}
CALLER = """
from torch import nn
from block import Block
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.block = nn.Embedding(9, 8), Block()
    def forward(self, ids, pad_id):
        return self.block(self.embed(ids), ids != pad_id)
"""


def write_project(root):
    for name, text in PROJECT.items():
        (root / name).write_text(text)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("fixtures")
    shutil.copytree(FIXTURES, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "_*"))
    (root / "project").mkdir()
    write_project(root / "project")
    return Workspace().discover([root])[0]


@pytest.fixture(scope="module")
def expected(files):
    """Each file alone, unfiltered and in full, with nothing carried over from another."""
    workspace = Workspace()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(callers, "_VALUES_AT_A_GLANCE", sys.maxsize)
        results = [
            with_deep_stack(lint_file, Projects(workspace).of(f), f, ALL_RULES) for f in files
        ]
    findings = [finding for found, _ in results for finding in found]
    assert "heir.py" in {finding.place.path.name for finding in findings}
    return findings, []


@pytest.mark.parametrize("workers", [1, 2])
def test_with_workers_and_then_from_the_cache(files, expected, workers, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNLINT_CACHE_DIR", str(tmp_path))
    assert lint_files(Workspace(), files, ALL_RULES, None, Cache(), workers) == expected
    monkeypatch.delattr(analyst.Analyst, "report")
    with_findings = list(dict.fromkeys(finding.place.path for finding in expected[0]))
    assert lint_files(Workspace(), with_findings, ALL_RULES, None, Cache()) == expected


def test_with_no_room_to_keep_anything(files, expected, monkeypatch):
    monkeypatch.setattr(analyst, "_MOST_BYTES_HELD", 0)
    assert lint_files(Workspace(), files, ALL_RULES, workers=1) == expected


def test_sites_from_the_cache(tmp_path, monkeypatch):
    write_project(tmp_path)
    files = sorted(tmp_path.iterdir())
    sites = list_sites(Workspace(), files, Cache())
    monkeypatch.delattr(analyst.Analyst, "report")
    assert len(sites[0]) == 2
    assert list_sites(Workspace(), files, Cache()) == sites


def test_the_command_notices_a_new_caller_and_a_changed_base(tmp_path):
    def reported(*arguments):
        command = [sys.executable, "-m", "attnlint", "--output-format", "json", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        return [finding["code"] for finding in json.loads(done.stdout)]

    write_project(tmp_path)
    assert reported("--no-cache") == ["ATN101"]
    assert not (tmp_path / ".attnlint_cache").exists()
    assert reported() == ["ATN101"]
    (tmp_path / "model.py").write_text(CALLER)
    assert reported("block.py") == ["ATN301"]
    (tmp_path / "block.py").write_text(PROJECT["block.py"].replace("MultiheadAttention", "Other"))
    assert reported("heir.py") == []


def imported_to_check(file):
    command = [sys.executable, "-X", "importtime", "-m", "attnlint", file.name]
    done = subprocess.run(command, cwd=file.parent, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_model_in_a_project_without_attention_loads_no_parser(tmp_path):
    (tmp_path / "net.py").write_text("class Net(nn.Module):\n    pass\n")
    assert "libcst" not in imported_to_check(tmp_path / "net.py")


def test_a_script_without_attention_loads_no_analysis(tmp_path):
    (tmp_path / "plot.py").write_text("import torch\nprint(torch.load('log.pt'))\n")
    imported = imported_to_check(tmp_path / "plot.py")
    assert "attnlint.lint" in imported
    assert not imported & {"libcst", "multiprocessing", "pickle", "attnlint.project.scanner"}
    assert [path.name for path in tmp_path.iterdir()] == ["plot.py"]
