"""A caller that is both far and large is run only once a check suspects a fault."""

import json

import pytest
from click.testing import CliRunner

from attnlint.cli import main

MODEL = '''
import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn = nn.MultiheadAttention(16, 4, batch_first=True)

    def forward(self, x, {name}):
        """{doc}"""
        return self.attn(x, x, x, key_padding_mask={name}, need_weights=False)[0]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Attention()

    def forward(self, x, {name}):
        return self.inner(x, {name})


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
{ballast}

    def forward(self, x, ids, attention_mask):
        return self.block(x, {mask})
'''
BALLAST = "\n".join(f"        self.setting_with_a_long_name_{n} = {n}" for n in range(400))
KEEPS = "mask: True at the real tokens."


@pytest.mark.parametrize(
    ("name", "doc", "mask", "ballast", "is_reported"),
    [
        pytest.param("mask", "", "ids != 0", "", True, id="a small one is always run"),
        pytest.param("mask", "", "ids != 0", BALLAST, False, id="a large one is not"),
        pytest.param("mask", KEEPS, "ids != 0", BALLAST, True, id="it confirms a docstring"),
        pytest.param("mask", KEEPS, "ids == 0", BALLAST, False, id="it overrules a docstring"),
        pytest.param("attention_mask", "", "attention_mask", BALLAST, True, id="it passes on"),
        pytest.param("attention_mask", "", "ids == 0", BALLAST, False, id="it overrules a name"),
    ],
)
def test_far_caller(tmp_path, name, doc, mask, ballast, is_reported):
    path = tmp_path / "model.py"
    path.write_text(MODEL.format(name=name, doc=doc, mask=mask, ballast=ballast))
    result = CliRunner().invoke(main, ["--no-cache", "--output-format", "json", str(path)])
    assert [found["code"] for found in json.loads(result.output)] == ["ATN301"] * is_reported
