"""What keeps a round's cost in proportion to its edges: few wake-ups, and no retries."""

import asyncio
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from cloud_service import capacity
from cloud_service.rounds.presence import Presence, Signals
from protofed import limits
from protofed.errors import Busy
from protofed.wire.channel import OFFLINE_SECONDS


def member(number):
    return SimpleNamespace(id=number, name=f"edge-{number}")


def test_a_fleet_takes_the_slots_in_turn_and_none_is_refused():
    async def run():
        slots, order, most = capacity.Slots("uploads", each=1), [], []

        async def transfer(number):
            await slots.queue(member(number), lambda: True)
            await asyncio.sleep(0)  # an upload is another call
            with slots.take(member(number)):
                order.append(number)
                await asyncio.sleep(0.01)
                most.append(slots.taken)

        await asyncio.gather(*map(transfer, range(200)))
        return order, max(most)

    assert asyncio.run(run()) == (list(range(200)), limits.TRANSFERS_AT_ONCE)


def test_a_line_that_stands_still_ends_in_a_refusal(monkeypatch):
    monkeypatch.setattr(capacity, "_PATIENCE_SECONDS", 0.05)
    slots = capacity.Slots("uploads", each=1)

    async def late_comers():
        async with asyncio.timeout(10):
            await asyncio.gather(*(slots.queue(member(number), lambda: True) for number in range(100, 600)))

    with ExitStack() as stack:
        for number in range(limits.TRANSFERS_AT_ONCE):
            stack.enter_context(slots.take(member(number)))
        asyncio.run(late_comers())
        with pytest.raises(Busy, match="at once"), slots.take(member(100)):
            pass


def test_a_promised_slot_is_kept_and_one_that_is_not_wanted_is_not_promised():
    slots = capacity.Slots("uploads", each=1)

    async def ask(numbers):
        for number in numbers:
            await slots.queue(member(number), iter([True, number < 100]).__next__)

    asyncio.run(ask([*range(100, 200), *range(limits.TRANSFERS_AT_ONCE)]))
    with pytest.raises(Busy, match="at once"), slots.take(member(100)):
        pass
    with slots.take(member(0)):
        assert slots.taken == 1


def test_news_of_one_edge_wakes_no_other():
    async def run():
        signals = Signals()
        polls = [asyncio.create_task(signals.edges.wait(waiter=number)) for number in (1, 2)]
        await asyncio.sleep(0)
        signals.edge_changed(1)
        await polls[0]
        woken = polls[1].done()
        signals.job_changed()
        await polls[1]
        return woken

    assert asyncio.run(asyncio.wait_for(run(), 60)) is False


@pytest.mark.parametrize(("edges", "seconds"), [(3, 1), (250, 2.5), (1000, 4)])
def test_a_large_fleet_is_asked_for_fewer_heartbeats_while_it_is_at_work(edges, seconds, monkeypatch):
    presence = Presence(Signals())
    for number in range(edges):
        presence.heartbeat(number, None, 0)
    assert presence.heartbeat_seconds == seconds < OFFLINE_SECONDS / 2

    later = time.monotonic() + 2 * OFFLINE_SECONDS
    monkeypatch.setattr("cloud_service.rounds.presence.time", SimpleNamespace(monotonic=lambda: later))
    presence.heartbeat(0, None, 0)
    assert presence.heartbeat_seconds == 1
