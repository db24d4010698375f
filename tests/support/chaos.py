"""Random faults, for the property test and the long runs."""

import random
import time
from collections import Counter
from dataclasses import replace

from .proxy import RESET, Reply


class Chaos:
    """A rule for a `FaultProxy`, which spoils a share of the requests and counts them."""

    def __init__(self, seed, share):
        self._random, self._share = random.Random(seed), share
        self.faults = Counter()

    def __call__(self, request):
        if self._random.random() >= self._share:
            return None
        kinds = ["reset", "lost reply", "cut", "429", "500", "503"]
        kinds += (
            ["403", "flipped bit", "ignored Range", "new ETag", "slow"] if request.is_store else []
        )
        self.faults[kind := self._random.choice(kinds)] += 1
        if kind == "reset" or kind.isdecimal():
            return RESET if kind == "reset" else Reply(int(kind))
        if kind == "slow":  # for longer than the hedge delay of a quick store
            time.sleep(0.3)
        if kind == "ignored Range":
            request = replace(request, headers=dict(request.headers))  # the proxy keeps a record
            request.headers.pop("Range", None)
        reply = request.forward()
        place = self._random.randrange(len(reply.body))
        if kind == "cut":
            reply.cut_at = place
        if kind == "flipped bit":
            reply.body = bytearray(reply.body)
            reply.body[place] ^= 1
        if kind == "new ETag":
            reply.headers["etag"] = f'"{place}"'
        return RESET if kind == "lost reply" else reply
