"""The script that follows the tutorial. scripts/check-install runs it against Kafka."""

import re

import pytest

from run_tutorial import PAGE, Command, TutorialError, follow, steps


def test_every_command_of_the_tutorial_is_found():
    page = PAGE.read_text(encoding="utf-8")
    commands = [step for step in steps(page) if isinstance(step, Command)]
    assert len(commands) == len(re.findall(r"^(\$ |\^C)", page, re.M)) > 0


def follow_printing(output, folder, comment=""):
    """A page that shows two lines, where the command prints `output`."""
    page = (
        f"Save it as `out`:\n\n```toml\n{output}\n```\n\nRun it.\n{comment}\n"
        "```console\n$ cat out\n1,000 events\n...\n─────\nrate  0.20 to 0.40\n```\n"
    )
    return follow(page, folder, "unused")


def test_more_lines_and_slightly_wider_intervals_pass(tmp_path):
    assert follow_printing("1,000 events\na new line\nrate     0.19 to 0.41", tmp_path) == 1


@pytest.mark.parametrize(
    "output",
    [
        "1,001 events\nrate 0.20 to 0.40",
        "1,000 events\nmean 0.20 to 0.40",
        "1,000 events\nrate 0.20 to 0.50",
        "1,000 events\nrate -0.20 to 0.40",
        "1,000 events\nrate 0.20",
        "rate 0.20 to 0.40\n1,000 events",
        "1,000 events",
    ],
)
def test_other_output_fails(output, tmp_path):
    with pytest.raises(TutorialError, match="The page shows"):
        follow_printing(output, tmp_path)


def test_a_comment_allows_for_noise(tmp_path):
    comment = "<!-- decimals vary by 0.1 -->"
    follow_printing("1,000 events\nrate 0.11 to 0.49", tmp_path, comment)
    with pytest.raises(TutorialError, match="The page shows"):
        follow_printing("1,000 events\nrate 0.09 to 0.40", tmp_path, comment)


def test_a_failing_command_fails(tmp_path):
    with pytest.raises(TutorialError, match="status 3"):
        follow("Run it.\n\n```console\n$ exit 3\n```\n", tmp_path, "unused")
