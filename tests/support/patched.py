"""Alters the supervisors that a test starts, and so their fork servers and workers."""

import textwrap


def patch_supervisor(sup, monkeypatch, source):
    """The source runs in each later supervisor of the home before anything else does."""
    folder = sup.home.parent / "patch"
    folder.mkdir()
    indented = textwrap.indent(textwrap.dedent(source), "    ")
    (folder / "sitecustomize.py").write_text(f"import os\nif 'SUP_DAEMON' in os.environ:\n{indented}\n")
    monkeypatch.setenv("PYTHONPATH", str(folder))
