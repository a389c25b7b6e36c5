import os
import shutil

import pytest
from repositories import shell


@pytest.fixture
def repository(sup, monkeypatch):
    """The working directory, as a repository with one commit on `main`."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    settings = sup.work.parent / "gitconfig"
    settings.write_text("[user]\nname = test\nemail = test@localhost\n[status]\nshowUntrackedFiles = no\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    shell("git init -qb main; mkdir src; echo old | tee file src/code; echo .env > .gitignore")
    shell("git add .; git commit -qm first")
    return sup.work
