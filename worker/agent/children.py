"""What an agent's worker knows of its child tasks: whom to wait for, and what the agent has yet to hear."""

from sup.protocol.jsonvalues import Json


class Children:
    def __init__(self, awaited: list[str]) -> None:
        self.awaited = set(awaited)
        self.news: dict[str, str] = {}

    def hear(self, request: Json) -> None:
        child = request["child"]
        self.news.pop(child, None)
        self.awaited.discard(child)
        if request["awaited"]:
            self.awaited.add(child)
        if request["news"]:
            self.news[child] = request["news"]

    def take_news(self, prompt_id: str) -> Json:
        lines, self.news = [f"- {line}" for line in self.news.values()], {}
        text = "\n".join(
            ["Background tasks that you started have ended:", *lines, "TaskOutput has their results."]
        )
        return {"id": prompt_id, "text": text, "attachments": [], "by": "sup"}
