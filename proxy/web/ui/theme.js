// Light or dark follows the system, until the reader chooses the other.

import { byId } from "./dom.js";

const STORED_AS = "compact-proxy theme";
const { dataset } = document.documentElement;

export function watchTheme() {
  dataset.theme = localStorage.getItem(STORED_AS) ?? "";
  byId("theme").onclick = () => {
    const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
    dataset.theme = dataset.theme === other ? "" : other;
    localStorage.setItem(STORED_AS, dataset.theme);
  };
}
