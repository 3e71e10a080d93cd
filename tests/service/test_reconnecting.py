"""What a reader keeps, and what it asks for, when it has to open another session."""

import pytest

from seqfeed.cursor import Cursor
from seqfeed.protocol import Delivery, Open, Opened, Pulse, Seat
from seqfeed.reader import Reader

SAVED = Cursor(epoch=3, window=b"window", consumed=2, total=8)


@pytest.fixture
def reader():
    return Reader(Seat(None, 0, 1, None, None), prefetch_bytes=100, first_serial=0, now_s=0)


def request(reader):
    """The reader's latest Open."""
    return [each for each in reader.outbox if isinstance(each, Open)][-1]


def accept(reader, *, starts_new_step=False, warnings=()):
    """The coordinator takes the reader's place as it is."""
    asked = request(reader)
    opened = Opened(asked.session, 0, asked.cursor, starts_new_step, list(warnings))
    reader.on_message(opened, now_s=0)
    return opened


def deliver(reader, number, first, stop, *, size_bytes=10):
    place = (SAVED.epoch, SAVED.window, SAVED.total, b"")
    parcel = (first, stop, 0, stop == SAVED.total, [bytes(size_bytes)])
    delivery = Delivery(request(reader).session, number, *place, *parcel)
    reader.on_message(delivery, now_s=0)
    return delivery


def lose_session(reader):
    reader.on_message(Pulse(request(reader).session, known=False), now_s=0)


def test_a_loaded_state_is_answered_by_the_first_session_that_accepted_it(reader):
    """A later session starts after what was prefetched, which the trainer has not had yet."""
    reader.seek(SAVED, allow_changes=False)
    first = accept(reader, starts_new_step=True, warnings=["per_step was 2"])
    prefetched = deliver(reader, 1, 2, 5)
    lose_session(reader)
    assert Cursor.unpack(accept(reader).cursor).consumed == 5
    assert reader.opened() == first
    assert reader.take() == prefetched


def test_changes_are_allowed_only_until_the_state_is_accepted(reader):
    """Otherwise a daemon that comes back with yet another job would change the stream unnoticed."""
    reader.seek(SAVED, allow_changes=True)
    lose_session(reader)
    assert request(reader).allow_changes
    accept(reader)
    lose_session(reader)
    assert not request(reader).allow_changes
