// Units, as the command line writes them, and helpers for the DOM.
// Names come from the profiled program: they enter the page only as text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const themeColour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** Halves go to the even digit, so that a figure reads the same as in `memhook top`. */
function fixed(value, decimals) {
  const scaled = value * 10 ** decimals;
  const isHalf = (value * 2 ** (decimals + 1)) % 2 === 1;
  return (isHalf ? (2 * Math.round(scaled / 2)) / 10 ** decimals : value).toFixed(decimals);
}

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

function inUnit(bytes) {
  let power = 0;
  while (bytes >= 1024 ** (power + 1)) power++;
  return [bytes / 1024 ** power, SIZE_UNITS[power]];
}

function formatBytes(bytes) {
  const [value, unit] = inUnit(bytes);
  return `${fixed(value, unit === "B" ? 0 : value < 99.995 ? 2 : 1)} ${unit}`;
}

/** With enough digits to tell apart times that are `stepNs` from each other. */
function formatTime(ns, stepNs = Infinity) {
  const decimals = (unitNs, least) =>
    Math.min(9, Math.max(least, Math.ceil(-Math.log10(stepNs / unitNs) - 1e-9)));
  if (ns < 1e9) return `${fixed(ns / 1e6, decimals(1e6, 2))} ms`;
  if (ns < 120e9) return `${fixed(ns / 1e9, decimals(1e9, 2))} s`;
  const digits = decimals(1e9, 0);
  const seconds = Math.floor(ns / 10 ** (9 - digits)) / 10 ** digits;
  const padded = (value, places) => value.toFixed(places).padStart(places ? places + 3 : 2, "0");
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return `${hours ? `${hours}h${padded(minutes, 0)}` : minutes}m${padded(seconds % 60, digits)}s`;
}

/** To the nanosecond, as `memhook top --at` reads it. */
const exactTime = (ns) =>
  `${Math.floor(ns / 1e9)}.${String(ns % 1e9).padStart(9, "0")}`.replace(/\.?0+$/, "") + "s";

const formatCount = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatShare = (part, whole) => `${fixed((100 * part) / Math.max(whole, 1), 0)}%`;

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = lines.length === 0;
  tip.replaceChildren(...lines.map((line) => element("div", "", line)));
  tip.style.left = "0";
  const beside = (at, size, room) => Math.max(4, at + 14 + size < room ? at + 14 : at - 14 - size);
  tip.style.left = `${beside(event.clientX, tip.offsetWidth, innerWidth - 20)}px`;
  tip.style.top = `${beside(event.clientY, tip.offsetHeight, innerHeight)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}
