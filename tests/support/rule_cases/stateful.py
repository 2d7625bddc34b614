"""The operators of stateful.py are newer than these cases' opsets: see test_newer_operators.py."""

CASES = {"causal-conv-as-conv": [], "linear-attention-unrolled": []}
INEXACT = {}
