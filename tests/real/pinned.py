"""The real agents that are tested. As a program: installs those that SUP_TEST_AGENTS names, or all."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "agents"
FROM_NPM = {
    "claude": "@agentclientprotocol/claude-agent-acp@0.117.1",
    "codex": "@agentclientprotocol/codex-acp@2.14.1",
    "gemini": "@google/gemini-cli@0.72.0",
    "opencode": "opencode-ai@1.19.5",
    "qwen": "@qwen-code/qwen-code@0.24.4",
}
FROM_PYPI = {"vibe": "mistral-vibe==3.2.10"}
SCARCE = ("certifi", "mistralai-otel-observability", "mistralai-vibe-harness")
PACKAGES = FROM_NPM | FROM_PYPI
# By program: what must hold of it, arguments that check that, and the conda-forge package that will do.
RUNTIMES = {
    "node": ("22 or later", ["-e", "process.exit(+(parseInt(process.versions.node) < 22))"], "nodejs=24"),
    "python3": ("3.12 or later", ["-c", "import sys; sys.exit(sys.version_info < (3, 12))"], "python=3.12"),
}


def chosen():
    names = os.environ.get("SUP_TEST_AGENTS", "").replace(",", " ").split() or list(PACKAGES)
    if unknown := set(names) - set(PACKAGES):
        sys.exit(f"SUP_TEST_AGENTS: no agent {', '.join(sorted(unknown))}; there are {', '.join(PACKAGES)}")
    return names


def folder(name):
    return CACHE / f"{name}-{PACKAGES[name].replace('==', '@').rpartition('@')[2]}"


def runtime(program):
    """The system's if it is new enough, else one in the cache."""
    wanted, check, package = RUNTIMES[program]
    own = CACHE / program / "bin" / program
    for candidate in (shutil.which(program), shutil.which(own)):
        if candidate and subprocess.run([candidate, *check]).returncode == 0:
            return Path(candidate)
    if not shutil.which("micromamba"):
        sys.exit(f"the real agents need {program} {wanted}: put it on PATH, or micromamba to fetch it")
    print(f"installing {package} from conda-forge", flush=True)
    create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", CACHE / program, package], check=True)
    return own


def requirements(target, package, pip):
    """Vibe pins every package that it needs. Where the index lacks one of `SCARCE` in that release, any will do."""
    listing = f"from importlib.metadata import requires; print(*requires({package!r}), sep='\\n')"
    found = []
    for line in subprocess.check_output([target / "bin" / "python", "-c", listing], text=True).splitlines():
        name = line.partition("==")[0]
        is_lacking = name in SCARCE and subprocess.run([*pip, line], capture_output=True).returncode
        if is_lacking:
            print(f"{line} cannot be had, so another release stands in", flush=True)
        found.append(name if is_lacking else line)
    return found


def install(name):
    """Leaves `path` in the agent's folder: what PATH needs to run it, and the sign that it is whole."""
    target = folder(name)
    if (target / "path").exists():
        return
    print(f"installing {PACKAGES[name]}", flush=True)
    shutil.rmtree(target, ignore_errors=True)
    path = [str(target / "bin")]
    if name in FROM_NPM:
        path.append(str(runtime("node").parent))
        command = [
            "npm",
            "install",
            "--global",
            "--prefix",
            target,
            "--no-audit",
            "--no-fund",
            PACKAGES[name],
        ]
    else:
        subprocess.run([runtime("python3"), "-m", "venv", target], check=True)
        pip = [target / "bin" / "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, PACKAGES[name]], check=True)
        command = [*pip, *requirements(target, PACKAGES[name].partition("==")[0], pip)]
    subprocess.run(command, env=os.environ | {"PATH": ":".join([*path, os.environ["PATH"]])}, check=True)
    (target / "path").write_text(":".join(path))


if __name__ == "__main__":
    try:
        for agent in chosen():
            install(agent)
    except subprocess.CalledProcessError as error:
        sys.exit(f"installing failed; see above what {Path(error.cmd[0]).name} said")
