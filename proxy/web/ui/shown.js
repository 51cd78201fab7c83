// What the session's screen holds. Only session.js puts another session here.

export const shown = {
  conversation: null,
  turn: null, // the one that `view` is of
  view: null,
  tab: null,
  place: null, // the address that the panes were last scrolled for; null until the session is drawn
};
