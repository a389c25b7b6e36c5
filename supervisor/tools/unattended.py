"""Keeps a command that nobody can type at from waiting in an editor or a pager."""

_EDITORS = (
    *("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GH_EDITOR", "HGEDITOR", "JJ_EDITOR"),
    *("SVN_EDITOR", "KUBE_EDITOR", "PSQL_EDITOR", "SUDO_EDITOR", "SYSTEMD_EDITOR"),
)
_PAGERS = ("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER", "PSQL_PAGER", "AWS_PAGER")
# Without a terminal, vim waits for ever at the end of its input. Scripted edits are done within the second.
_VIM_GIVES_UP = (
    "if !has('ttyin') | set shortmess+=A | "
    """execute 'autocmd SafeState * call timer_start(1000, {-> execute("cquit")})' | endif"""
)


def unattended_variables(takes_input: bool) -> dict[str, str]:
    """Gives the variables by which an editor leaves its file as it is, and a pager prints everything.

    Programs have variables of their own, which outrank both their settings and the general ones.
    """
    variables = dict.fromkeys(_EDITORS, "true") | dict.fromkeys(_PAGERS, "cat")
    return variables if takes_input else variables | {"VIMINIT": _VIM_GIVES_UP}
