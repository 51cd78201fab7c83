// Numbers and times, for people.

const LIVE_SECONDS = 120;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const money = new Intl.NumberFormat("en", { style: "currency", currency: "USD", signDisplay: "negative" });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 2 });

export const whole = (number) => Math.round(number).toLocaleString("en");
export const short = (number) => compact.format(Math.round(number)).replace("K", "k");
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const clock = (time) => new Date(time).toLocaleTimeString();
export const dollars = (amount) => money.format(amount).replace("-", "−");
/** For what one turn or cut costs, which is often less than a cent. */
export const fineDollars = (amount) => (amount > 0 && amount < 0.01 ? cents : money).format(amount);
export const plainInput = (tokens) => `${short(tokens)} input tokens' worth`;

const secondsSince = (time) => (Date.now() - new Date(time)) / 1000;
export const isLive = (session) => secondsSince(session.updated_at) < LIVE_SECONDS;

export function ago(time) {
  const minutes = Math.floor(secondsSince(time) / 60);
  if (minutes < 60) return minutes < 1 ? "now" : `${minutes} min`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h`;
  return new Date(time).toLocaleDateString([], { month: "short", day: "numeric" });
}

export const size = (tokens) => `${short(tokens)} tokens`;
/** Without the codes that change the direction of text. One that is left open would also reverse our own words after it. */
export const undirected = (text) => text.replace(/[\u202a-\u202e\u2066-\u2069]/g, "");
export const quoted = (text) => `“\u2068${undirected(text)}\u2069”`; // isolated, so that right-to-left text cannot reorder the sentence
export const nameOf = (session) => session.title || session.id;

/** The share saved, negative where the proxy cost more. Not from `ratio`: rounding twice would differ from the commands. */
export function saving({ cost, direct_cost, cost_usd, direct_cost_usd }) {
  const ratio = direct_cost_usd ? cost_usd / direct_cost_usd : direct_cost ? cost / direct_cost : 1;
  const percent = Math.round(100 * (1 - ratio));
  return { percent, text: `${percent < 0 ? "−" : ""}${Math.abs(percent)}%` };
}

/** The saving to show first: the shadow turns', where no other turn cost anything. */
export const headline = ({ savings, shadow_savings }) => (savings.cost || savings.direct_cost ? savings : (shadow_savings ?? savings));
