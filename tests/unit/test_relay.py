import asyncio
import contextlib
import os

import pytest

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.controller.relay import Relay


@pytest.fixture
async def operators():
    """Makes operators that each take the one at some index for the leader. Each answers with its own index."""
    with contextlib.ExitStack() as stack:

        async def listen(handler):
            server = await asyncio.start_server(handler, "127.0.0.1", 0)
            stack.callback(server.close)
            return Address(*server.sockets[0].getsockname())

        async def start(*leaders):
            addresses, hops = [], []
            for index, leader in enumerate(leaders):

                async def own_xds(reader, writer, index=index):
                    with contextlib.closing(writer):
                        writer.write(b"%d" % index + await reader.readexactly(100))
                        await reader.read()

                async def counted(reader, writer, relay):
                    hops.append(relay)
                    if len(hops) < 20:
                        await relay.serve(reader, writer)
                    writer.close()

                relay = Relay(await listen(own_xds), lambda at=leader: None if at is None else addresses[at])
                addresses.append(await listen(lambda reader, writer, relay=relay: counted(reader, writer, relay)))
            return addresses[0], hops

        yield start


@pytest.mark.parametrize(
    ("leaders", "served_by", "hops_each"),
    [
        pytest.param([None], b"0", 1, id="the-leader-serves"),
        pytest.param([1, None], b"1", 2, id="a-follower-relays"),
        pytest.param([1, 0], b"0", 3, id="each-takes-the-other-for-the-leader"),
        pytest.param([1, 2, 1], b"1", 4, id="a-circle-further-on"),
    ],
)
async def test_every_connection_is_served_whole_after_a_few_hops(leaders, served_by, hops_each, operators):
    address, hops = await operators(*leaders)
    with contextlib.ExitStack() as stack:
        for _ in range(2):  # The first is still open when the second comes.
            reader, writer = await asyncio.open_connection(*address)
            stack.callback(writer.close)
            writer.write(hello := b"\x16\x03\x01" + os.urandom(97))
            assert await reader.readexactly(101) == served_by + hello
        assert len(hops) == 2 * hops_each
