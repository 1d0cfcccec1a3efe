"""The repeating command, as each shell would hand it over."""

import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import truetalent as tt
from display.examples import KNOT
from truetalent.display.repeat import repeating
from truetalent.display.shells import shell_line
from truetalent.display.views import view_of


def by_cmd(line):
    """cmd acts on < > | & ^ outside quotes, and the C runtime then splits the words."""
    assert not re.search(r"[<>|&^]", re.sub(r'"[^"]*"', "", line))
    words, inside = [""], False
    for slashes, quotes, other in re.findall(r'(\\*)("+)|(.)', line):
        assert len(slashes) % 2 == 0
        if other == " " and not inside:
            words.append("")
            continue
        opening = bool(quotes) and not inside
        pairs, closing = divmod(len(quotes) - opening, 2)
        words[-1] += slashes[::2] + '"' * pairs + other
        inside = (inside or opening) and not closing
    return words


def by_powershell(line):
    words = re.findall(r"""'((?:[^']|'')*)'|"([^"$`]*)"|([\w+=:./-]+)|(\S)""", line)
    assert not any(stray for *_, stray in words)
    return [single.replace("''", "'") + double + bare for single, double, bare, _ in words]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text("a é\\\"'`$!=%<&^,@;", min_size=1, max_size=6), min_size=1, max_size=3))
def test_each_shell_gets_the_same_words(words):
    assert shlex.split(shell_line(words, "bash or zsh")) == words
    assert by_cmd(shell_line(words, "cmd")) == words
    assert by_powershell(shell_line(words, "PowerShell")) == words


@pytest.mark.parametrize("shell", ["bash or zsh", "PowerShell", "cmd"])
def test_usual_commands_are_the_same_in_all(shell):
    call = {"verb": "fit", "data": r"C:\My data\a.csv", "model": "m = a  # mean\ny ~ Normal(m, s)", "where": 'p != "C"'}
    expected = r'''truetalent fit "C:\My data\a.csv" --model "m = a; y ~ Normal(m, s)" --where "p != 'C'"'''
    assert repeating(call, shell) == expected


def test_backticks_need_a_line_for_each_shell(tmp_path):
    (path := tmp_path / "a.csv").write_text("3P,3PA\n1,9\n5,9\n")
    result = tt.regress(path, successes="3P", trials="3PA", ballast=9, where="`3PA` > 1")
    commands = view_of(result).commands()
    assert commands["To repeat this in cmd"].endswith('--where "`3PA` > 1"')
    assert commands["To repeat this in PowerShell"].endswith("--where '`3PA` > 1'")


def test_what_no_flag_can_say_is_repeated_in_python(tmp_path):
    (path := tmp_path / "a.csv").write_text("y\n" + "\n".join(map(str, KNOT["y"])))
    weighted = view_of(tt.fit("y ~ Normal(a, s)", path, weights=KNOT["x"])).command()
    assert weighted == f"tt.fit('y ~ Normal(a, s)', {str(path)!r}, weights=weights)"
    assert view_of(tt.simulate(2, [5, 9])).command() == "tt.simulate(entities=2, trials=[5, 9])"
