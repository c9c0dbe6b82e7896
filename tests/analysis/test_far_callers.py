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


def codes_in(folder, code):
    path = folder / "model.py"
    path.write_text(code)
    result = CliRunner().invoke(main, ["--no-cache", "--output-format", "json", str(path)])
    return [found["code"] for found in json.loads(result.output)]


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
    code = MODEL.format(name=name, doc=doc, mask=mask, ballast=ballast)
    assert codes_in(tmp_path, code) == ["ATN301"] * is_reported


JOINED = """
import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    def forward(self, x, mask):
        batch, tokens, _ = x.shape
        q = x.view(batch, tokens, 4, 8).transpose(1, 2)
        return F.scaled_dot_product_attention(q, q, q, attn_mask=mask)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Attention()

    def forward(self, x, mask):
        return self.inner(x, mask & mask.transpose(-1, -2))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
{ballast}

    def forward(self, x):
        batch, tokens, _ = x.shape
        return self.block(x, mask=torch.ones(batch, tokens, 1, dtype=torch.bool))
"""


def test_a_large_caller_is_run_for_the_parts_of_a_joined_mask(tmp_path):
    assert codes_in(tmp_path, JOINED.format(ballast=BALLAST)) == ["ATN305"]
