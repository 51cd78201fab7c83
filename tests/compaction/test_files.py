"""Files are shown as they now stand, and different effects stay apart."""

import random
import re

import pytest

from tests.compaction.histories import OPENING, Compacted, reads, step
from tests.compaction.test_carry_over import after
from tests.support import filler

OLD, NEW = "timeout_seconds = 30  # as advised", "timeout_seconds = 5  # at the most"
TEXT = f"import the_vendors_client\n{OLD}\nretries_before_giving_up = 3"
READ = {"path": "/repo/src/client.py"}


def numbered(lines, first=1):
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, first))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Edit", {"file_path": "/repo/src/client.py", "old_string": OLD, "new_string": NEW}),
        ("edit", {"path": "src/client.py", "edits": [{"oldText": OLD, "newText": NEW}]}),
        (
            "replace_in_file",
            {"path": "src/client.py", "diff": f"------- SEARCH\n{OLD}\n=======\n{NEW}\n+++++++ REPLACE"},
        ),
        (
            "apply_patch",
            {"input": f"*** Begin Patch\n*** Update File: src/client.py\n@@\n-{OLD}\n+{NEW}\n*** End Patch"},
        ),
        ("write", {"path": "src/client.py", "content": TEXT.replace(OLD, NEW)}),
    ],
)
def test_a_file_is_shown_with_its_edit_applied(tool, arguments):
    done = after(step("read", numbered(TEXT.split("\n")), **READ), step(tool, **arguments))
    assert any(TEXT.replace(OLD, NEW) in output for output in done.results)
    assert OLD not in done.text


@pytest.mark.parametrize(
    "commands",
    [
        ["sed -i s/30/5/ src/client.py"],
        ["cd /repo/src && ./generate > client.py"],
        ["perl -pi -e s/30/5/ src/*.py"],
        ["grep -rl 30 . | xargs sed -i s/30/5/"],
        ["git stash"],
        ["rm -r /repo/src"],
        ["python3 - <<EOF\nopen('src/client.py', 'w').write('')\nEOF"],
        ["cat > fix.py <<EOF\nopen('src/client.py', 'w').write('')\nEOF", "python3 fix.py"],
    ],
)
def test_a_file_that_changed_in_a_way_that_cannot_be_followed_is_not_shown(commands):
    *earlier, last = (step("bash", command=command) for command in commands)
    assert OLD in after(*earlier, step("read", TEXT, **READ)).text
    assert OLD not in after(*earlier, step("read", TEXT, **READ), last).text


def test_a_failed_edit_and_an_edit_of_a_namesake_change_nothing():
    failed = step("edit", "No match.", error=True, old=OLD, new=NEW, **READ)
    other = step("edit", path="/other/src/client.py", old=OLD, new=NEW)
    assert TEXT in after(step("read", TEXT, **READ), failed, other).results


def test_the_head_goes_when_it_shows_a_file_that_was_changed():
    start = OPENING + step("read", TEXT, **READ)
    assert Compacted(start + reads(20)).messages[:3] == start
    assert OLD not in Compacted(start + step("edit", old=OLD, new=NEW, **READ) + reads(20)).text


def test_of_a_large_file_the_part_near_the_edit_stays():
    lines = [f"setting_number_{number} = {number} * 60" for number in range(2_000)]
    edit = step("edit", old=lines[1_200], new=NEW, **READ)
    done = after(step("read", numbered(lines), **READ), edit)
    (shown,) = [output for output in done.results if NEW in output]
    assert f"{lines[1_199]}\n{NEW}\n{lines[1_201]}" in shown
    assert lines[20] not in shown
    assert re.search(r"from about line 1\d\d\d", shown)


def scenario(rng):
    """Random work on three files. Returns the messages, and for each old line what took its place."""
    fresh = (f"value_{number}_of_the_setting = {number};" for number in range(10**6))
    files = {f"/repo/{name}/index.py": [next(fresh) for _ in range(rng.randint(3, 80))] for name in "abc"}
    messages, successors = list(OPENING), {}
    for turn in range(rng.randint(15, 50)):
        path = rng.choice(list(files))
        name, lines = rng.choice([path, path.removeprefix("/repo/")]), files[path]
        at, action = rng.randrange(len(lines)), rng.randrange(9)
        old, new = lines[at : at + rng.randint(1, 3)], next(fresh)
        if action < 2:
            messages += step("read", numbered(lines), path=name)
        elif action == 2:
            messages += step("read", numbered(lines[at : at + 9], at + 1), path=name, offset=at + 1, limit=9)
        elif action == 3:
            messages += step("bash", "\n".join(lines[at:]), command=f"sed -n '{at + 1},$p' {name}")
        elif action == 4:
            messages += step("grep", "\n".join(f"{name}:{n}:{line}" for n, line in enumerate(lines[:9])), pattern="val")
        else:
            lines[at : at + len(old)] = [new]
            successors |= dict.fromkeys(old, new)
            hunk = "".join(f"-{line}\n" for line in old)
            messages += [
                step("edit", path=name, old_string="\n".join(old), new_string=new),
                step("apply_patch", input=f"*** Begin Patch\n*** Update File: {name}\n@@\n{hunk}+{new}\n*** End Patch"),
                step("write", path=name, content="\n".join(lines)),
                step("bash", command=f"sed -i '{at + 1},{at + len(old)}c {new}' {name}"),
            ][action - 5]
        messages += step("bash", filler(turn, 2_500), command=f"make t{turn}") if rng.random() < 0.5 else []
    return messages, successors


@pytest.mark.parametrize("seed", range(30))
def test_no_view_shows_a_files_old_text_without_its_later_edits(seed):
    messages, successors = scenario(rng := random.Random(seed))
    middle = rng.randrange(1, len(messages), 2)
    done = Compacted(messages, Compacted(messages[:middle], budget_tokens=5_000), budget_tokens=5_000)
    assert "archived at" in done.text
    shown = re.sub(r"bash ..sed -i [^→]*→", "", done.text)  # the record quotes a command as it was run
    assert [old for old, new in successors.items() if old in shown and new not in done.text] == []


@pytest.mark.parametrize("seed", range(15))
def test_no_line_merges_two_different_outside_effects(seed):
    rng = random.Random(seed)
    long = "x" * 400
    kinds = [
        lambda what: step("run_shell_command", command=f"git push origin {what}", dir_path="core"),
        lambda what: step("run_shell_command", command="npm publish", dir_path=what),
        lambda what: step("http_request", method="DELETE", path=f"/users/{what}"),
        lambda what: step("http_request", method="PUT", path="/users/1", body=what),
        lambda what: step("find_and_modify", collection="orders", filter=what),
        lambda what: step("create_or_update_file", repo=what, path="a.md", content="text"),
        lambda what: step("send", text=f"{long} {what} {long}"),
    ]
    made = [(rng.randrange(len(kinds)), rng.choice("abc")) for _ in range(25)]
    done = after(*(kinds[kind](what) for kind, what in made), reads(50, 3_000), budget_tokens=50_000)
    effects = {f"m{3 + 2 * number}": effect for number, effect in enumerate(made)}
    lines = [re.findall(r"\bm\d+\b(?!\.)", line) for line in done.carry_over.splitlines() if "→" in line]
    groups = [[effects[ref] for ref in refs if ref in effects] for refs in lines]
    assert all(len(set(group)) <= 1 for group in groups)
    assert sorted(effect for group in groups for effect in group) == sorted(made)


@pytest.mark.parametrize(
    ("outcome", "applied"),
    [
        ("", True),
        ("The file /src/not/f.py has been updated successfully. (No need to read it again)", True),
        ("Successfully replaced text in f.py.", True),
        ("Permission denied", False),
        ('{"success": false, "error": "locked"}', False),
        ("No changes made: nothing was replaced.", False),
        ("Dry run: would have updated f.py", False),
        ("書き込みに失敗しました", False),
    ],
)
def test_an_edit_is_applied_only_where_its_result_says_that_it_worked(outcome, applied):
    read = step("read", "import time\nTIMEOUT_IN_SECONDS = 10\n", path="f.py")
    edit = step("edit_file", outcome, path="f.py", old="SECONDS = 10", new="SECONDS = 30")
    done = after(read, edit)
    assert ("TIMEOUT_IN_SECONDS = 30" in done.text) == applied
    assert 'edit_file "f.py" → m6.0 "' in done.carry_over
