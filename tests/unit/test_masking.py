import base64
import itertools
import random

import pytest

from formup._engine.output import MaskedLog
from formup._model.masking import Masker


def stream(secrets, pieces):
    masker, kept = Masker(), []
    masker.add(secrets)
    log = MaskedLog(masker, (), lambda start, end, data: kept.append(data))
    for at, data in pieces:
        log.write(at, data)
    log.close()
    return b"".join(kept)


@pytest.mark.parametrize("seed", range(20))
def test_however_a_stream_is_cut_it_is_masked_like_the_whole(seed):
    rng = random.Random(seed)
    for _ in range(50):
        secrets = ["".join(rng.choices("ab", k=rng.randint(2, 7))) for _ in range(2)]
        data = "".join(rng.choices("abc", k=60)).encode()
        cuts = sorted({0, len(data), *rng.sample(range(len(data)), 20)})
        pieces = [(start, data[start:end]) for start, end in itertools.pairwise(cuts)]
        masked = stream(secrets, pieces)
        assert masked == stream(secrets, [(0, data)])
        assert not any(secret.encode() in masked for secret in secrets)


def test_a_secret_that_a_gap_cuts_shows_on_neither_side():
    assert stream(["hunter2"], [(0, b"a hunt"), (99, b"ter2 z")]) == b"a ****** z"


@pytest.mark.parametrize("before", ["", "a:", "ab:", "abc:"])
def test_base64_is_masked_at_any_offset(before):
    encoded = base64.b64encode(f"{before}a-long-password!x".encode())
    assert len(stream(["a-long-password!"], [(0, encoded)])) <= 13


def test_each_line_of_a_long_secret_is_masked():
    assert stream(["first line\nsecond line"], [(0, b"> second line\r\n")]) == b"> ***\r\n"
