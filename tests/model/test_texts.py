"""Text files are read as their editor saved them."""

import pytest

from bisect_onnx.texts import decoded

pytestmark = pytest.mark.quick
WESTERN = [*bytes(range(0x80, 0x100)).decode("cp1252", "ignore"), "", "a", 'path = "café/größe.onnx"', "model/½_0.npy"]
ANY = [*WESTERN, "猫", "模型/画像.png", "데이터.npy", "данные/😀.png", "# coding: cp1252\né"]


@pytest.mark.parametrize("newline", ["", "\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", ""), ("cp1252", ""), *((name, "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"))],
)
def test_short_files_are_read_as_they_were_saved(encoding, mark, newline):
    for text in WESTERN if encoding == "cp1252" else ANY:
        assert decoded((mark + text + newline).encode(encoding)) == (text + "\n" if newline else text)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_at_the_end_of_a_long_list_counts(encoding):
    text = "images/0001.png\n" * 20_000 + "café.png\n"
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize("data", [b"\x08\x81\x8d\0\xff", b"\xff\xfeabc", b"\xef\xbb\xbfa\xc3", b"a\x81\x8d"])
def test_binary_and_truncated_data_raises_nothing(data):
    assert decoded(data)
