import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_client import exchange
from harness_protocol import frames
from harness_protocol.calls import Call
from harness_protocol.errors import HarnessError
from harness_protocol.framing import LineSplitter
from harnessd.server import decoding
from tests.fuzz.mutations import reshaped, spliced
from tests.protocol.test_golden import ANSWERS, SENT

REFUSALS = {"PARSE_ERROR", "INVALID_REQUEST", "METHOD_NOT_FOUND", "INVALID_PARAMS", "TOO_LARGE"}
PIECES = [
    *(bytes([each]) for each in b'{}[]",:\\-.e0 \r\0\xff\xc3'),
    *(b"\\ud800", b"\\u0000", b"\\n", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"1e999", b"9" * 5000, b"[" * 5000),
    *(b"null", b'"id":', b'"id":1,', b'"params":null,'),
]
REQUESTS = st.sampled_from(list(SENT.values()))


def encoded(value):
    return json.dumps(value).encode()


def damaged(values):
    return values.flatmap(reshaped).map(encoded) | spliced(values.map(encoded), PIECES)


def decoded(frame):
    return decoding.decode_call(decoding.decode_request(frame))


@given(damaged(REQUESTS))
def test_any_frame_is_a_call_that_can_be_sent_again_or_gets_an_error_that_a_client_can_read(frame):
    try:
        call = decoded(frame)
    except HarnessError as error:
        refusal = error
    else:
        assert isinstance(call, Call)
        assert decoded(frames.request_frame(1, call.method, call)) == call
        return
    answer = frames.error_frame(decoding.salvage_id(frame), refusal)
    read = json.loads(answer)["error"]
    assert answer.count(b"\n") == 1 and len(answer) < 4096
    assert read["data"]["code"] in {*REFUSALS, "UNSUPPORTED_PROTOCOL"} and read["data"]["hint"]


@given(spliced(REQUESTS.map(encoded), PIECES), REQUESTS, st.lists(st.integers(0, 6000), max_size=6))
def test_a_damaged_frame_does_not_cost_the_next_however_the_stream_is_cut(bad, good, cuts):
    stream, splitter = bad + b"\n" + encoded(good) + b"\r\n", LineSplitter(limit_bytes=len(encoded(good)) + 1)
    edges = [0, *sorted(cut % len(stream) for cut in cuts), len(stream)]
    *before, last = [line for start, end in pairwise(edges) for line in splitter.feed(stream[start:end])]
    assert before in ([bad], [None], []) and json.loads(last) == good


@given(st.sampled_from([each for each in ANSWERS if "result" in ANSWERS[each]]), st.data())
def test_a_client_raises_only_its_own_error_whatever_the_reply(request_id, data):
    call = decoded(encoded(SENT[request_id]))
    frame = data.draw(damaged(st.just(ANSWERS[request_id])))
    try:
        answers = [
            exchange.decode_answer(call, reply) for _, reply in exchange.Exchange().replies(frame + b"\n")
        ]
    except HarnessError as error:
        answers = [error.hint]
    assert len(answers) == bool(frame.strip())


@pytest.mark.parametrize(
    "reply", [b'{"id":"\xff"}', b'{"id":1,"result":' + b"[" * 50_000], ids=["bytes", "depth"]
)
def test_a_reply_that_is_not_json_is_a_typed_error(reply):
    with pytest.raises(HarnessError, match="cannot be read"):
        exchange.Exchange().replies(reply + b"\n")
