"""Checks that each folder imports only what docs/architecture.md allows it."""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FORBIDDEN = (
    "multiprocessing",
    "concurrent.futures.ProcessPoolExecutor",
    "concurrent.futures.process",
    "pickle",
)
API = (
    "sup.supervisor.client",
    "sup.supervisor.display",
    *(f"sup.supervisor.{name}" for name in ("Client", "Chunk", "Output")),
)
# Beside the standard library, `sup.protocol` and the folder itself. The longest matching folder counts.
ALLOWED = {
    "protocol": ("zmq",),
    "worker": ("zmq", "psutil"),
    "supervisor": ("sup.supervisor.client",),
    "supervisor/daemon": ("zmq", "sup.worker"),
    "supervisor/client": ("zmq", "sup.supervisor.display"),
    "supervisor/display": (),
    "supervisor/cli": (*API, "typer", "rich", "sup.supervisor.tools.server.serve", "sup.supervisor.ui.app"),
    "supervisor/ui": (*API, "textual", "rich"),
    "supervisor/tools": API,
    "supervisor/builtin": (*API, "sup.supervisor.tools"),
}


def imported_names(path: Path) -> list[tuple[int, str]]:
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [(node.lineno, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [(node.lineno, f"{'.' * node.level}{node.module}.{alias.name}") for alias in node.names]
    return names


def is_within(name: str, packages: tuple[str, ...]) -> bool:
    return any(name == package or name.startswith(package + ".") for package in packages)


def violations() -> list[str]:
    found = []
    for top in ("protocol", "worker", "supervisor"):
        for path in sorted((ROOT / top).rglob("*.py")):
            relative = path.relative_to(ROOT)
            folder = max((folder for folder in ALLOWED if relative.is_relative_to(folder)), key=len)
            own = () if folder == "supervisor" else ("sup." + folder.replace("/", "."),)
            allowed = (*ALLOWED[folder], *own, "sup.protocol", *sys.stdlib_module_names)
            forbidden = (*FORBIDDEN, "asyncio") if folder == "supervisor/client" else FORBIDDEN
            for line, name in imported_names(path):
                if is_within(name, forbidden) or not is_within(name, allowed):
                    found.append(f"{relative}:{line}: {folder}/ may not import {name}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or None)
