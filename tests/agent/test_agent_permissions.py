"""Permission requests, and who or what answers them."""

import pytest
from harness import until
from probes import refusal


def test_a_request_waits_shows_what_is_asked_and_takes_one_answer(sup, agents):
    task = agents.start()
    asking = agents.tell(task, "ask 'rm -r build'", "ask-edit a.py old new", "ask third", "ask fourth")
    assert (asking.activity, asking.request) == ("needs_input", "r1")
    assert "needs input" in sup.cli("tasks").stdout
    assert sup.cli("wait", "--idle", task.id).stdout == "needs_input\n"
    for command in (["wait"], ["output", "-f"]):
        notice = sup.spawn(*command, task.id).stderr.readline()
        assert "rm -r build" in notice and task.id in notice
    assert "r1 allowed (Once): Run: rm -r build" in sup.cli("approve", task.id, "--request", "r1").stdout

    assert agents.rest(task).request == "r2"
    shown = sup.cli("show", task.id).stdout
    assert "-old" in shown and "+new" in shown
    assert "r1 is not pending" in sup.cli("approve", task.id, "--request", "r1", code=1).stderr
    assert "r2 denied (No): Edit a.py" in sup.cli("deny", task.id).stdout

    assert agents.rest(task).request == "r3"
    assert refusal(sup.client.approve, task, option=4).code == "invalid"
    assert refusal(sup.client.deny, task, option=1).code == "invalid"
    assert sup.client.approve(task, option=1)["option"] == "Always"
    assert agents.rest(task).request == "r4"
    assert sup.client.approve(task, option=2)["outcome"] == "denied"
    assert agents.rest(task).activity == "idle"
    assert refusal(sup.client.approve, task).code == "wrong_state"
    assert chosen(agents, task) == ["once", "no", "always", "no"]
    assert agents.conversation(task)["denials"] == ["Edit a.py", "Run: fourth"]

    assert agents.tell(task, "withdraw gone", "wait go").activity == "needs_input"
    (sup.work / "gone").touch()
    until(lambda: sup.client.get(task).activity == "busy")
    assert agents.conversation(task)["requests"] == []


def chosen(agents, task):
    answers = [message["result"] for message in agents.received(task) if "result" in message]
    return [answer["outcome"].get("optionId") for answer in answers]


def test_always_is_remembered_for_one_agent_and_one_kind_and_answers_once(sup, agents):
    task, other = agents.start("ask first ; ask second", keep=True), agents.start("ask first")
    agents.rest(task)
    assert "allowed every command" in sup.cli("approve", "--always", task.id).stdout
    assert agents.rest(task).activity == "idle"
    assert chosen(agents, task) == ["once", "once"]
    assert agents.tell(task, "ask-edit a b c").activity == "needs_input"
    assert agents.rest(other).activity == "needs_input"
    killed = sup.client.kill(other)
    assert (killed.request, agents.conversation(other)["requests"]) == (None, [])


def test_always_does_not_cover_a_request_whose_kind_is_yet_to_come(sup, agents):
    task = agents.start("ask lookup other", keep=True)
    agents.rest(task)
    sup.client.approve(task, always=True)
    assert agents.ask(task, "ask-bare other Run") == "once\n"
    assert agents.tell(task, "ask-bare execute 'rm -r build'").activity == "needs_input"
    until(lambda: sup.client.get(task).detail == "asks: rm -r build")
    announced = [event for event in sup.client.events(0, follow=False) if event["type"] == "needs_input"]
    assert [event["summary"] for event in announced] == ["asks: Run: lookup", "asks: rm -r build"]


@pytest.mark.slow
def test_an_exact_rule_is_listed_outlives_a_resume_and_is_revoked(sup, agents):
    task = agents.start("ask 'make test' ; ask 'make test' ; ask 'make deploy'", keep=True)
    agents.rest(task)
    assert "--request r1 --always --exact" in sup.cli("show", task.id).stdout
    assert "--always" in sup.cli("approve", task.id, "--exact", code=2).stderr
    assert "`make test`" in sup.cli("approve", task.id, "--always", "--exact").stdout
    assert agents.rest(task).detail == "asks: Run: make deploy"
    shown = sup.cli("show", task.id).stdout
    assert "asks, except by 1 rule" in shown and "  the command `make test`\n" in shown
    sup.client.kill(task)
    sup.client.resume(task)
    assert agents.ask(task, "ask 'make test'") == "once\n"
    sup.cli("set", task.id, "always=none")
    assert agents.tell(task, "ask 'make test'").activity == "needs_input"
    assert agents.conversation(task)["rules"] == []


def test_a_policy_answers_in_the_persons_place(sup, agents):
    task = agents.start(permissions="deny")
    assert agents.ask(task, "ask-edit a b c") == "no\n"
    # How one agent stops after a denial.
    assert agents.ask(task, "ask ls", "stop cancelled") == "no\n"
    sup.client.set_permissions(task, "edits")
    assert agents.ask(task, "ask-edit a b c") == "once\n"
    assert "[permission" not in agents.transcript(task)
    assert agents.tell(task, "ask-bare edit 'Edit some file'").activity == "needs_input"
    sup.client.approve(task)
    agents.rest(task)
    assert agents.tell(task, "ask ls").activity == "needs_input"
    assert sup.client.set_permissions(task, "allow").permissions == "allow"
    assert agents.ask(task, "ask pwd") == "once\n"
    assert chosen(agents, task) == ["no", "no", "once", "once", "once", "once"]


def test_an_agent_streams_through_the_supervisors_death_and_its_request_can_be_answered(sup, agents):
    task = agents.start("later 'stream 0 0.01' ; ask deploy")
    assert agents.rest(task).request == "r1"
    follower = sup.spawn("output", "-f", task.id)
    follower.stderr.readline()
    sup.kill_supervisor()
    before = len(agents.transcript(task))
    until(lambda: len(agents.transcript(task)) > before + 20)
    assert sup.client.get(task).activity == "needs_input"
    assert sup.client.approve(task, request="r1")["outcome"] == "allowed"
    assert sup.client.wait(task, 40).status == "completed"
    lines = follower.stdout.read().splitlines()
    numbers = [int(line) for line in lines if line.isdigit()]
    assert numbers == list(range(len(numbers))) and "once" in lines
    events = [event["type"] for event in sup.client.events(0, follow=False)]
    assert events.count("needs_input") == 1


def test_only_a_rule_that_names_a_file_of_settings_covers_it_and_show_lists_what_was_allowed(sup, agents):
    agents.define("other", config_files=["conf/*.ini"])
    task = agents.start(permissions="edits")
    agents.ask(task, *(f"ask-edit file{number} a b" for number in range(7)))
    assert agents.tell(task, "ask-edit conf/a.ini a b").activity == "needs_input"
    sup.client.approve(task, always=True)
    assert agents.ask(task, "ask-edit ../beside a b") == "once\n"
    assert agents.tell(task, "ask-edit conf/a.ini a b").activity == "needs_input"
    assert sup.client.approve(task, always=True, exact=True)["rule"] == f"every edit of {sup.work}/conf/a.ini"
    assert agents.ask(task, "ask-edit conf/a.ini c d") == "once\n"
    assert agents.tell(task, "ask-edit .mcp.json a b").activity == "needs_input"
    shown = sup.cli("show", task.id).stdout
    assert "7 by --permissions edits, most recently:\n    Edit file2\n" in shown
    assert "2 by approve --always:\n    Edit ../beside\n    Edit conf/a.ini\n" in shown
    assert f"""sup output {task.id} --json | grep '"outcome": "allowed"'""" in shown
    assert sup.cli("output", task.id, "--json").stdout.count('"outcome": "allowed"') == 11


def test_an_agent_whose_rules_cannot_be_read_does_not_start(agents):
    task = agents.finish("say hi", agents.define("opencode"))
    assert task.reason == "start_failed" and "no word `acp`" in task.detail
    assert agents.finish("say hi", agents.define("opencode", rewrite_rules=False)).status == "completed"
