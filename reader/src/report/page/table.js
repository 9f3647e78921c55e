// What was live, grouped and sorted.

const FIRST_ROW_COUNT = 50;

class LiveTable {
  constructor(data) {
    Object.assign(this, { data, order: "bytes", isDescending: true });
    this.headings = [...byId("table").querySelectorAll("[data-sort]")];
    for (const heading of this.headings) {
      heading.onclick = () => {
        const order = heading.dataset.sort;
        this.isDescending = order === this.order ? !this.isDescending : order !== "name";
        this.order = order;
        this.draw();
      };
    }
    byId("group").onchange = () => this.draw();
    byId("more").onclick = () => {
      this.rowCount *= 10;
      this.draw();
    };
  }

  set(held, totalBytes) {
    Object.assign(this, { held, totalBytes, rowCount: FIRST_ROW_COUNT });
    this.draw();
  }

  rows() {
    const [key, { texts }, byName] = [byId("group").value, this.data, new Map()];
    for (const { group, bytes, blocks } of this.held) {
      const source = key === "line" ? texts[group.source] : "";
      const row = byName.get(group[key]) ?? { name: texts[group[key]], source, bytes: 0, blocks: 0 };
      byName.set(group[key], { ...row, bytes: row.bytes + bytes, blocks: row.blocks + blocks });
    }
    const byText = new Intl.Collator("en", { numeric: true }).compare;
    const compare = (one, other) =>
      this.order === "name" ? byText(one.name, other.name) : one[this.order] - other[this.order];
    return [...byName.values()].sort((one, other) => (this.isDescending ? -1 : 1) * compare(one, other));
  }

  draw() {
    for (const heading of this.headings) {
      const direction = this.isDescending ? "descending" : "ascending";
      heading.parentNode.ariaSort = heading.dataset.sort === this.order ? direction : "none";
    }
    const [rows, body] = [this.rows(), element("tbody")];
    for (const { name, source, bytes, blocks } of rows.slice(0, this.rowCount)) {
      const [size, bar] = [element("td", "", formatBytes(bytes)), element("i")];
      size.title = `${formatCount(bytes)} bytes`;
      bar.style.width = formatShare(bytes, this.totalBytes);
      const share = element("td", "share", bar, element("span", "", bar.style.width));
      const label = element("th", "", element("span", "name", name), element("code", "", source));
      body.append(element("tr", "", size, share, element("td", "", formatCount(blocks)), label));
    }
    byId("table").tBodies[0].replaceWith(body);
    const hidden = rows.slice(this.rowCount);
    const hiddenBytes = hidden.reduce((sum, row) => sum + row.bytes, 0);
    byId("more").hidden = hidden.length === 0;
    byId("more").textContent = `and ${formatBytes(hiddenBytes)} in ${counted(hidden.length, "more row")}`;
  }
}
