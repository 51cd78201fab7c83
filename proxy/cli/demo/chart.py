"""The demo's output: a line for each turn."""

from proxy.cli.demo.agent import Played, Turn
from proxy.cli.display import fact, say
from proxy.cli.terminal import LIST_PRICES, Costs, dollars, verdict

BAR = 14
STEP = 20


def print_demo(played: Played, budget: int, window: int, input_usd: float, show_command: str, page: str) -> None:
    session = played.session
    say(("A scripted agent fixes a rounding bug, through the proxy, against a simulated API.", "bold"))
    say((f"Sizes are in tokens. The budget is {budget:,}, and the model's window is {window:,}.\n", "dim"))
    say((f"{'':3}{'new in this turn':{STEP}}{'history':>8}{'view':>8}  {'█ sent ░ saved':{BAR}}  the proxy", "dim"))
    for turn in played.turns:
        whole = max(1, round(BAR * turn.history_tokens / session.peak_history_tokens))
        sent = min(whole, max(1, round(BAR * turn.view_tokens / session.peak_history_tokens)))
        events = _events(turn)
        say(
            (f"{turn.turn:2} ", "dim"),
            f"{turn.step:{STEP}}{turn.history_tokens:8,}",
            (f"{turn.view_tokens:8,}  ", "bold"),
            ("█" * sent, "cyan"),
            ("░" * (whole - sent), "dim"),
            (" " * (BAR - whole + 2) + events if events else "", "yellow"),
        )
    print()
    fact("Peak size", f"{session.peak_view_tokens:,} tokens, for a history of {session.peak_history_tokens:,}")
    result = verdict(Costs.of(session.savings))
    fact("Estimate", f"{result} on input, net of summaries and recalls")
    fact("Price", f"{dollars(input_usd)} for a million tokens of input, as the simulated model's list price")
    say((LIST_PRICES, "dim"))
    fact("Transcript", show_command)
    fact("The page", page)


def _events(turn: Turn) -> str:
    stages = ", ".join([*(stage for stage in turn.stages if stage != "reactive"), *["recall"] * turn.recalls])
    if turn.stages and turn.hidden_rounds > turn.recalls:  # the model asked for it, so it had seen the view by then
        return f"compact → {stages}, to {turn.sent_tokens:,}"
    return f"refused → {stages}" if turn.refusals else stages
