// The proxy's routes. The credential is kept for this tab only, and travels only in a header.

const STORED_AS = "compact-proxy credential";
const PATIENCE_MS = 60_000;

class RequestError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const credential = {
  get: () => sessionStorage.getItem(STORED_AS),
  set: (value) => sessionStorage.setItem(STORED_AS, value.trim()),
  forget: () => sessionStorage.clear(), // with the filter, which is also the reader's own
};

/** What the credential may do, as `GET /access` says. */
export const access = {};

/** Also notices a changed token. The proxy takes the old one for an API key with no sessions, so only the role differs. */
export async function readAccess() {
  const now = await read("access");
  if (access.role && access.role !== now.role) throw new RequestError(401, "the proxy's token has been changed, so sign in with the new one");
  Object.assign(access, now);
}

/** Paths are relative, so that the page also works under a gateway's prefix. */
export async function request(path, query = {}, { method = "GET", headers = {}, json, signal } = {}) {
  if (!/^[ -~]+$/.test(credential.get())) throw new RequestError(401, "a token or key has only printable ASCII characters");
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await fetch(`${path}?${given}`, {
    method,
    headers: { ...headers, ...(json && { "content-type": "application/json" }), "x-api-key": credential.get() },
    body: JSON.stringify(json),
    redirect: "error", // the credential would follow
    signal: AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean)),
  }).catch(() => {
    signal?.throwIfAborted();
    throw new RequestError(0, "the proxy is not answering");
  });
  if (response.ok || response.status === 304) return response;
  const body = await response.json().catch(() => null);
  throw new RequestError(response.status, body?.error?.message?.replace("compact-proxy: ", "") ?? `HTTP ${response.status}`);
}

/** Wraps `work` so that answers never land out of order: calls made while it runs become one more run, which all await. */
export function oneAtATime(work, failed) {
  let running = null;
  let wanted = false;
  const run = async () => {
    while (wanted && credential.get() !== null) {
      wanted = false;
      await work().catch(failed);
    }
  };
  return () => {
    wanted = true;
    running ??= run().finally(() => {
      running = null;
    });
    return running;
  };
}

export const read = async (path, query) => (await request(path, query)).json();
