"""The hook's JSON is that of the `json` module."""

import json

import pytest

from harness_protocol import quick_json


@pytest.mark.parametrize(
    "text",
    ['{"a": [1, -2.5e3, null, true, Infinity], "é": "\\ud83d \\n😀"}\r\n', ' "padded" ', b"\xef\xbb\xbf[]"],
)
def test_it_reads_and_writes_the_same(text):
    value = json.loads(text)
    assert quick_json.loads(text) == value
    for ensure_ascii in (True, False):
        assert quick_json.dumps(value, ensure_ascii=ensure_ascii) == json.dumps(
            value, ensure_ascii=ensure_ascii
        )


@pytest.mark.parametrize("text", ["", "{", "{} x", '"a\nb"', b"\xff"])
def test_it_refuses_the_same(text):
    with pytest.raises((json.JSONDecodeError, UnicodeDecodeError)):
        quick_json.loads(text)
