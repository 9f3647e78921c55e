// The flame graph: callers above their callees, each as wide as the bytes that it holds.

const FRAME_PX = 20;
const MIN_FRAME_PX = 2;
const MIN_LABEL_PX = 24;

class Flame {
  constructor(data) {
    this.data = data;
    this.nodes = new WeakMap();
    const holder = byId("flame");
    holder.onmouseleave = hideTip;
    holder.onmousemove = (event) => showTip(event, this.describe(this.nodes.get(event.target.closest(".frame"))));
    holder.onclick = (event) => {
      this.focus = this.nodes.get(event.target.closest(".frame")) ?? this.focus;
      this.draw();
    };
  }

  /** Under Python, native library frames are many and say little, so they show only when asked for. */
  set(held, hasNativeFrames) {
    const { data } = this;
    const newNode = (parent, frame) => ({ parent, frame, bytes: 0, blocks: 0, children: new Map() });
    this.root = this.focus = newNode(null, { name: "all", place: "", kind: "native" });
    const hasPython = held.some(({ group }) => framesOf(data, group).some((id) => data.frames[id].isPython));
    for (const { group, bytes, blocks } of held) {
      const frames = framesOf(data, group);
      const telling = hasPython && !hasNativeFrames ? frames.filter((id) => data.frames[id].kind !== "native") : [];
      let node = this.root;
      const charge = () => Object.assign(node, { bytes: node.bytes + bytes, blocks: node.blocks + blocks });
      charge();
      for (const id of telling.length > 0 ? telling : frames) {
        if (!node.children.has(id)) node.children.set(id, newNode(node, data.frames[id]));
        node = node.children.get(id);
        charge();
      }
    }
    byId("native-choice").hidden = !hasPython;
  }

  describe(node) {
    if (!node) return [];
    const { frame, bytes, blocks } = node;
    const share = formatShare(bytes, this.root.bytes);
    return [frame.name, frame.place, `${formatBytes(bytes)} (${share}) in ${counted(blocks, "block")}`];
  }

  draw(isMatch = this.isMatch) {
    this.isMatch = isMatch;
    const [graph, widthPx] = [element("div"), byId("flame").clientWidth];
    let deepest = 0;
    const add = (node, depth, left, width, extraClass = "") => {
      const { name, place, kind } = node.frame;
      const isFound = node.parent && isMatch(node.frame);
      const box = element("div", `frame ${kind} ${isFound ? "match" : extraClass}`);
      if (width * widthPx >= MIN_LABEL_PX) {
        box.append(name, element("span", "", node.parent ? place.split("/").at(-1) : formatBytes(node.bytes)));
      }
      box.style.cssText = `top:${depth * FRAME_PX}px;left:${100 * left}%;width:${100 * width}%`;
      this.nodes.set(box, node);
      graph.append(box);
      deepest = Math.max(deepest, depth);
    };
    const callers = [];
    for (let node = this.focus.parent; node; node = node.parent) callers.unshift(node);
    callers.forEach((node, depth) => add(node, depth, 0, 1, "above"));
    const waiting = [[this.focus, callers.length, 0, 1]];
    for (const [node, depth, left, width] of waiting) {
      add(node, depth, left, width);
      let childLeft = left;
      for (const child of [...node.children.values()].sort((one, other) => other.bytes - one.bytes)) {
        const childWidth = child.bytes / Math.max(this.focus.bytes, 1);
        if (childWidth * widthPx < MIN_FRAME_PX) break;
        waiting.push([child, depth + 1, childLeft, childWidth]);
        childLeft += childWidth;
      }
    }
    graph.style.height = `${(deepest + 1) * FRAME_PX}px`;
    byId("flame").replaceChildren(graph);
  }
}
