import pytest

from proxy.compaction.view import View
from proxy.simulator import assistant, call, result, user
from proxy.tools.compact import asked_focus
from tests.support import history_of


def focus_after(*messages):
    return asked_focus(View.of(history_of(user("Go."), *messages)))


@pytest.mark.parametrize(("arguments", "focus"), [({"focus": "lexer"}, "lexer"), ({}, ""), ({"focus": [1]}, "")])
def test_a_call_that_went_through_gives_its_focus(arguments, focus):
    asked = call("compact", arguments)
    assert focus_after(assistant(asked), user(result(asked))) == focus


def test_a_call_that_is_unanswered_refused_or_past_asks_nothing():
    asked = call("compact")
    assert focus_after(assistant(asked)) is None
    assert focus_after(assistant(asked), user(result(asked, "Denied.", is_error=True))) is None
    assert focus_after(assistant(asked), user(result(asked)), assistant("Done."), user("More.")) is None
