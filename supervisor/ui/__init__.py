"""Implements `sup ui`, a full-screen view of every task, on Textual. It owns none of the tasks."""

import importlib
import os

# At Textual's 60 frames a second, a key that follows a frame of streaming text waits for the next one. The
# window paces its own frames. Textual reads the variable once, and tasks must not inherit it from the window.
if "TEXTUAL_FPS" not in os.environ:
    os.environ["TEXTUAL_FPS"] = "500"
    importlib.import_module("textual.constants")
    del os.environ["TEXTUAL_FPS"]
