"""The soak test's failing store: a proxy in front of a real one, for the endpoint and clients."""

import multiprocessing
import random
import threading
import time
from collections import Counter, deque
from dataclasses import replace

from tests.support.chaos import Chaos
from tests.support.proxy import RESET, FaultProxy, Reply

FAULT_SHARE = 0.03
OUTAGE_SECONDS = 2
# One process cannot accept so many clients in time, and they would time out at no fault of ours.
PROCESSES = 8
BACKLOG = 4096


class FailingStore:
    """A `FaultProxy` whose socket several processes serve. Make it before any thread starts."""

    def __init__(self, upstream):
        context = multiprocessing.get_context("fork")
        self._upstream = upstream
        self._is_failing, self._down_until = context.RawValue("b"), context.RawValue("d")
        self._stopping, self._counts = context.Event(), context.SimpleQueue()
        proxy = FaultProxy()
        proxy.socket.listen(BACKLOG)
        self.url = proxy.url
        for seed in range(PROCESSES):
            context.Process(target=self._serve, args=(proxy, seed), daemon=True).start()
        proxy.server_close()

    def set_failing(self, is_failing):
        self._is_failing.value = is_failing

    def begin_outage(self):
        self._down_until.value = time.time() + OUTAGE_SECONDS

    def finish(self):
        """End the processes, and return the number of faults of each kind."""
        self._stopping.set()
        return sum((self._counts.get() for _ in range(PROCESSES)), Counter())

    def _serve(self, proxy, seed):
        self._random, self._downloads = random.Random(seed), Chaos(seed, FAULT_SHARE)
        self._faults = self._downloads.faults
        proxy.rule, proxy.requests = self._answer, deque(maxlen=0)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        self._stopping.wait()
        self._counts.put(self._faults)

    def _answer(self, request):
        request = replace(request, url=self._upstream + request.url)
        return (self._is_failing.value and self._fault(request)) or request.forward()

    def _fault(self, request):
        if time.time() < self._down_until.value:
            self._faults["outage"] += 1
            return RESET
        if request.method == "GET" and request.chunk is not None:
            return self._downloads(request)
        if self._random.random() >= FAULT_SHARE:
            return None
        kind = self._random.choice(["reset", "lost reply", "403", "500", "503"])
        self._faults[kind] += 1
        if kind == "lost reply":
            request.forward()
        return Reply(int(kind)) if kind.isdecimal() else RESET
