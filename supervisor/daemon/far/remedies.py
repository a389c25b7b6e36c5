"""Rewrites the commands that a host recommends, since the user will type them on this machine."""

import os
import re
import shlex

from sup.supervisor.daemon.store.hosts import StoredHost


def for_this_machine(text: str, host: StoredHost) -> str:
    """Aims each command at the host. As it stood, a `kill` would signal a stranger here."""

    def through_ssh(command: str) -> str:
        return f"`{shlex.join(['ssh', host.destination.address, command])}`"

    if "`" not in text:
        return text
    build = os.path.dirname(os.path.dirname(host.installation.python))
    far_sup = shlex.join(["env", f"SUP_HOME={host.installation.home}", f"{build}/commands/sup"])
    text = re.sub(r"`(kill (?:-[A-Z]+ )?[0-9]+)`", lambda found: through_ssh(found[1]), text)
    text = re.sub(r"`sup (daemon [a-z]+)`", lambda found: through_ssh(f"{far_sup} {found[1]}"), text)
    return re.sub(r"`(sup group [^\s`]+)(?= --(?!on ))", lambda found: f"`{found[1]} --on {host.name}", text)
