// Where the reader is. It lives after the #, which the browser never sends, so every state has a link.

const NAMES = ["session", "tenant", "branch", "turn", "message", "show", "find", "by", "user"];

// A + in a token is a +, not a space.
const fields = () => new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));

export const here = () => Object.fromEntries([...fields()].filter(([name, value]) => NAMES.includes(name) && value));

export function link(place) {
  const named = NAMES.filter((name) => place[name]);
  return `#${named.map((name) => `${name}=${encodeURIComponent(place[name])}`).join("&")}`;
}

/** Moves within a session. The address is replaced, so that Back leaves the session and does not retrace each step. */
export function move(changes) {
  location.replace(link({ ...here(), ...changes }));
}

/** Two tenants may use one id, so a session is always named by both. */
export const sessionLink = ({ id, tenant }, rest) => link({ session: id, tenant, ...rest });

/** Rewrites the address for the same place, without a `hashchange` event. */
export const replaceAddress = (place) => history.replaceState(null, "", location.pathname + link(place).replace(/#$/, ""));

/** The token of a sign-in link, which is gone from the address once this returns. */
export function takeToken() {
  const token = fields().get("token");
  if (token !== null) replaceAddress(here());
  return token;
}
