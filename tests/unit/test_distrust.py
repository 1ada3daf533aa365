"""Whatever a node sends is data of a declared type, or the end of its link."""

import asyncio
import pickle

import msgspec
import pytest

from formup._model.work import Outcome
from formup._runner.wire import MAGIC, pack, sized
from formup._transport.channel import Channel, LinkLost


def answer(stream):
    async def converse():
        channel = Channel(lambda data: None)
        reply = channel.stream("run", Outcome, {}, lambda at, data: None)[1]
        for index in range(len(stream)):
            channel.receive(stream[index : index + 1])
        return reply.result()

    return asyncio.run(converse())


def test_noise_around_frames_is_passed_over():
    frame = MAGIC + sized(pack(["reply", 1, {"status": "done", "exit_code": 0}]))
    assert answer(b"motd \xff\0\xfffor" + frame + b"bye") == Outcome("done", 0)


@pytest.mark.parametrize(
    "frame",
    [
        sized(pickle.dumps(["reply", 1, None])),
        sized(pack(["reply", 1, {"status": "fine"}])),
        sized(pack(["reply", 1, {"status": "done", "outputs": {"x": ["y"]}}])),
        sized(pack(["data", 1, [-1, b""]])),
        sized(msgspec.msgpack.encode(["reply", 1, msgspec.Raw(b"\xa2\xff\xff")])),
        b"\xff\xff\xff\xff",
    ],
)
def test_nonsense_ends_the_link(frame):
    with pytest.raises(LinkLost):
        answer(MAGIC + frame)
