"""Dollars for the turns of format 0001, which an older replica goes on writing until it is upgraded too."""

from sqlalchemy import Connection, text

from proxy.messages.models import model_named

# Plain SQL, since a migration uses it, and the tables in `schema` are those of the newest format.
UNPRICED = "cost_usd IS NULL AND decision IS NULL AND status IS NOT NULL"
PRICE = f"""
    UPDATE turns SET
        cost_usd = cost * :usd * CASE WHEN coalesce(shadow_tokens, view_tokens) > :above THEN :times ELSE 1 END,
        direct_cost_usd = direct_cost * :usd * CASE WHEN history_tokens > :above THEN :times ELSE 1 END
    WHERE model = :model AND {UNPRICED}
"""


def price_older_turns(connection: Connection) -> None:
    """Their costs are in tokens of plain input, so a model's list price makes dollars of them.

    Which model wrote a summary was not stored. It is priced as the turn's own, which writes it by default.
    """
    for name in connection.scalars(text(f"SELECT DISTINCT model FROM turns WHERE {UNPRICED}")).all():
        if (model := model_named(name)).input_usd is not None:
            above, times = model.long_prompt or (0, 1)
            values = {"model": name, "usd": model.input_usd / 1e6, "above": above, "times": times}
            connection.execute(text(PRICE), values)
