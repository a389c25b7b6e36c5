"""`sup ui`: a full-screen view of every task, on Textual. It owns none of them."""

import importlib
import os

# At Textual's 60, a key that follows a frame of streaming text waits for the next. The window paces its own
# frames. Textual reads this once, and tasks started from the window must not inherit it.
if "TEXTUAL_FPS" not in os.environ:
    os.environ["TEXTUAL_FPS"] = "500"
    importlib.import_module("textual.constants")
    del os.environ["TEXTUAL_FPS"]
