"""Spin-waits for the next step, in a process that steps in time with others.

The one that finishes first would sleep for a moment in every step. Its core would then go idle, and
processes that wake together often land on one core, or in a virtual machine on its two threads.
"""

from __future__ import annotations

import os
import select
import socket
from time import perf_counter

# In seconds. A longer wait is slept through.
PATIENCE = 0.005
# An offer of the core that lasts this long has been taken by somebody with real work.
TAKEN = 0.0005
# Waking from sleep jumps the queue for a core, and coming back from an offer does not. So on a busy
# machine, waiting awake may lose only this share of the time, reckoned over the last MEMORY seconds.
LOSS, MEMORY = 0.05, 0.2


class SpinWait:
    def __init__(self, channel: socket.socket) -> None:
        self.requests = select.poll()
        self.requests.register(channel, select.POLLIN)
        self.sleeps_until = 0.0

    def wait(self) -> None:
        """Returns when a request has come, or when it is better to sleep until one does."""
        began = now = perf_counter()
        if began < self.sleeps_until:
            return
        offered = 0.0
        while not self.requests.poll(0):
            if now - began > PATIENCE:
                return
            os.sched_yield()
            before, now = now, perf_counter()
            offered = now - before
        if offered > TAKEN:
            self.sleeps_until = max(self.sleeps_until, now - MEMORY) + offered / LOSS
