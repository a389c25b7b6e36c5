"""Keeps what an agent's worker knows of the agent's child tasks."""

from sup.protocol.messages.orders import ChildUpdate
from sup.worker.agent.prompts import PendingPrompt


class Children:
    """Holds the child tasks that a one-shot agent stays for, and the news of those that have ended."""

    def __init__(self, awaited: list[str]) -> None:
        self.awaited = set(awaited)
        self.news: dict[str, str] = {}

    def update(self, order: ChildUpdate) -> None:
        self.news.pop(order.child, None)
        self.awaited.discard(order.child)
        if order.awaited:
            self.awaited.add(order.child)
        if order.news:
            self.news[order.child] = order.news

    def take_news(self, prompt_id: str) -> PendingPrompt:
        """Puts all the news into one prompt, and forgets it."""
        lines, self.news = [f"- {line}" for line in self.news.values()], {}
        text = "\n".join(
            ["Background tasks that you started have ended:", *lines, "TaskOutput has their results."]
        )
        return PendingPrompt(prompt_id, text, attachments=[], by="sup")
