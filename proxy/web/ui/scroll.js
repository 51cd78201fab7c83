// Scrolling a pane of messages. A message out of sight has only a guessed height, so a jump is corrected as they are laid out.

const SETTLING_FRAMES = 6;
const NEAR_PIXELS = 40;
const settling = new WeakMap();

/** Jumps now and in the next few frames, unless a later jump takes over. */
function settle(pane, jump) {
  settling.set(pane, jump);
  const again = (left) => {
    if (settling.get(pane) !== jump) return;
    jump();
    if (left) requestAnimationFrame(() => again(left - 1));
    else settling.delete(pane);
  };
  again(SETTLING_FRAMES);
}

/** Brings a row, or a range of text in it, into sight, if it is not. */
export function bringIntoSight(row, part = row) {
  const pane = row?.closest(".scrolls");
  if (!pane) return;
  settle(pane, () => {
    const frame = pane.getBoundingClientRect();
    const { top, height } = part.getBoundingClientRect();
    const hidden = top < frame.top || top + Math.min(height, frame.height / 2) > frame.bottom;
    if (hidden) pane.scrollTop += top - frame.top - frame.height / 3;
  });
}

export function clearPane(pane) {
  settling.delete(pane);
  pane.replaceChildren();
  pane.scrollTop = 0;
}

export const scrollToEnd = (pane) => settle(pane, () => pane.scrollTo(0, pane.scrollHeight));

export const isAtEnd = (pane) => pane.children.length > 0 && pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_PIXELS;

/** Makes a change; a reader who follows the session and was at the end stays at the end. */
export function keepingEnd(pane, following, change) {
  const atEnd = following && isAtEnd(pane);
  change();
  if (atEnd) scrollToEnd(pane);
}
