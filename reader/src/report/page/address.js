// The view lives in the page's address, so that Back, a reload and a shared link all bring it back.

const FIRST_VIEW = { scope: 0, account: null, moment: null, timeNs: null, zoom: [], frames: [], search: "", group: "line", native: 0 };

function addressOf(view) {
  const changed = Object.entries(view).filter(([name, value]) => String(value) !== String(FIRST_VIEW[name]));
  return `#${new URLSearchParams(changed.map(([name, value]) => [name, Array.isArray(value) ? value.join("-") : value]))}`;
}

/** Anyone can type an address, so what makes no sense is left out. */
function viewOf(address) {
  const view = { ...FIRST_VIEW };
  for (const [name, text] of new URLSearchParams(address.slice(1))) {
    if (!Object.hasOwn(FIRST_VIEW, name)) continue;
    if (typeof FIRST_VIEW[name] === "string") view[name] = text;
    else if (Array.isArray(FIRST_VIEW[name]) && /^\d+(-\d+)*$/.test(text)) view[name] = text.split("-").map(Number);
    else if (!Array.isArray(FIRST_VIEW[name]) && /^\d+$/.test(text)) view[name] = Number(text);
  }
  return view;
}
