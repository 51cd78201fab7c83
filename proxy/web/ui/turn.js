// What follows from a turn's row.

export const isShadow = (turn) => turn.shadow_tokens !== null;
export const viewTokens = (turn) => turn.shadow_tokens ?? turn.view_tokens;

/** What the turn paid for one token of plain input, or null where that is not known. */
export const tokenPrice = ({ savings }) => (savings.direct_cost_usd && savings.direct_cost ? savings.direct_cost_usd / savings.direct_cost : null);
