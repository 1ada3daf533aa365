import base64
import itertools
import random

import pytest

from formup._engine.dispatch.masked_log import MaskedLog
from formup._model.masking import Masker


def stream(secrets, pieces):
    masker, kept = Masker(secrets, masks_all=True), []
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


def test_a_thousand_secrets_are_masked_as_two_would_be():
    rng = random.Random(0)
    many = Masker((f"token-{number:04}" for number in range(1000)), masks_all=True)
    for _ in range(200):
        secrets = ["".join(rng.choices("ab", k=rng.randint(2, 9))) for _ in range(2)]
        data = "".join(rng.choices("aabbc", k=60)).encode()
        few = Masker(secrets, masks_all=True)
        many.add(secrets)
        assert (many.binary(data), many.unfinished(data)) == (
            few.binary(data),
            few.unfinished(data),
        )
        for secret in secrets:
            many.drop(secret)
    assert many.text("token-0999 token-1000") == "*** token-1000"


def test_a_short_secret_does_not_wreck_the_output():
    masker = Masker(["1", "root", "admin", "x7!q", "hunter"])
    assert masker.text("root@db1 admin x7!q hunter") == "root@db1 admin *** ***"
