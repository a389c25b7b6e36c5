"""What a batch has printed, with its values or bare, and what is said of its failures."""

from harness import DEADLINE, Terminal, until

from sup.supervisor.client import submit


def test_values_label_the_output_the_record_and_the_failures(sup):
    sup.client.group("sweep", parallel=2)
    for lr, code in (("0.1", 0), ("\x1b[2J\n\udcff", 3)):
        submit.start(
            sup.connection, f"echo out; exit {code}", {"group": "sweep"}, values={"lr": lr, "bs": "32"}
        )
    odd = r"lr=\x1b[2J\n\xff"
    assert f"task_2 failed: exited with code 3 ({odd} bs=32)" in sup.cli("wait", "1", "2", code=3).stderr
    assert sup.cli("output", "-g", "sweep").stdout == f"lr=0.1 bs=32 | out\n{odd} bs=32 | out\n"
    assert sup.json("output", "-g", "sweep")[0]["values"] == {"lr": "0.1", "bs": "32"}
    assert f"values:\n  {odd}\n  bs=32\n" in sup.cli("show", "2").stdout
    assert sup.cli("tasks", "--search", "lr=0.1", "-q").stdout == "task_1\n"


def test_a_plain_list_is_labelled_by_its_lines(sup):
    sup.client.wait_all(sup.client.run_each(["a", "b c"], "echo got {}", parallel=2, group="list"))
    assert Terminal(sup, "output", "-g", "list", NO_COLOR="1").finish() == "a   | got a\nb c | got b c\n"
    assert sup.cli("output", "-g", "list").stdout == "a | got a\nb c | got b c\n"


def test_bare_output_is_exact_and_in_order_however_the_tasks_end(sup):
    line = r"printf '%s\377\r' {}; until test -e go{}; do sleep 0.05; done; test -e ok{} && printf end"
    for name in ("go2", "go3", "ok1", "ok3"):
        (sup.work / name).touch()
    first, second, third = sup.client.run_each(["1", "2", "3"], line, parallel=3, group="bare", cwd=sup.work)
    sup.client.wait_all([second, third])
    sup.printed(first, "1")
    done = sup.cli("output", "-g", "bare", "--no-prefix", text=False)
    assert done.stdout == b"1\xff\r2\xff\r3\xff\rend"
    assert done.stderr == b"sup: task_1 is still running (1)\nsup: task_2 failed: exited with code 1 (2)\n"

    with open(sup.work / "out", "wb") as out:
        follower = sup.spawn("output", "-g", "bare", "--no-prefix", "-f", stdout=out)
    (sup.work / "ok2").touch()
    sup.client.restart(second)
    sup.client.restart(first)
    until(lambda: sup.client.get(second).status == "completed")
    (sup.work / "go1").touch()
    assert follower.wait(DEADLINE) == 0
    whole = b"1\xff\rend2\xff\rend3\xff\rend"
    assert (sup.work / "out").read_bytes() == whole
    assert sup.cli("output", "-g", "bare", "--no-prefix", text=False).stdout == whole


def test_a_bare_follower_takes_in_newcomers_and_tells_of_what_it_could_not_print(sup):
    sup.client.group("bare", parallel=2)
    early = sup.client.run("echo early", group="bare")
    slow = sup.client.run(["cat"], stdin=True, group="bare")
    doomed = sup.client.run("echo never", group="bare", after=[slow])
    follower = sup.spawn("output", "-g", "bare", "--no-prefix", "-f")
    assert follower.stdout.readline() == "early\n"
    sup.client.restart(early)
    sup.client.remove(doomed, force=True)
    sup.client.run("echo late", group="bare")
    sup.client.send(slow, "slow", eof=True)
    assert (follower.stdout.read(), follower.wait(DEADLINE)) == ("slow\nlate\n", 1)
    said = follower.stderr.read()
    assert "task_1 was restarted after its output" in said and "task_3 was removed" in said


def test_a_rerun_of_one_point_makes_up_for_no_other(sup):
    tasks = sup.client.run_each(["a", "b"], "test -e {}", group="sweep", parallel=2)
    sup.cli("wait", "-g", "sweep", code=1)
    for name, task, code in zip("ab", tasks, (1, 0), strict=True):
        (sup.work / name).touch()
        sup.client.rerun(task)
        sup.cli("wait", "-g", "sweep", code=code)


def test_another_tools_habits_are_refused(sup):
    (sup.work / "table.txt").write_text("lr,bs\n0.1,32\n")
    for words, advice in [
        ("--each table.txt --each table.txt echo", "one file"),
        ("--each table.txt echo {lr}", "looks like a header"),
        ("--grid l=[1,2],[3,4] echo {l}", "inside brackets"),
        ("--grid a=1 echo {a} ::: x y", "no `:::`"),
    ]:
        assert advice in sup.cli("run", *words.split(), code=2).stderr
