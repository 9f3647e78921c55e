// The flame graph: callers above their callees, each as wide as the bytes that it holds.

const FRAME_PX = 20;
const MIN_FRAME_PX = 2;
const MIN_LABEL_PX = 24;

class Flame {
  /** `onZoom` gets the frames from the root to the one that was chosen. */
  constructor(data, onZoom) {
    Object.assign(this, { data, onZoom, nodes: new WeakMap() });
    const holder = byId("flame");
    const nodeOf = (event) => this.nodes.get(event.target.closest(".frame"));
    holder.onmouseleave = hideTip;
    holder.onmousemove = (event) => showTip(event, this.describe(nodeOf(event)));
    holder.onclick = (event) => nodeOf(event) && onZoom(pathOf(nodeOf(event)));
    holder.onkeydown = (event) => this.press(event, nodeOf(event));
  }

  press(event, node) {
    const drawn = (nodes) => [...nodes].filter((other) => other.box?.isConnected).sort(bySize);
    const beside = drawn(node.parent?.children.values() ?? []);
    const next = {
      ArrowUp: node.parent,
      ArrowDown: drawn(node.children.values())[0],
      ArrowLeft: beside[beside.indexOf(node) - 1],
      ArrowRight: beside[beside.indexOf(node) + 1],
    };
    if (event.key === "Enter" || event.key === " ") this.onZoom(pathOf(node));
    else if (event.key in next && !event.altKey) next[event.key]?.box.focus();
    else return;
    event.preventDefault();
  }

  /** Under Python, native library frames are many and say little, so they show only when asked for. */
  shownFrames(group) {
    const { data } = this;
    const frames = framesOf(data, group);
    const telling = this.hidesNative ? frames.filter((id) => data.frames[id].kind !== "native") : [];
    return telling.length > 0 ? telling : frames;
  }

  set(held, hasNativeFrames) {
    const { data } = this;
    const newNode = (parent, id) => {
      const frame = data.frames[id] ?? { name: "all", place: "", source: "", kind: "native" };
      return { parent, id, frame, bytes: 0, blocks: 0, children: new Map(), held: [] };
    };
    this.root = newNode(null, null);
    const hasPython = held.some(({ group }) => framesOf(data, group).some((id) => data.frames[id].isPython));
    this.hidesNative = hasPython && !hasNativeFrames;
    for (const one of held) {
      let node = this.root;
      const charge = () => Object.assign(node, { bytes: node.bytes + one.bytes, blocks: node.blocks + one.blocks });
      charge();
      for (const id of this.shownFrames(one.group)) {
        if (!node.children.has(id)) node.children.set(id, newNode(node, id));
        node = node.children.get(id);
        charge();
      }
      node.held.push(one);
    }
    byId("native-choice").hidden = !hasPython;
  }

  /** Follows a path as far as it goes. It may have been chosen with or without the native frames. */
  zoom(path) {
    const isNative = (id) => this.data.frames[id]?.kind === "native";
    const find = (node, id) => {
      if (node.children.has(id) || isNative(id)) return node.children.get(id);
      const native = [...node.children.values()].filter((child) => isNative(child.id)).sort(bySize);
      return native.reduce((found, child) => found ?? find(child, id), undefined);
    };
    this.focus = this.root;
    for (const id of path) {
      const child = find(this.focus, id);
      if (!child && !isNative(id)) break;
      this.focus = child ?? this.focus;
    }
    const { parent, frame } = this.focus;
    const about = parent ? [element("strong", "", frame.name), ` ${frame.place}: ${this.size(this.focus)}`] : [];
    byId("frame").replaceChildren(...about, element("code", "", frame.source));
  }

  /** What the frame that is zoomed in on holds. */
  heldInFocus() {
    const [waiting, held] = [[this.focus], []];
    for (const node of waiting) {
      node.held.forEach((one) => held.push(one));
      node.children.forEach((child) => waiting.push(child));
    }
    return held;
  }

  size({ bytes, blocks }) {
    return `${formatBytes(bytes)} (${formatShare(bytes, this.root.bytes)}) in ${counted(blocks, "block")}`;
  }

  describe(node) {
    return node ? [node.frame.name, node.frame.place, node.frame.source, this.size(node)].filter(Boolean) : [];
  }

  /** A stack that matches by something that is not drawn is marked at its innermost frame. */
  draw(isMatch = this.isMatch, isFound = this.isFound) {
    Object.assign(this, { isMatch, isFound });
    const [graph, widthPx, hadFocus] = [element("div"), byId("flame").clientWidth, byId("flame").matches(":focus-within")];
    const isDrawn = (node) => (node.bytes / Math.max(this.focus.bytes, 1)) * widthPx >= MIN_FRAME_PX;
    const hasFound = (node) => node.held.some(isFound) || [...node.children.values()].some(hasFound);
    const hidesFound = (node) => node.held.some(isFound) || [...node.children.values()].some((it) => !isDrawn(it) && hasFound(it));
    let deepest = 0;
    const add = (node, depth, left, width, isCaller) => {
      const { name, place, kind } = node.frame;
      const matchesItself = Boolean(isMatch && node.parent && isMatch(node.frame));
      node.isUnderMatch = matchesItself || node.parent?.isUnderMatch;
      const isMarked = matchesItself || (isMatch && !isCaller && !node.isUnderMatch && hidesFound(node));
      const box = (node.box = element("div", `frame ${kind} ${isMarked ? "match" : isCaller ? "above" : ""}`));
      if (width * widthPx >= MIN_LABEL_PX) {
        box.append(name, element("span", "", node.parent ? place.split("/").at(-1) : formatBytes(node.bytes)));
      }
      box.style.cssText = `top:${depth * FRAME_PX}px;left:${100 * left}%;width:${100 * width}%`;
      Object.assign(box, { role: "button", tabIndex: node === this.focus ? 0 : -1, ariaLabel: this.describe(node).join(", ") });
      this.nodes.set(box, node);
      graph.append(box);
      deepest = Math.max(deepest, depth);
    };
    const callers = [];
    for (let node = this.focus.parent; node; node = node.parent) callers.unshift(node);
    callers.forEach((node, depth) => add(node, depth, 0, 1, true));
    const waiting = [[this.focus, callers.length, 0, 1]];
    for (const [node, depth, left, width] of waiting) {
      add(node, depth, left, width, false);
      let childLeft = left;
      for (const child of [...node.children.values()].filter(isDrawn).sort(bySize)) {
        const childWidth = child.bytes / Math.max(this.focus.bytes, 1);
        waiting.push([child, depth + 1, childLeft, childWidth]);
        childLeft += childWidth;
      }
    }
    graph.style.height = `${(deepest + 1) * FRAME_PX}px`;
    byId("flame").replaceChildren(graph);
    if (hadFocus) this.focus.box.focus({ preventScroll: true });
  }
}

const bySize = (one, other) => other.bytes - one.bytes;

function pathOf(node) {
  const path = [];
  for (; node.parent; node = node.parent) path.unshift(node.id);
  return path;
}
