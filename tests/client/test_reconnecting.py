"""What a reader keeps, and what it asks for, when it has to open another session."""

import pytest

from seqfeed.net.protocol import Delivery, Open, Opened, ReaderSpec, SessionStatus
from seqfeed.net.reader import Reader
from seqfeed.state import Position

SAVED = Position(epoch=3, plan=b"plan", consumed=2, total=8)


@pytest.fixture
def reader():
    return Reader(ReaderSpec(None, 0, 1, None, None), prefetch_bytes=100, first_serial=0, now_s=0)


def request(reader):
    """The reader's latest Open."""
    return [each for each in reader.outbox if isinstance(each, Open)][-1]


def accept(reader, *, starts_new_step=False, warnings=()):
    """The coordinator takes the reader's position as it is."""
    asked = request(reader)
    opened = Opened(asked.session, 0, asked.position, starts_new_step, list(warnings))
    reader.on_message(opened, now_s=0)
    return opened


def deliver(reader, number, first, stop, *, size_bytes=10):
    window = (SAVED.epoch, SAVED.plan, SAVED.total, b"")
    bundle = (first, stop, 0, stop == SAVED.total, [bytes(size_bytes)])
    delivery = Delivery(request(reader).session, number, *window, *bundle)
    reader.on_message(delivery, now_s=0)
    return delivery


def lose_session(reader):
    reader.on_message(SessionStatus(request(reader).session, known=False), now_s=0)


def test_a_loaded_state_is_answered_by_the_first_session_that_accepted_it(reader):
    """A later session starts after what was prefetched, which the trainer has not had yet."""
    reader.seek(SAVED, allow_changes=False)
    first = accept(reader, starts_new_step=True, warnings=["per_step was 2"])
    prefetched = deliver(reader, 1, 2, 5)
    lose_session(reader)
    assert Position.unpack(accept(reader).position).consumed == 5
    assert reader.opened() == first
    assert reader.take() == prefetched


def test_changes_are_allowed_only_until_the_state_is_accepted(reader):
    """Otherwise a service that returns with yet another job would change the stream unnoticed."""
    reader.seek(SAVED, allow_changes=True)
    lose_session(reader)
    assert request(reader).allow_changes
    accept(reader)
    lose_session(reader)
    assert not request(reader).allow_changes
