"""What a shell command does, as far as its words say: how far it reaches, and which files it reads or changes."""

import posixpath
import re
from dataclasses import dataclass, field
from enum import IntEnum


class Reach(IntEnum):
    """How far a call's consequences go. A command reaches as far as its furthest step."""

    READ = 0
    CHECK = 1  # a test, build, linter or formatter: running it again does no harm
    LOCAL = 2  # files and version control in the workspace
    UNKNOWN = 3
    OUTSIDE = 4


EVERY_FILE = "*"
MESSAGE_CHARS = 2_000
PATH_CHARS = 1_000  # bounds the time, which grows with the square of a path's length
FILE = re.compile(r"(?<![\w./@~:\\-])(?:[A-Za-z]:)?[\w./@~\\-]{0,300}\w\.[A-Za-z]\w{0,7}(?![\w./(-])")
# An unclosed here-document or quotation matches to the end of the command, so that no text is scanned twice.
HEREDOC = re.compile(r"(<<-?[ \t]*+['\"]?([A-Za-z_]\w{0,60}+)[^\n]*+)(\n.*?(?:\n[ \t]*+\2\b|\Z)|\Z)", re.DOTALL)
QUOTED = re.compile(r"""'([^']*+)'?|"((?:[^"\\]|\\.)*+)"?""", re.DOTALL)
PLAIN_WORD = re.compile(r"[\w./@~:\\-]+")
NOISE = re.compile(r"\d?>&\d|[\d&]?>\s?/dev/null|^[ \t]*#.*|\\\n", re.MULTILINE)
STEP = re.compile(r"[^|&;\n`()]+")
SETS_SCENE = re.compile(r"((then|else|do) )?(cd|pushd|if|elif|else|case)\b")
DETACHES = re.compile(r"(?<![&|])&(?!&)")
WRAPPERS = re.compile(
    r"\s*(?:(?:\w+=\S*|sudo|time|timeout \S+|do|then|else|if|!|xargs(?: -\S+)*|npx|bunx|(?:uv|poetry) run"
    r"|python[\d.]* -m)\s+)*"
)
REDIRECT = re.compile(r">>?\s*([^\s<>]+)")

SHOWS_FILE = re.compile(r"(cat|nl|head|tail|sed -n|Get-Content)\b")
READS = re.compile(
    r"(cd|ls|cat|nl|head|tail|wc|pwd|echo|printf|rg|grep|diff|which|stat|file|du|cut|tr|uniq|jq|sleep|true|test|ps"
    r"|for|done|fi|date|Get-\w+|Select-\w+|find(?!.*-(delete|exec|f))|awk(?!.* -i)"
    r"|(sed|sort|tree)(?!.* (--|-[A-Za-z]*)[io])|gofmt -[ld](?!.* -w)|go (doc|list|version|env$)"
    r"|git( -C \S+| --no-pager)* (status|diff|log|show|blame|grep|rev-parse|rev-list|ls-files|merge-base|stash list"
    r"|branch --show-current|(remote|branch|tag)( -[avrl]+)?$)(?!.* --output)"
    r"|gh \w+ (view|list|checks|diff|status|watch))(\s.*)?"
)
OUTSIDE_VERBS = r"\b(push|publish|deploy|release|upload|migrate|destroy)\b"
CHECK_TASK = r"(test|lint|build|check|typecheck)"
CHECKS = re.compile(
    r"(pytest|unittest|mypy|tsc|jest|vitest|eslint|ruff check|golangci-lint|(go|cargo|dotnet) (test|build|vet|check"
    rf"|clippy)|(npm|pnpm|yarn|bun|mise)( run)? {CHECK_TASK}(?!.*{OUTSIDE_VERBS}))(\s.*)?"
    rf"|make {CHECK_TASK}( +({CHECK_TASK}|-\S+|\w+=\S*))*"  # any other word is one more target
)
FIXES = re.compile(r"\s--(fix|write)")
FORMATS = re.compile(r"(gofmt|goimports|prettier|black|rustfmt|clang-format|biome|(ruff|cargo|go) (format|fmt))\b")
RECORDS = re.compile(r"git( -C \S+)? (add|commit|fetch|branch|tag|checkout -b|switch -c)\b|(mkdir|chmod|touch)\b")
COMMITS = re.compile(r"git( -C \S+)? (commit|tag|checkout -b|switch -c)\b")
EDITS = re.compile(r"(sed|perl|cp|mv|rm|rmdir|tee|ed|ln)\s")
SWEEPS = re.compile(
    r"git( -C \S+)? (checkout|switch|restore|reset --hard|stash|pull|merge|rebase|revert|cherry-pick|apply|am)(\s|$)"
    r"|patch\s|gh pr checkout"
)
INTERPRETER = re.compile(r"(python[\d.]*|node|bash|sh|zsh|ruby|bun|php|pwsh|powershell)\b")
WRITES = re.compile(r"write|dump|unlink|rename|remove|inplace|subprocess|system|shutil| -i|>|Set-Content", re.I)
RUNS_SCRIPT = re.compile(r"(python[\d.]*|node|bash|sh|ruby|bun|tsx|go run)\s+[^\s<-]\S*|\./\S+")
OUTSIDE = re.compile(
    r"(gh|glab|ssh|scp|rsync|curl|kubectl|helm|terraform|aws|gcloud|az|psql|mysql|sendmail|rm -\w*r\w*)\s"
    rf"|.*{OUTSIDE_VERBS}"
)


@dataclass
class Command:
    reach: Reach = Reach.READ
    named: list[str] = field(default_factory=list)  # the files that its reading steps name
    shows: str | None = None  # the one file whose text is all of its output
    rewrites: list[str] = field(default_factory=list)  # files and patterns that it may have changed in any way
    formats: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)  # scripts
    sweeps: bool = False  # it may have changed any file, as a change of branch does
    commits: bool = False  # it makes a commit, a tag or a branch
    steps: list[tuple[str, bool]] = field(default_factory=list)  # as written, and whether each is a key step
    detaches: bool = False  # it leaves something running
    inline: bool = False  # it holds a program's own text, in a quotation or a here-document


def read_command(line: str, folder: str = "") -> Command:
    command, printing = Command(), []
    # Replace quotations and noise by spaces of the same length, so that each step keeps its offset in the line.
    bare = HEREDOC.sub(lambda document: document[1].ljust(len(document[0])), line)
    bare = QUOTED.sub(lambda quoted: _unquoted(quoted).ljust(len(quoted[0])), bare)
    bare = NOISE.sub(lambda noise: " " * len(noise[0]), bare)
    for found in STEP.finditer(bare):
        whole_step = " ".join(found[0].split())
        step = REDIRECT.sub("", WRAPPERS.sub("", whole_step, count=1)).strip()
        written = REDIRECT.findall(whole_step)
        if SETS_SCENE.match(whole_step):  # a key step, such as a commit or push, needs its folder and condition
            command.steps.append((line[found.start() : found.end()], False))
        if step.startswith("cd "):
            folder = join(folder, step[3:].strip())
            continue
        files = [join(folder, path) for path in FILE.findall(step)]
        command.rewrites += [join(folder, path) for path in written]
        reach = _read_step(command, step, files, folder) if step else Reach.READ
        command.reach = max(command.reach, reach, Reach.LOCAL if written else Reach.READ)
        command.sweeps |= "xargs" in whole_step and bool(EDITS.match(step)) and reach != Reach.READ
        printing += [step] if step else []
        if reach == Reach.OUTSIDE or COMMITS.match(step):
            # A commit's message is often in a substitution, which ends the step.
            end = found.end() + (MESSAGE_CHARS if bare.startswith("(", found.end()) else 0)
            command.steps.append((line[found.start() : end].replace("\\\n", ""), True))
    if DETACHES.search(bare):
        command.detaches, command.reach = True, max(command.reach, Reach.LOCAL)
    if command.inline:
        command.rewrites += written_by(line, folder)
    if command.reach == Reach.READ and len(command.named) == 1 and all(map(SHOWS_FILE.match, printing)):
        command.shows = command.named[0]
    return command


def written_by(program: str, folder: str) -> list[str]:
    """The files that a program's text names, if it writes any."""
    return [join(folder, path) for path in FILE.findall(program)] if WRITES.search(program) else []


def without_bodies(line: str) -> str:
    """A command without the bodies of its here-documents, which are often a file's text and may be out of date."""
    return HEREDOC.sub(lambda document: f"{document[1]} …" if document[3] else document[1], line)


def join(folder: str, path: str) -> str:
    path = path.replace("\\", "/")
    path = posixpath.normpath(path if is_absolute(path) else posixpath.join(folder.replace("\\", "/"), path))
    return path if len(path) <= PATH_CHARS else "…"


def is_absolute(path: str) -> bool:
    return path.startswith(("/", "~")) or path[1:3] == ":/"


def _read_step(command: Command, step: str, files: list[str], folder: str) -> Reach:
    """Record what one step does in `command`, and return the step's reach."""
    if READS.fullmatch(step):
        command.named += files
        return Reach.READ
    is_check = CHECKS.fullmatch(step)
    if is_check and not FIXES.search(step):
        return Reach.CHECK
    if RECORDS.match(step):
        command.commits |= bool(COMMITS.match(step))
        return Reach.LOCAL
    if is_check or FORMATS.match(step):
        command.formats += files or [EVERY_FILE]
        return Reach.CHECK
    if SWEEPS.match(step):
        command.rewrites += files
        command.sweeps |= not files or step.endswith((".patch", ".diff"))
        return Reach.LOCAL
    if EDITS.match(step):
        words = [word for word in step.split()[1:] if word != "_" and not word.startswith("-")]
        words = words[-1:] if step.startswith("cp ") else words
        command.rewrites += [join(folder, word) for word in words]
        # If the files come from a variable, any file may have changed.
        command.sweeps |= step.startswith(("sed", "perl")) and (not words or "$" in words[-1])
        return Reach.OUTSIDE if OUTSIDE.match(step) else Reach.LOCAL
    if OUTSIDE.match(step):
        return Reach.OUTSIDE
    if script := RUNS_SCRIPT.match(step):
        command.runs.append(script[0].split()[-1])
        command.rewrites += [join(folder, path) for path in FILE.findall(step[script.end() :])]
    else:
        command.rewrites += files
        command.inline |= bool(INTERPRETER.match(step))
        command.sweeps |= step.startswith("find ") and " -i" in step.partition("-exec")[2]
    return Reach.UNKNOWN


def _unquoted(quoted: re.Match[str]) -> str:
    """What to read in place of a quotation: a path or a substituted command stays, and other text becomes `_`."""
    text = quoted[1] or quoted[2] or ""
    if quoted[2] and "$(" in text:
        return f"_({text.partition('$(')[2].rpartition(')')[0]})"
    if "system(" in text:  # as in awk, which otherwise only reads
        return "_(x)"
    return text if PLAIN_WORD.fullmatch(text) and FILE.fullmatch(text) else "_"
