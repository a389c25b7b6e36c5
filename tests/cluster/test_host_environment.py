"""Gives tasks a login's environment and a host's settings, through a real sshd and in real jobs."""

import re
import shutil
import sys

import pytest
from slurm_user import eventually, gate, outcome, supervisors

pytestmark = pytest.mark.slow

# Environment Modules and Lmod both define this function in /etc/profile.d, and export it.
MODULES = 'module() { [ "$2" = cuda ] && export CUDA=$(hostname); }\n[ -z "$BASH" ] || export -f module\n'


def configure(host, text):
    (host.home / ".config/sup").mkdir(parents=True, exist_ok=True)
    (host.home / ".config/sup/config.toml").write_text(text)


def advice_in(text):
    return re.findall(r"`(ssh .*?)`", text)


def test_stock_dotfiles_a_setup_and_notify_work_and_a_removal_can_be_finished(laptop, box):
    for name in (".profile", ".bashrc"):
        shutil.copy(f"/etc/skel/{name}", box.home)
    (box.folder / "profile.d").mkdir()
    (box.folder / "profile.d/modules.sh").write_text(MODULES)
    box.administer("mount", "--bind", box.folder / "profile.d", "/etc/profile.d")
    configure(box, "notify = 'echo $SUP_LABEL >> ~/heard'\n")
    configure(laptop, "[hosts.box]\nsetup = 'module load cuda; true'\n")
    laptop.cli("host", "add", "box")
    (box.home / ".local/bin").mkdir(parents=True)
    shutil.copy("/usr/bin/printenv", box.home / ".local/bin/mine")
    assert laptop.cli("run", "--on", "box", "-f", "mine", "CUDA").stdout == "box\n"

    laptop.cli("run", "--on", "box", "--name", "late", gate("go"))
    laptop.cli("daemon", "stop")
    (box.home / "go").touch()
    eventually(lambda: "late" in box.run("cat", "heard", code=None).stdout)
    laptop.cli("wait", "late")

    for line in advice_in(laptop.cli("host", "remove", "box").stdout):
        laptop.run("sh", "-c", line)
    eventually(lambda: not box.running(".sup-far"))
    assert not list(box.home.glob(".sup-far/*"))


@pytest.mark.parametrize(
    ("shell", "file", "line"),
    [
        ("zsh", ".zprofile", "export A=b"),
        ("fish", ".config/fish/config.fish", "set -x A b"),
        ("bsd-csh", ".cshrc", "setenv A b"),
    ],
)
def test_other_login_shells_give_their_variables_too(cluster, laptop, shell, file, line):
    box = cluster.add("box", shell=f"/usr/bin/{shell}")
    laptop.cli("host", "add", "box")
    (box.home / file).parent.mkdir(parents=True, exist_ok=True)
    (box.home / file).write_text(line + "\n")
    assert laptop.cli("run", "--on", "box", "-f", "printenv", "A").stdout == "b\n"


def test_ssh_is_asked_for_the_users_connect_timeout(laptop):
    (laptop.home / ".ssh/config").write_text("ConnectTimeout 77\n")
    probe = "from sup.supervisor.hosts.ssh import connect_timeout; print(connect_timeout('box'))"
    assert laptop.run(sys.executable, "-c", probe).stdout == "77.0\n"


def test_a_job_runs_the_setup_on_its_node_and_has_the_default_options(user, slurm):
    configure(
        user.host, f"[hosts.{user.on}]\nsetup = 'export NODE=$(hostname)'\nsbatch = '-w n2 --comment=lab'\n"
    )
    assert user.run("-f", "printenv", "NODE").stdout == "n2\n"
    assert user.run("-n", "own", "--sbatch=-w n1", "-f", "printenv", "NODE").stdout == "n1\n"
    assert slurm.job(user.show("own")["job_id"])["Comment"] == "lab"
    configure(user.host, f"[hosts.{user.on}]\nsetup = '. ./absent'\n")
    user.submit("broken")
    assert outcome(user.wait("broken")) == ("failed", "start_failed", None) and not user.runs("broken")


def test_the_advice_for_a_second_login_node_works_from_the_laptop(on_laptop, slurm):
    def move_to(node):
        return advice_in(user.cli("host", "add", "cluster", node, code=1).stderr)

    user = on_laptop
    user.submit("train", then=f"{gate('go')}; exit 3")
    user.started("train")
    stop, _ = move_to("login2")
    user.host.run("sh", "-c", stop)
    eventually(lambda: user.host.json("host")[0]["state"] == "connected")
    assert supervisors(slurm.login2) and not supervisors(slurm.login)

    slurm.login2.crash()
    _, take_over = move_to("login")
    user.host.run("sh", "-c", take_over)
    user.open_gate("go")
    assert outcome(user.wait("train")) == ("failed", "exit", 3) and len(user.runs("train")) == 1
