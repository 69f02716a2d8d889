"""Simulated time, and processes that can be frozen or killed."""

from heapq import heappop, heappush
from itertools import count


class EventLoop:
    def __init__(self):
        self.now = 0.0
        self.events = []
        self.event_ids = count()

    def call_later(self, delay, callback, *arguments):
        heappush(self.events, (self.now + delay, next(self.event_ids), None, callback, arguments))

    def run_until(self, deadline):
        events = self.events
        while events and events[0][0] <= deadline:
            self.now, _, process, callback, arguments = heappop(events)
            if process is None or process.is_running:
                callback(*arguments)
            elif process.is_alive:
                process.deferred_events.append((callback, arguments))
        self.now = deadline

    def run_for(self, seconds):
        self.run_until(self.now + seconds)


class Process:
    """Its callbacks are deferred while it is frozen, and dropped once it has been killed."""

    def __init__(self, pod):
        self.pod, self.uid, self.simulation = pod, pod.uid, pod.simulation
        self.is_alive = self.is_running = True
        self.deferred_events = []

    def call_later(self, delay, callback, *arguments):
        loop = self.simulation
        heappush(loop.events, (loop.now + delay, next(loop.event_ids), self, callback, arguments))

    def kill(self):
        self.is_alive = self.is_running = False

    def freeze(self):
        self.is_running = False

    def resume(self):
        """Events for one callback keep their order, as on one socket. Different callbacks do not."""
        self.is_running = self.is_alive
        events_by_callback = {}
        for callback, arguments in self.deferred_events:
            events_by_callback.setdefault(callback, []).append(arguments)
        self.deferred_events = []
        groups = list(events_by_callback.items())
        self.simulation.random.shuffle(groups)
        for callback, events in groups:
            for arguments in events:
                if self.is_running:
                    callback(*arguments)
