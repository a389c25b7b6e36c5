"""Holds and checks the import rules: what each folder may use, no private names, and no cycles."""

import ast
import graphlib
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
    "sup.supervisor.git",
)
# Front ends reach the supervisor only through `client/`, and a task's files only through `TaskLog`.
BEHIND_THE_CLIENT = (
    "sup.protocol.agent.log",
    "sup.protocol.home",
    "sup.protocol.taskfiles",
    *(
        f"sup.protocol.log.reader.{name}"
        for name in ("LogReader", "end_of", "frames_backwards", "tail_reader")
    ),
)
# Only a runner reaches a task's processes and files.
BEHIND_A_RUNNER = (
    "sup.protocol.log",
    "sup.protocol.taskfiles",
    "sup.worker.system.identity",
    "sup.worker.system.processes",
    "sup.worker.system.tree",
)
INPUT_AND_OUTPUT = ("os", "shutil", "signal", "socket", "sqlite3", "subprocess", "time", "sup.protocol.wire")
FORBIDDEN_IN = {
    "supervisor/daemon/handlers": BEHIND_A_RUNNER,
    "supervisor/daemon/model": (*BEHIND_A_RUNNER, *INPUT_AND_OUTPUT),
    "supervisor/daemon/store": BEHIND_A_RUNNER,
    "supervisor/client": ("asyncio",),
    **{f"supervisor/{name}": BEHIND_THE_CLIENT for name in ("cli", "cli/terminal", "display", "tools", "ui")},
}
# A folder may also use the standard library, `sup.protocol` and itself. The longest matching folder counts.
ALLOWED = {
    "protocol": ("zmq",),
    "worker": ("zmq", "psutil"),
    "supervisor": ("sup.supervisor.client",),
    "supervisor/daemon": ("zmq", "sup.worker.system", "sup.worker.forkserver", "sup.supervisor.hosts"),
    "supervisor/daemon/handlers": ("sup.supervisor.daemon", "sup.worker.system.allowance"),
    "supervisor/daemon/runners/local": ("sup.supervisor.daemon", "sup.worker"),
    "supervisor/daemon/runners/far": ("sup.supervisor.daemon", "sup.supervisor.hosts", "sup.worker.system"),
    "supervisor/daemon/runners/slurm": ("sup.supervisor.daemon", "sup.worker.system.loop"),
    "supervisor/relay": (*API, "psutil", "sup.supervisor.hosts.far_side"),
    "supervisor/daemon/model": (),
    "supervisor/daemon/store": ("sup.supervisor.daemon.model", "sup.worker.system"),
    "supervisor/client": (
        "zmq",
        "psutil",
        "sup.supervisor.display",
        "sup.supervisor.hosts",
        "sup.supervisor.git",
        "sup.supervisor.sync",
        "sup.supervisor.sandbox.bubblewrap",
    ),
    "supervisor/sync": ("sup.supervisor.git", "sup.supervisor.hosts.ssh"),
    "supervisor/hosts": (),
    "supervisor/git": ("psutil", "sup.supervisor.sandbox"),
    "supervisor/sandbox": ("sup.supervisor.git", "sup.supervisor.daemon.settings"),
    "supervisor/display": (),
    "supervisor/cli": (
        *API,
        "typer",
        "rich",
        "psutil",
        "sup.supervisor.tools.server.serve",
        "sup.supervisor.ui",
    ),
    "supervisor/cli/terminal": (*API, "rich"),
    "supervisor/ui": (*API, "textual", "rich"),
    "supervisor/merge": (*API, "sup.supervisor.sync.work"),
    "supervisor/tools": API,
    "supervisor/builtin": (*API, "sup.supervisor.tools"),
}


def imported_names(path: Path) -> list[tuple[int, str]]:
    """Lists every import with its line, also those inside functions and under TYPE_CHECKING."""
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [(node.lineno, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [(node.lineno, f"{'.' * node.level}{node.module}.{alias.name}") for alias in node.names]
    return names


def is_within(name: str, packages: tuple[str, ...]) -> bool:
    return any(name == package or name.startswith(package + ".") for package in packages)


def source_files(root: Path) -> dict[str, Path]:
    """Finds sup's modules, by the names under which they are installed."""
    return {
        ".".join(("sup", *path.relative_to(root).with_suffix("").parts)).removesuffix(".__init__"): path
        for top in ("protocol", "worker", "supervisor")
        for path in sorted((root / top).rglob("*.py"))
    }


def module_of(name: str, modules: dict[str, Path]) -> str | None:
    """Gives the module of sup that an imported name is, or is defined in."""
    return next((module for module in (name, name.rpartition(".")[0]) if module in modules), None)


def is_private(name: str) -> bool:
    return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def violations(root: Path) -> list[str]:
    found = []
    modules = source_files(root)
    for path in modules.values():
        relative = path.relative_to(root)
        folder = max((folder for folder in ALLOWED if relative.is_relative_to(folder)), key=len)
        own = () if folder == "supervisor" else ("sup." + folder.replace("/", "."),)
        allowed = (*ALLOWED[folder], *own, "sup.protocol", *sys.stdlib_module_names)
        forbidden = (*FORBIDDEN, *FORBIDDEN_IN.get(folder, ()))
        for line, name in imported_names(path):
            module = module_of(name, modules)
            is_sibling = module is not None and modules[module].parent == path.parent
            if is_private(name) and not is_sibling:
                found.append(f"{relative}:{line}: {name} is private to another package")
            elif is_within(name, forbidden) or not is_within(name, allowed):
                found.append(f"{relative}:{line}: {folder}/ may not import {name}")
    return found


def cycles(root: Path) -> list[str]:
    """Names import cycles, until none is left if one import of each is taken away."""
    modules = source_files(root)
    imports = {
        module: {imported for _, name in imported_names(path) if (imported := module_of(name, modules))}
        for module, path in modules.items()
    }
    found = []
    while True:
        try:
            graphlib.TopologicalSorter(imports).prepare()
            return found
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            found.append(f"import cycle: {' -> '.join(cycle)}")
            imports[cycle[0]].remove(cycle[1])


if __name__ == "__main__":
    sys.exit("\n".join(violations(ROOT) + cycles(ROOT)) or None)
