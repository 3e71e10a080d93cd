"""A long prepare tells the time left, and what else could be done."""

import logging
from types import SimpleNamespace

import pytest

from seqfeed_service.launch import progress


@pytest.mark.parametrize(("total", "left", "hints"), [(1000, "16 min", 1), (100, "60 s", 0)])
def test_the_time_left_is_logged_and_streaming_is_mentioned_once(
    monkeypatch, caplog, total, left, hints
):
    caplog.set_level(logging.INFO)
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    with progress.ProgressBars() as bars:
        for second in range(0, 41, 20):
            clock.monotonic = lambda second=second: second
            # Half was in the cache from the start, which must not flatter the pace.
            bars.show({"train": (total + second, 2 * total)})
    assert caplog.messages[-1].endswith(f"about {left} left")
    assert sum("streaming = true" in each for each in caplog.messages) == hints
