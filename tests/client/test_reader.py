"""The reader's core, one event at a time."""

import pytest

from seqfeed.errors import DataError
from seqfeed.net.protocol import Credit, Failed, Open, Opened, ReaderSpec, SessionStatus
from seqfeed.net.reader import Reader
from seqfeed.state import Position


@pytest.fixture
def reader():
    """In session 1."""
    reader = Reader(ReaderSpec(None, 0, 1, None, None), prefetch_bytes=100, first_serial=0, now_s=0)
    reader.on_message(Opened(1, 0, Position().pack(), False, []), now_s=0)
    reader.on_tick(0.5)
    reader.outbox.clear()
    return reader


@pytest.mark.parametrize(
    "event",
    [
        Reader.take,
        lambda reader: reader.on_tick(0.5),
        lambda reader: reader.seek(Position(3), allow_changes=False),
    ],
)
def test_a_new_reader_grants_nothing_until_it_is_used_or_a_moment_has_passed(event):
    reader = Reader(ReaderSpec(None, 0, 1, None, None), prefetch_bytes=100, first_serial=0, now_s=0)
    reader.on_tick(0.01)
    request, credit = reader.outbox
    assert (request.holds_back, credit.room_bytes, credit.empty) == (True, 0, False)
    event(reader)
    assert reader.outbox[-1].room_bytes == 100


def test_for_a_moment_after_a_change_a_reader_asks_for_one_bundle_at_a_time(reader):
    def granted():
        credit = [each for each in reader.outbox if isinstance(each, Credit)][-1]
        return credit.room_bytes, credit.empty, credit.builds_ahead

    reader.ask("change", Position())
    assert granted() == (0, True, False)
    reader.seek(Position(3), allow_changes=False)
    reader.on_tick(0.6)
    assert granted() == (0, True, False)
    reader.on_tick(0.8)
    assert granted() == (100, True, True)


def test_a_wait_is_reported_while_it_lasts_and_only_then(reader):
    for now_s in range(1, 6):
        assert reader.take() is None
        reader.on_tick(now_s)
    for now_s in range(6, 9):  # The trainer has timed out, and does something else.
        reader.on_tick(now_s)
    assert [credit.waited_s for credit in reader.outbox] == [0, 1, 2, 3, 4, 4, 4, 4]


def test_a_failed_stream_is_not_opened_again_and_questions_fail_too(reader):
    reader.on_message(Failed(1, 1, "DataError", "example 7"), now_s=1)
    reader.on_message(SessionStatus(1, known=False), now_s=2)
    reader.ask("count", Position())
    assert not any(isinstance(each, Open) for each in reader.outbox)
    with pytest.raises(DataError, match="example 7"):
        reader.answer()
