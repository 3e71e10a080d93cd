"""Fake time, and links that delay, reorder, drop and repeat."""

import heapq
from itertools import count

from seqfeed.net.wire import pack, unpack


class Network:
    def __init__(self, random):
        self.now_s = 0.0
        self.random = random
        self.delay_s = 0.001
        self.drop = self.repeat = self.straggle = 0.0  # Probabilities.
        self.encodes = False
        self._events = []
        self._serial = count()

    def later(self, wait_s, action, *arguments):
        heapq.heappush(self._events, (self.now_s + wait_s, next(self._serial), action, arguments))

    def run_until(self, is_done, deadline_s):
        """False if the time ran out first."""
        while not is_done():
            if not self._events or self._events[0][0] > deadline_s:
                self.now_s = deadline_s
                return False
            self.now_s, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return True

    def heal(self):
        self.drop = self.repeat = self.straggle = 0.0

    def send(self, receive, message):
        chance = self.random.random
        if self.encodes:
            message = unpack(pack(message))
        if chance() < self.drop:
            return
        self.later(
            self.delay_s + (2 * chance() if chance() < self.straggle else 0), receive, message
        )
        if chance() < self.repeat:
            self.later(self.delay_s + 5 * chance() ** 2, receive, message)
