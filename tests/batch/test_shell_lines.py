"""Whatever sup accepts as a shell line must keep any line as text, in the real shells."""

import os
import random
import re
import subprocess

import pytest

from sup.protocol.errors import SupError
from sup.protocol.jobspec import JobSpec
from sup.protocol.placeholders import Placeholders
from sup.protocol.template import BatchLine, Template
from sup.supervisor.client.shell_values import ShellLine

ROUNDS = int(os.environ.get("SUP_TEST_ROUNDS", 100))
# Each of these makes the file `ran` if it is ever read as code. No piece of it is a word of the grammar below.
LINES = [
    "a[$(: >ran)]",
    "x'; : >ran; 'y \"; : >ran; \" `: >ran` $(: >ran) * {p,q} {} {#} \\",
    "u\n: >ran\nEOF\n: >ran\n)\n: >ran #\\' \x01\x7f é",
]
ATOMS = [
    *["{}"] * 12,
    *[
        "a",
        "b",
        "{#}",
        "\\{\\}",
        "\\{#\\}",
        "$x",
        "${x}",
        "${x:-a}",
        "${#}",
        "$#",
        "$$",
        "\\\\",
        "\\'",
        '\\"',
        "\\{}",
        "$",
        "#",
        "=",
    ],
    *["1", "-eq", "-v", "==", "*", "~", ",", "esac", "EOF"],
]
WRAPPERS = [
    *["'%'", '"%"', "$'%'", '$"%"', "`w %`", "${x:-%}", "${x#%}", "$((%))", "$[%]", "v[%]", "{%,%}"],
    *["$(@)", '"$(@)"', "<(@)", "%%", "%%", "%\\\n%", "@(%)"],
]
COMMANDS = [
    *["w % %"] * 6,
    *["@; @", "@ && @", "@\n@", "@ | @", "(@)", "{ @; }", "@ # %\n@", "w % \\\n %", "x=%", "v[%]=%"],
    *["v=(% %)", "v=([%]=%)", "[[ % -eq % ]]", "[[ % == % ]]", "[[ -v % ]]", "[[ % =~ (%) ]]", "((%))"],
    *["[[ ( % -lt % ) && % ]]", "case % in %) @;; esac", "w >&%", "w <<< %", "f() { @; }; f"],
    *["w % <<EOF\n%\nEOF\n@", "w <<-'EOF' %\n%\n\tEOF\n@", "w <<EOF; @\n%\nEOF", "for i in %; do @; done"],
]
NOISE = [*"'\"`\\$#(){}[] \n;<", "$(", "\\\n", "<<", "]]", "[[ ", "))"]


def checked_shell_line(line, what):
    return ShellLine(line, Placeholders()).checked(what)


def filled(template, line):
    return Template(job=JobSpec(command=[], cwd="/")).fill(template, BatchLine(1, line), 7, quotes=True)


def expand(chance, shape, depth):
    def word():
        return (
            expand(chance, chance.choice(WRAPPERS), depth - 1)
            if depth > 0 and chance.random() < 0.4
            else chance.choice(ATOMS)
        )

    def command():
        return expand(chance, chance.choice(COMMANDS if depth > 0 else ["w %"]), depth - 1)

    pieces = shape.replace("@(%)", "\0")
    made = "".join({"%": word, "@": command}.get(piece, lambda piece=piece: piece)() for piece in pieces)
    return made.replace("\0", f"@({word()})")


def accepted_templates(seed):
    chance = random.Random(seed)
    while True:
        template = expand(chance, "@", 3) + chance.choice(["", "; w {}", " {}"])
        for _ in range(chance.choice([0, 0, 1, 2])):
            at = chance.randrange(len(template) + 1)
            template = template[:at] + chance.choice(NOISE) + template[at:]
        try:
            if "{}" in (template := checked_shell_line(template, "the command")):
                yield template
        except SupError:
            continue


def words_seen(shell, template, line, folder):
    """Runs the line with `w`, which notes each of its arguments."""
    script = "exec 9>&2 2>errors; w() { printf '%s\\0' \"$@\" >&9; }\n" + filled(template, line)
    done = subprocess.run(
        [shell, "-c", script],
        cwd=folder,
        env={"PATH": "/nonexistent", "HOME": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=20,
    )
    return os.fsdecode(done.stderr).split("\0")[:-1]


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
def test_no_line_is_ever_read_as_code(shell, tmp_path):
    for _, template in zip(range(ROUNDS), accepted_templates(shell), strict=False):
        for line in LINES:
            words = words_seen(shell, template, line, tmp_path)
            assert not (tmp_path / "ran").exists(), (template, line)
            # A later `*` must not find what a redirection has made.
            for file in tmp_path.iterdir():
                file.unlink()
            # The user's own unquoted variable splits, and commands that run at once mix their lines.
            if "x=" not in template and not ("\n" in line and re.search(r"<\(|[|&]", template)):
                assert all(line in word for word in words if ">ran" in word), (template, line, words)


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("w {}", ["%"]),
        ("w out/{}.{#} {}{}", ["out/%.7", "%%"]),
        ('w "it\'s {#}: "{} \\{} ${#}', ["it's 7: %", "{}", "0"]),
        ('w "$(printf %s {})"', ["%"]),
        ("x=1; w $x{} $((x + 1)) ${x:-2} \\${} # it's\nw {}", ["1%", "2", "1", "$%", "%"]),
        ("w {} <<EOF\nit's\nEOF\nw \\\n {}", ["%", "%"]),
        ('line={}; w "<$line>"', ["<%>"]),
        ("case {} in a) ;; *) [ -n {} ] && w `w` {};; esac", ["", "%"]),
    ],
)
def test_the_line_is_one_word(shell, template, expected, tmp_path):
    for line in [*LINES, "if", "a=b", "-n", " 2 "]:
        words = words_seen(shell, checked_shell_line(template, "the command"), line, tmp_path)
        assert words == [word.replace("%", line) for word in expected]
