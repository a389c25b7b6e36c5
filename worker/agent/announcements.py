"""Holds what an agent's worker has to tell the supervisor exactly once."""

from sup.protocol.messages.reports import Announcement

_MOST_PENDING = 200


class Announcements:
    """Keeps each announcement for every report to repeat, until the supervisor says that it is stored."""

    def __init__(self) -> None:
        self.pending: list[Announcement] = []
        self.next_number = 1

    def add(self, announcement: Announcement) -> None:
        self.next_number = announcement.number + 1
        self.pending.append(announcement)
        del self.pending[:-_MOST_PENDING]

    def acknowledge(self, number: int) -> None:
        self.pending = [announcement for announcement in self.pending if announcement.number > number]
