"""Declares the window as its helpers see it, since they cannot import it."""

from typing import Protocol

from sup.supervisor.ui.composer import Composer
from sup.supervisor.ui.model import Model
from sup.supervisor.ui.operations import Operations
from sup.supervisor.ui.reviewing import Reviewing
from sup.supervisor.ui.saved_state import SavedState
from sup.supervisor.ui.sidebar import Sidebar
from sup.supervisor.ui.starter import Starter
from sup.supervisor.ui.steering import Steering
from sup.supervisor.ui.tabs import Tabs
from sup.supervisor.ui.taskview import TaskView
from sup.supervisor.ui.toasts import Toasts
from sup.supervisor.ui.welcome import Welcome


class Parts(Protocol):
    """Lists the window's parts, and what it can be asked to do."""

    composer: Composer
    saved: SavedState
    model: Model
    operations: Operations
    reviewing: Reviewing
    sidebar: Sidebar
    starter: Starter
    steering: Steering
    tabs: Tabs
    toasts: Toasts
    view: TaskView
    welcome: Welcome

    def set_split(self, percent: int) -> None: ...
    def report(self, error: Exception) -> None: ...
