// What was live, grouped and sorted.

const FIRST_ROW_COUNT = 50;

class LiveTable {
  /** `shownFrames(group)` gives the frames that the flame graph has of a group. */
  constructor(data, shownFrames) {
    Object.assign(this, { data, shownFrames, opened: new Map(), order: "bytes", isDescending: true });
    this.headings = [...byId("table").querySelectorAll("[data-sort]")];
    for (const heading of this.headings) {
      heading.onclick = () => {
        const order = heading.dataset.sort;
        this.isDescending = order === this.order ? !this.isDescending : order !== "name";
        this.order = order;
        this.draw();
      };
    }
    byId("more").onclick = () => {
      this.rowCount *= 10;
      this.draw();
    };
  }

  set(held, totalBytes, key) {
    Object.assign(this, { held, totalBytes, key, rowCount: FIRST_ROW_COUNT });
    this.draw();
  }

  /** A stack is named as the flame graph would show it, the innermost frame first. */
  nameOf(group) {
    const { data, key } = this;
    if (key !== "stack") return data.texts[group[key]];
    const describe = ({ name, place }) => (place ? `${name} (${place.split("/").at(-1)})` : name);
    return this.shownFrames(group).map((id) => describe(data.frames[id])).reverse().join(" ← ");
  }

  rows() {
    const [{ key, data }, byName] = [this, new Map()];
    const add = (name, { bytes, blocks }, rest) => {
      const row = byName.get(name) ?? { name, bytes: 0, blocks: 0, source: "", ...rest };
      byName.set(name, Object.assign(row, { bytes: row.bytes + bytes, blocks: row.blocks + blocks }));
    };
    for (const held of this.held) {
      const name = this.nameOf(held.group);
      // A module counts in each one around it too.
      const parts = key === "module" && !name.startsWith("(") ? name.split(".") : [name];
      parts.forEach((part, depth) => add(parts.slice(0, depth + 1).join("."), held, {
        part,
        depth,
        parent: parts.slice(0, depth).join("."),
        source: key === "line" ? data.texts[held.group.source] : "",
      }));
    }
    const byText = new Intl.Collator("en", { numeric: true }).compare;
    const compare = (one, other) =>
      this.order === "name" ? byText(one.name, other.name) : one[this.order] - other[this.order];
    const sorted = [...byName.values()].sort((one, other) => (this.isDescending ? -1 : 1) * compare(one, other));
    if (key !== "module") return sorted;
    const children = new Map(["", ...byName.keys()].map((name) => [name, []]));
    sorted.forEach((row) => children.get(row.parent).push(row));
    const below = (name) => children.get(name).flatMap((row) => {
      if (children.get(row.name).length > 0) row.isOpen = this.opened.get(row.name) ?? row.bytes > this.totalBytes / 4;
      return [row, ...(row.isOpen ? below(row.name) : [])];
    });
    return below("");
  }

  opener(name, isOpen) {
    const button = element("button", "link opener", isOpen ? "▾" : "▸");
    Object.assign(button, { ariaExpanded: isOpen, ariaLabel: name });
    button.onclick = () => {
      this.opened.set(name, !isOpen);
      this.draw();
      [...byId("table").querySelectorAll(".opener")].find((other) => other.ariaLabel === name)?.focus();
    };
    return button;
  }

  draw() {
    for (const heading of this.headings) {
      const direction = this.isDescending ? "descending" : "ascending";
      heading.parentNode.ariaSort = heading.dataset.sort === this.order ? direction : "none";
    }
    const [rows, body] = [this.rows(), element("tbody")];
    for (const { name, part, depth, isOpen, source, bytes, blocks } of rows.slice(0, this.rowCount)) {
      const [size, bar] = [element("td", "", formatBytes(bytes)), element("i")];
      size.title = `${formatCount(bytes)} bytes`;
      bar.style.width = formatShare(bytes, this.totalBytes);
      const share = element("td", "share", bar, element("span", "", bar.style.width));
      const label = element("th", "", element("span", "name", part), " ", element("code", "", source));
      if (this.key === "module") {
        label.style.paddingLeft = `${depth * 16 + (isOpen === undefined ? 18 : 0)}px`;
        if (isOpen !== undefined) label.prepend(this.opener(name, isOpen));
      }
      body.append(element("tr", "", size, share, element("td", "", formatCount(blocks)), label));
    }
    byId("table").tBodies[0].replaceWith(body);
    const hidden = rows.slice(this.rowCount);
    const hiddenBytes = hidden.reduce((sum, row) => sum + row.bytes, 0);
    byId("more").hidden = hidden.length === 0;
    byId("more").textContent = `and ${this.key === "module" ? "" : `${formatBytes(hiddenBytes)} in `}${counted(hidden.length, "more row")}`;
  }
}
