import pytest

from proxy.compaction.carry_over.calls import Call, Kind
from proxy.compaction.carry_over.shell import Reach, read_command
from proxy.simulator import call, result

TODO = [{"content": "Write the tests", "status": "pending"}]


def made(tool, arguments, output="ok"):
    asked = call(tool, arguments)
    return Call(asked, result=result(asked, output))


@pytest.mark.parametrize(
    ("tool", "arguments", "kind"),
    [
        ("Read", {"file_path": "/a/b.py"}, Kind.READ),
        ("str_replace_editor", {"command": "view", "path": "b.py"}, Kind.READ),
        ("mcp__mail__list_drafts", {}, Kind.READ),
        ("search_flights", {"airport_code": "JFK"}, Kind.READ),
        ("http_request", {"method": "GET", "path": "/v2/users"}, Kind.READ),
        ("write_stdin", {"session_id": 7}, Kind.READ),
        ("shell", {"command": ["bash", "-lc", "cat a.py"]}, Kind.READ),
        ("str_replace_editor", {"command": "create", "path": "b.py", "file_text": "x"}, Kind.EDIT),
        ("apply_patch", {"input": "*** Begin Patch\n*** Update File: a/b.go\n-x\n+y"}, Kind.EDIT),
        ("edit", {"filePath": "b.py", "oldString": "x", "newString": "y"}, Kind.EDIT),
        ("todowrite", {"todos": TODO}, Kind.TASKS),
        ("aufgaben", {"liste": TODO}, Kind.TASKS),
        ("mcp__tracker__create_task", {"title": "Call Bo"}, Kind.EFFECT),
        ("update_orders", {"orders": [{"id": "7", "status": "completed"}]}, Kind.EFFECT),
        ("create_or_update_file", {"repo": "a/b", "path": "x.md", "content": "x"}, Kind.EFFECT),
        ("http_request", {"method": "DELETE", "path": "/v2/users/8"}, Kind.EFFECT),
        ("fetch", {"method": "POST", "url": "/orders"}, Kind.EFFECT),
        ("run_shell_command", {"command": "npm publish", "dir_path": "core"}, Kind.EFFECT),
        ("write_stdin", {"session_id": 7, "chars": "y\n"}, Kind.EFFECT),
        ("read_mail", {"mark_seen": True}, Kind.EFFECT),
        ("mark_as_read", {"id": "1"}, Kind.EFFECT),
        ("find_and_modify", {"filter": "id=1"}, Kind.EFFECT),
        ("get_or_create_user", {"name": "x"}, Kind.EFFECT),
        ("annuler", {"id": "R1"}, Kind.EFFECT),
    ],
)
def test_calls_are_read_by_their_shape(tool, arguments, kind):
    assert made(tool, arguments).kind == kind


@pytest.mark.parametrize(
    ("reach", "lines"),
    [
        (Reach.READ, ["cd x && sed -n '1,9p' a/b.go 2>&1 | head", "sort -rn a.txt|head", 'grep "a > b; rm" x.py']),
        (Reach.CHECK, ["go build ./... && go test ./... | tail -3", "CI=1 python -m pytest -q", "gofmt -w a.go"]),
        (Reach.CHECK, ["make test lint -j4 ARGS=-q", "npm run build", "ruff check --fix ."]),
        (Reach.UNKNOWN, ["make build install", """awk 'BEGIN{system("ls")}'"""]),
        (Reach.OUTSIDE, ["make build deploy", "npm run build -- --deploy"]),
        (Reach.READ, ["git remote -v && git branch -a"]),
        (Reach.LOCAL, ["git branch -d old", "git tag v1"]),
        (Reach.LOCAL, ["cat a.txt > b.txt", "sed -n -i 1p a.txt", "git commit -m 'push it'", "cat >a <<E\nrm -r x\nE"]),
        (Reach.UNKNOWN, ["find . -delete", "sort -uo a a", "git diff --output=p", "tree-sitter generate", "cat.sh"]),
        (Reach.OUTSIDE, ["echo $(rm -r x)", 'echo "$(git push)"', "ls & rm -r build", "npm test && npm publish"]),
    ],
)
def test_a_command_reaches_as_far_as_its_furthest_step(reach, lines):
    assert [read_command(line).reach for line in lines] == [reach] * len(lines)


@pytest.mark.parametrize(
    ("arguments", "output", "job"),
    [
        ({"command": "make serve", "run_in_background": True}, "Lancé en arrière-plan (k7x2)", "k7x2"),
        ({"cmd": "make serve"}, "Chunk ID: 73a6b8\nProcess running with session ID 4964", "4964"),
        ({"prompt": "Look."}, "Async agent launched. Never quote the agentId below.\nagentId: a14f", "a14f"),
        ({"command": "make serve &"}, "", ""),
        ({"cmd": "make"}, "Chunk ID: 73a6b8\nProcess exited with code 0", None),
        ({"cmd": "cat log"}, "Process running with session ID 4964", None),
    ],
)
def test_a_job_is_known_by_its_arguments_or_its_result(arguments, output, job):
    assert made("tool", arguments, output).job == job


def test_a_method_among_the_options_counts():
    assert made("fetch", {"url": "/a", "options": {"method": "DELETE"}}).kind == Kind.EFFECT
    assert made("fetch", {"url": "/a", "options": {"method": "GET"}}).kind == Kind.READ
