"""Real failures of TVM, IREE and onnx2tf, with no script and no --expect."""

import pytest
from real import assert_reduces_with_preset
from running import operators

pytestmark = pytest.mark.converter
QUICK = ("--strategy", "quick")


def test_tvm_wants_a_constant_shape():
    assert_reduces_with_preset("tvm-reshape", ["Reshape"], *QUICK)


def test_iree_cannot_reflect():
    assert_reduces_with_preset("iree-reflect-pad", ["Pad"], *QUICK)


def test_litert_refuses_the_if_that_onnx2tf_wrote():
    assert "If" in operators(assert_reduces_with_preset("onnx2tf-if", None, *QUICK))
