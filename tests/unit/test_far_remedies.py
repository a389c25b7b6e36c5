"""A command that a host recommends must do the right thing when it is typed on this machine."""

import pytest

from sup.protocol.hosts import Destination, Installation
from sup.supervisor.daemon.far.remedies import for_this_machine
from sup.supervisor.daemon.store.hosts import StoredHost

BOX = StoredHost(
    name="box",
    destination=Destination(address="me@gpu7"),
    installation=Installation(build="b", python="/far/b/bin/python", home="/far/home"),
    environment={},
    config=None,
)


@pytest.mark.parametrize(
    ("there", "here"),
    [
        ("`kill -CONT 44` continues it", "`ssh me@gpu7 'kill -CONT 44'` continues it"),
        ("end it with `kill 7`", "end it with `ssh me@gpu7 'kill 7'`"),
        ("`sup daemon stop`", "`ssh me@gpu7 'env SUP_HOME=/far/home /far/b/commands/sup daemon stop'`"),
        ("`sup group default --resume` releases it", "`sup group default --on box --resume` releases it"),
        ("`sup group gpu --on box --resume`", "`sup group gpu --on box --resume`"),
        ("`sup kill task_3` ends both", "`sup kill task_3` ends both"),
    ],
)
def test_a_remedy_is_aimed_at_the_host(there, here):
    assert for_this_machine(there, BOX) == here
