"""The commands of docs/tutorial.md print what that page shows."""

import doctest
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
DECIMAL = re.compile(r"-?\d+\.\d+")
HASH = re.compile(r"\b[0-9a-f]{16}\b")


def code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", TUTORIAL, re.MULTILINE | re.DOTALL)


def commands_and_outputs():
    for block in code_blocks("console"):
        for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = entry.partition("\n")
            yield command, output


def output_of(command, capsys, monkeypatch):
    program, *arguments = shlex.split(command)
    if program == "python":
        # The script runs in this process, because a new one would spend seconds importing torch.
        monkeypatch.setattr(sys, "argv", arguments)
        runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        return capsys.readouterr().out
    done = subprocess.run([BUILD / program, *arguments], capture_output=True, text=True)
    return done.stdout + done.stderr


def words_of(output):
    """Rounding depends on the processor. It changes decimals, hashes and the widths of columns, so leave those out."""
    output = DECIMAL.sub("DECIMAL", output)
    output = HASH.sub("HASH", output)
    return [line.split() for line in output.splitlines()]


def decimals_of(output):
    return [float(number) for number in DECIMAL.findall(output)]


def test_the_tutorial_shows_what_its_commands_print(capsys, monkeypatch):
    commands = list(commands_and_outputs())
    assert commands
    for command, shown in commands:
        printed = output_of(command, capsys, monkeypatch)
        assert words_of(printed) == words_of(shown), command
        # The coarsest numbers have three decimal places, and their last digit may round the other way.
        assert decimals_of(printed) == pytest.approx(decimals_of(shown), abs=0.0015), command

    python_lines = "".join(code_blocks("pycon"))
    examples = doctest.DocTestParser().get_doctest(python_lines, {}, "tutorial", "docs/tutorial.md", 0)
    results = doctest.DocTestRunner(verbose=False).run(examples)
    assert results.attempted > 0
    assert results.failed == 0


def test_the_tutorial_quotes_its_script():
    (quoted,) = code_blocks("python")
    assert quoted in (ROOT / "examples/first_nan.py").read_text()
