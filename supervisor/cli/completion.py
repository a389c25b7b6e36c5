"""Implements `sup --install-completion` and `sup --show-completion`.

All three scripts ask typer in its format for fish: a word on each line, with any description after a tab.
Where sup offers nothing, they offer files to `run` and `send`, which alone take any.
"""

import os
import shlex
from pathlib import Path

import psutil

from sup.protocol.errors import Code, SupError
from sup.supervisor.cli.terminal.streams import say

# typer wraps a description at the terminal's width, and the second line would be taken for a word.
_ASK = "env COLUMNS=999 _SUP_COMPLETE=complete_fish _TYPER_COMPLETE_FISH_ACTION=get-args _TYPER_COMPLETE_ARGS"

_BASH = r"""
_sup_completion() {
    local line=${COMP_LINE:0:COMP_POINT} offer
    # bash replaces only what follows the last = or : of the word.
    local word=${line##*[ =]}
    local kept=${word%"$2"}
    COMPREPLY=()
    [[ $3 == *[\<\>]* ]] && return
    while IFS=$'\t' read -r offer _; do
        [[ $offer ]] && COMPREPLY+=("${offer#"$kept"}")
    done < <(ASK="$line" sup 2>/dev/null)
    [[ ${COMP_WORDS[1]} == run || ${COMP_WORDS[1]} == send ]] || compopt +o default 2>/dev/null
    return 0
}
complete -o default -F _sup_completion sup
"""

_ZSH = r"""
#compdef sup

_sup_offers() {
    ASK="$1" sup 2>/dev/null
}

_sup_completion() {
    local -a offers
    offers=(${(f)"$(_sup_offers "${words[1,CURRENT-1]} $PREFIX")"})
    compset -P '--[^=]#='
    if (( $#offers )); then
        offers=("${(@)${(@)offers//:/\\:}/$'\t'/:}")
        _describe sup offers
    elif [[ $words[2] == (run|send) ]]; then
        _files
    fi
}

_sup_compctl() {
    emulate -L zsh
    local -a typed
    local position
    read -cA typed
    read -cn position
    reply=(${${(f)"$(_sup_offers "${typed[1,position-1]} $1")"}%%$'\t'*})
    [[ $1 != --*=* ]] || reply=("${1%%=*}="$^reply)
}

if [[ ${zsh_eval_context[-1]} == loadautofunc ]]; then
    # The first Tab has loaded this file from fpath, and waits for its answer.
    compdef _sup_completion sup
    _sup_completion "$@"
elif (( ${+functions[compdef]} )); then
    compdef _sup_completion sup
else
    # Turning compinit on would change how every other command is completed.
    compctl -K _sup_compctl + -f sup
fi
"""

_FISH = r"""
function __sup_completion
    set -l offers (ASK=(commandline -cp | string collect) sup 2>/dev/null | string match -rv '^$')
    if set -q offers[1]
        set -l option (commandline -ct | string match -r -- '^--[^=]*=')
        printf '%s\n' "$option"$offers
    else if __fish_seen_subcommand_from run send
        __fish_complete_path (commandline -ct)
    end
end
complete --command sup --no-files --arguments '(__sup_completion)'
"""

_SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}


def set_up_completion(install: bool, named: list[str]) -> None:
    """Installs or prints the script for the shell that is named, or else for the one that called."""
    shell = " ".join(named) or _calling_shell()
    if shell not in _SCRIPTS:
        raise SupError(
            Code.INVALID, "name the shell, as in `sup --install-completion zsh`: bash, zsh or fish"
        )
    script = _SCRIPTS[shell].lstrip().replace("ASK", _ASK)
    if not install:
        print(script, end="")
        return
    path, startup_file = _places(shell)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script)
    say(f"Installed {shell} completion in {path}. It works in new shells.")
    if startup_file:
        _load_at_start(path, startup_file)


def _calling_shell() -> str:
    names = [*(parent.name() for parent in psutil.Process().parents()), os.environ.get("SHELL", "")]
    return next((name for name in map(os.path.basename, names) if name in _SCRIPTS), "")


def _places(shell: str) -> tuple[Path, Path | None]:
    """Gives the script's path, and the file that must load it."""
    home = Path.home()
    if shell == "bash":
        return home / ".bash_completions/sup.sh", home / ".bashrc"
    if shell == "zsh":
        return home / ".zfunc/_sup", Path(os.environ.get("ZDOTDIR") or home, ".zshrc")
    return Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "fish/completions/sup.fish"), None


def _load_at_start(script: Path, startup_file: Path) -> None:
    """Appends one line, once. The rest of the file is never rewritten."""
    quoted = shlex.quote(str(script))
    line = f"[ ! -f {quoted} ] || source {quoted}"
    try:
        content = startup_file.read_bytes() if startup_file.exists() else b""
        if os.fsencode(line) in content.splitlines():
            return
        with startup_file.open("ab") as file:
            file.write(os.fsencode(("\n" if content else "") + line + "\n"))
    except OSError as error:
        raise SupError(
            Code.STORAGE, f"cannot change {startup_file}: {error.strerror}; add this line to it: {line}"
        ) from error
    say(f"Added a line that loads it to {startup_file}.")
