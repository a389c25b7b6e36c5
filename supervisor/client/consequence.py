"""Makes an error say whether the request that it ended may take effect all the same."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sup.protocol import host_requests, requests
from sup.protocol.errors import Code, SupError

# These change nothing that a caller would have to look up before trying again.
_ONLY_ASKING = (
    host_requests.DescribeHome,
    requests.Follow,
    host_requests.GetDestination,
    host_requests.ListHosts,
    host_requests.PrepareHost,
    host_requests.ReadNews,
    requests.Select,
    requests.WaitUntilReady,
    requests.FollowBatch,
    requests.Get,
    requests.GetDaemonStatus,
    requests.GetDetails,
    requests.GetToolContext,
    requests.ListBatch,
    requests.ListGroups,
    requests.ListPresets,
    requests.ListProcesses,
    requests.ListTasks,
    requests.MarkSeen,
    requests.NoteRead,
    requests.ReadChanges,
    requests.ReadEvents,
    requests.SelectAll,
    requests.Wait,
    requests.WaitAsTool,
    requests.WaitForPermissionRequest,
    requests.WaitForTurn,
    requests.WaitUntilIdle,
)


def add_consequence(error: SupError, request: requests.Request[Any], may_have_arrived: bool) -> None:
    """Completes the error. `may_have_arrived` says that a supervisor may have acted without saying so."""
    if isinstance(request, _ONLY_ASKING) or (
        isinstance(request, host_requests.Errand) and request.only_reads
    ):
        return
    if may_have_arrived or error.may_take_effect:
        error.may_take_effect = True
        if "take effect" not in error.message:
            error.message += ". The request may still take effect, so check before you repeat it"
    elif error.code == Code.UNAVAILABLE:
        error.message += ". The request was not carried out"


@contextlib.contextmanager
def after_taking_effect(what: str) -> Iterator[None]:
    """Surrounds the rest of an operation whose first step is done, and makes its errors say so."""
    try:
        yield
    except SupError as error:
        error.may_take_effect = True
        if error.code not in (Code.AGENT, Code.INTERRUPTED):  # These two tell of the step's own result.
            error.message += f". {what}"
        raise
