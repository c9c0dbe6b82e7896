"""The words by which attention code is recognised before it is parsed. Imports nothing heavy."""

import re

MODULE_WORDS = ("MultiheadAttention", "multi_head_attention_forward", "Transformer")
SDPA_WORDS = ("scaled_dot_product_attention",)
SOFTMAX_WORDS = ("softmax", "Softmax")

# Each pattern starts with a literal, which lets `re` skip ahead.
MHA_NAME = re.compile(r"MultiheadAttention\b")
FUNCTIONAL_NAME = re.compile(r"multi_head_attention_forward\b")
LAYER_NAME = re.compile(r"Transformer(?<!\wTransformer)(?:(?:En|De)coder(?:Layer)?)?\b")
_TYPE_TEST = re.compile(r"isinstance\s*\((?:[^()]|\([^()]*\))*\)")
SDPA_NAME = re.compile(r"scaled_dot_product_attention\b")
SOFTMAX_NAME = re.compile(r"oftmax\b")
STAR_IMPORT = re.compile(r"from\s+(\.*)\s*([\w.]*)\s+import\s*\*")
_OWN_ATTRIBUTE = re.compile(r"self\s*\.\s*(\w+)")
_OWN_ASSIGNMENT = re.compile(r"self\s*\.\s*(\w+)(?=\s*(?:,[\w\s.,]*)?[-+*/|]?=(?!=))")


def names_module(code: str) -> bool:
    return any(pattern.search(code) for pattern in (MHA_NAME, FUNCTIONAL_NAME, LAYER_NAME))


def acting_code(code: str) -> str:
    """`code` without its tests of an object's type."""
    return _TYPE_TEST.sub("", code)


def builds_module(code: str) -> bool:
    """Whether code names MHA or a Layer, other than to test an object's type."""
    return names_module(code) and names_module(acting_code(code))


def own_attributes(code: str) -> frozenset[str]:
    return frozenset(_OWN_ATTRIBUTE.findall(code))


def assigned_attributes(code: str) -> frozenset[str]:
    """In brackets, `self.a, b=c` is two arguments and no assignment."""
    return frozenset(
        found[1]
        for found in _OWN_ASSIGNMENT.finditer(code)
        if code.count("(", 0, found.start()) == code.count(")", 0, found.start())
    )


def length(code: str) -> int:
    """Without spaces, which blanked comments and strings consist of."""
    return len(code) - code.count(" ")


def attends_by_itself(code: str) -> bool:
    return bool(SDPA_NAME.search(code) or SOFTMAX_NAME.search(code))


def calls_attention(code: str) -> bool:
    return names_module(code) or attends_by_itself(code)
