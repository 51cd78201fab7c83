from proxy.compaction.view import Entry, View
from proxy.messages.codec import decode
from proxy.messages.message import Message
from proxy.simulator import assistant, text, user
from tests.compaction.histories import history
from tests.simulator.support import document


def cite(index):
    return {"type": "char_location", "document_index": index}


def showing(messages, *titles):
    """A view that has these documents in place of the first message's."""
    entry = Entry(0, Message.of(user(*map(document, titles), "Read.")))
    return View.of(history(messages), View.of(history(messages[:1])).checkpointed([entry]).checkpoint)


def test_a_view_with_no_citations_is_sent_as_it_is():
    view = showing([user(document("A"), document("B")), assistant("So."), user("Go on.")], "B")
    assert view.sent is view.messages


def test_a_later_message_is_renumbered_and_keeps_its_cache_marker():
    marker = {"cache_control": {"type": "ephemeral"}}
    reply = assistant(text("Gone.", citations=[cite(0)]), text("Here.", citations=[cite(0), cite(1)], **marker))
    view = showing([user(document("A"), document("B")), reply, user("Go on.")], "B")
    assert decode(view.render()[1]) == assistant("Gone.", text("Here.", citations=[cite(0)], **marker))


def test_a_reply_is_stored_only_where_the_client_s_copy_cannot_give_it_back():
    view = showing([user(document("A"), document("B"))], "B", "Ours", "B")
    assert [view.for_client(cite(index)) for index in range(3)] == [cite(1), None, cite(1)]
    differs = [view.echo_would_differ([text("So.", citations=[cite(index)])]) for index in range(3)]
    assert differs == [True, True, False]
