"""The wall clocks of the leader's machine and of the API server, which may be wrong or step."""

from datetime import timedelta

from haulout.runtime.clock import SteadyClock


class Clocks:
    def __init__(self, timeline):
        self.leader_offset = 0
        self.server_offset = 0
        self.last_reading = None
        """What the latest leader has left for the next."""
        self._timeline = timeline
        self._leaders = None

    def of_new_leader(self):
        clock = SteadyClock(lambda: self._off_by(self.leader_offset), lambda: self._timeline.seconds)
        clock.hear(self._off_by(self.server_offset))
        clock.resume(self.last_reading)
        self._leaders = clock
        return clock

    def leader_died(self):
        self.last_reading, self._leaders = self._leaders.reading, None

    def step(self, leader=0, server=0):
        self.leader_offset += leader
        self.server_offset += server
        if self._leaders:
            self._leaders.hear(self._off_by(self.server_offset))

    def _off_by(self, seconds):
        return self._timeline.now() + timedelta(seconds=seconds)
