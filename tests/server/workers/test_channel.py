"""Messages between the ASGI server and a worker arrive whole and in order, however the socket cuts them."""

import asyncio
import random
from contextlib import closing

import pytest

from mimeserve.server.workers.channel import AsyncChannel, BlockingChannel, socket_pair

SIZES = (0, 1, 2**14 - 40, 2**14, 3, 2**18, 0, 2**23 + 1, 7, 2**20, 5000, 5000, 5000, 5000)


def test_bodies_of_every_size_go_there_and_back():
    sent = [(number, random.Random(number).randbytes(size)) for number, size in enumerate(SIZES)]

    def echo(sock):
        with closing(BlockingChannel(sock)) as channel:
            for received in [channel.receive() for _ in sent]:
                channel.send(*received)

    async def talk():
        ours, theirs = socket_pair()
        channel = await AsyncChannel.over(ours)
        for each in sent:
            channel.send(*each)
        await asyncio.to_thread(echo, theirs)
        assert [await channel.receive() for _ in sent] == sent
        for _ in range(2):
            with pytest.raises(EOFError):
                await channel.receive()

    asyncio.run(asyncio.wait_for(talk(), 60))
