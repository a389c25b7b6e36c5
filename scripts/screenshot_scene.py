"""Starts the tasks of the screenshot in a home of their own, and photographs `sup ui` on them."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.homes import private_home

from sup.supervisor import Client
from sup.supervisor.cli.agent_options import AgentOptions
from sup.supervisor.client.queries import mark_seen
from sup.supervisor.ui.app import SupApp

_SCRIPTS = Path(__file__).resolve().parent
SETTINGS = f"""default_agent = "scripted"
agents.scripted.command = {json.dumps([sys.executable, str(_SCRIPTS / "screenshot_agent.py")], ensure_ascii=False)}
"""


def start_tasks(client: Client) -> list[str]:
    """Returns the tabs to open, the one to show first."""
    os.environ["HOME"] = os.getcwd()
    subprocess.run(["git", "init", "-q", "-b", "main", "shop"], check=True)
    os.chdir("shop")
    for name, line in (("lint", "true"), ("migrate", "exit 1"), ("build", "true")):
        mark_seen(client._connection, client.wait(client.run(line, name=name)))
    login = client.run("Make the login test pass", agent="scripted", name="login", keep=True)
    client.wait_idle(login, 60)
    docs = client.run("Document the API", agent="scripted", name="api-docs")
    server = client.run("echo serving; sleep 600", name="dev-server")
    client.wait(client.run("Draft the release notes", agent="scripted", name="release-notes"), 60)
    return [login.id, docs.id, server.id]


async def photograph(client: Client, tabs: list[str]) -> str:
    app = SupApp(client.home, tabs[0], AgentOptions())
    async with app.run_test(size=(132, 40)) as pilot, asyncio.timeout(60):
        while "invoice" not in app.window.view.tools.text:
            await pilot.pause(0.05)
        for id in [*tabs, tabs[0]]:
            app.window.open(id)
        await pilot.press(*"Then add a test for the cart")
        while "main" not in app.window.footer.text:
            await pilot.pause(0.05)
        return app.export_screenshot(title="sup ui", simplify=True)


def main(target: Path) -> None:
    os.environ.pop("NO_COLOR", None)
    with private_home(SETTINGS) as client:
        picture = asyncio.run(photograph(client, start_tasks(client)))
    # The picture must not fetch a font.
    picture = re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.DOTALL)
    target.write_text(picture.replace("Fira Code,", "Menlo, DejaVu Sans Mono, Consolas,"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
