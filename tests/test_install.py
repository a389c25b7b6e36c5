"""A built wheel is complete, and works with no checkout in reach."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

from harness import TESTS

ROOT = TESTS.parent
FOLDERS = ("protocol", "worker", "supervisor")


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True, timeout=300)


def test_a_wheel_installs_and_runs_outside_the_checkout(sup, tmp_path):
    source, target = tmp_path / "source", tmp_path / "venv"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"sup/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("sup_tasks-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected

    venv.create(target, symlinks=True)
    pip("--python", target / "bin/python", "install", "--no-compile", "--no-deps", wheel)
    # Borrows the dependencies. The .pth files of a directory added this way, and so the checkout, stay out.
    (packages,) = target.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("platlib"))

    where = "import sup.supervisor; print(sup.supervisor.__file__)"
    command = [target / "bin/sup", "run", "--follow", target / "bin/python", "-c", where]
    done = subprocess.run(command, env=sup.environment(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, f"{packages}/sup/supervisor/__init__.py\n"), done.stderr
