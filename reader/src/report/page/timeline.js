// A chart for each device and a strip of ranges, all on one time axis.

const LAYER_COLOURS = new Map([
  ["driver", "blue"], ["heap", "blue"], ["torch", "orange"], ["tensorflow", "orange"],
  ["managed", "violet"], ["pinned", "violet"], ["mmap", "green"], ["file", "teal"],
]);
const OTHER_COLOURS = ["blue", "orange", "green", "violet", "teal", "pink"];
const SAMPLED_COLOURS = ["grey", "green"];
const SIZE_AXIS_PX = 72;
const CHART_PADDING_PX = [14, 28, 0, 0];
const REACH_PX = 3;
const RANGE_LANE_PX = 18;
const MAX_RANGE_LANES = 5;
const SIZE_STEPS = Array.from({ length: 62 }, (_, power) => 2 ** power);
const TIME_STEPS_NS = [
  ...Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat(),
  ...[10, 30, 60, 120, 300, 600, 1800, 3600].map((seconds) => seconds * 1e9),
  ...[2, 6, 12, 24, 48, 120, 240, 1200, 1e4, 1e5].map((hours) => hours * 3600e9),
];

class Timeline {
  /** `onPick(track, moment, timeNs)` follows a click. */
  constructor(scope, onPick) {
    Object.assign(this, { scope, onPick, charts: [], plots: [] });
    this.whole = [scope.from_ns, scope.startNs(scope.bucket_count)];
    this.window = this.whole;
    this.timesNs = Array.from({ length: scope.bucket_count + 1 }, (_, at) => scope.startNs(at));
    byId("charts").replaceChildren();
    if (scope.ranges.length > 0) this.addRanges();
    for (const device of scope.devices) if (device.tracks.length > 0) this.addDevice(device);
    this.zoom(...this.whole);
    const hidden = scope.range_count - scope.ranges.length;
    byId("resolution").textContent =
      `Each step is the true maximum of ${formatTime(scope.bucket_ns, scope.bucket_ns / 10)}. ` +
      (hidden > 0 ? `The shortest ${counted(hidden, "range")} are left out. ` : "") +
      "For finer steps, write a page of one stretch with --from and --to.";
  }

  destroy() {
    this.plots.forEach((plot) => plot.destroy());
  }

  /** Also takes up a change of width or of theme. */
  redraw() {
    for (const plot of this.plots) {
      plot.setSize({ width: byId("charts").clientWidth, height: plot.height });
    }
  }

  zoom(fromNs, toNs) {
    const slackNs = Math.max(0, 4 * this.scope.bucket_ns - (toNs - fromNs)) / 2;
    const [min, max] = [Math.max(fromNs - slackNs, this.whole[0]), Math.min(toNs + slackNs, this.whole[1])];
    this.window = [min, max];
    this.plots.forEach((plot) => plot.setScale("x", { min, max }));
    const isWhole = min === this.whole[0] && max === this.whole[1];
    const time = (ns) => formatTime(ns, (max - min) / 10);
    byId("zoom-out").disabled = isWhole;
    byId("window").textContent = isWhole ? "" : `${time(min)} to ${time(max)}`;
  }

  mark(track, moment, timeNs) {
    this.marked = { track, bytes: track.totals[moment], timeNs };
    this.charts.forEach((chart) => this.placeMarker(chart));
  }

  placeMarker({ plot, marker, device }) {
    const { track, bytes, timeNs } = this.marked ?? {};
    marker.hidden = !(timeNs >= this.window[0] && timeNs <= this.window[1]);
    if (marker.hidden) return;
    const top = plot.valToPos(bytes, "y");
    marker.style.left = `${plot.valToPos(timeNs, "x")}px`;
    marker.firstChild.hidden = !(device.tracks.includes(track) && top >= 0);
    marker.firstChild.style.top = `${top}px`;
  }

  /** `tipAt` and `clickAt` take a place in CSS pixels from the plot's corner. */
  addPlot(header, options, columns, { draw, tipAt, clickAt }) {
    const holder = element("div", "chart", header);
    byId("charts").append(holder);
    const setSelect = (plot) => {
      const { left, width } = plot.select;
      if (width < 2 * REACH_PX) return;
      this.zoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
      plot.setSelect({ left: 0, width: 0 }, false);
    };
    const cursor = {
      y: false,
      points: { show: false },
      drag: { setScale: false, dist: 2 * REACH_PX },
      bind: { dblclick: () => () => this.zoom(...this.whole) },
    };
    const common = { width: holder.clientWidth, legend: { show: false }, cursor };
    const hooks = { draw: [draw], setSelect: [setSelect] };
    const plot = new uPlot({ ...common, hooks, ...options }, [this.timesNs, ...columns], holder);
    const place = (event) => {
      const box = plot.over.getBoundingClientRect();
      return [event.clientX - box.left, event.clientY - box.top];
    };
    let pressedX = 0;
    plot.over.onmousedown = (event) => (pressedX = event.clientX);
    plot.over.onmouseup = (event) => {
      const isClick = event.button === 0 && Math.abs(event.clientX - pressedX) < 2 * REACH_PX;
      if (isClick) clickAt(...place(event));
    };
    plot.over.onmousemove = (event) => showTip(event, tipAt(...place(event)));
    plot.over.onmouseleave = hideTip;
    this.plots.push(plot);
    return plot;
  }

  addDevice(device) {
    const { scope, timesNs } = this;
    const exact = device.tracks.map((track, position) => {
      const values = Array.from(track.momentOf, (moment) => track.totals[moment]);
      const colour = LAYER_COLOURS.get(track.name) ?? OTHER_COLOURS[position % OTHER_COLOURS.length];
      return { name: track.name, track, colour, values: [...values, values.at(-1)], isShown: true };
    });
    const sampled = device.sampled.map(({ name, buckets, totals }, position) => {
      const values = timesNs.map(() => null);
      buckets.forEach((bucket, at) => (values[bucket] = totals[at]));
      return { name: `${name}, sampled`, colour: SAMPLED_COLOURS[position], values, isShown: true };
    });
    const lines = [...sampled, ...exact];
    const series = lines.map(({ track, colour }) => ({
      stroke: () => themeColour(colour),
      width: 1.5,
      points: { show: false },
      ...(track
        ? { paths: levelPaths, fill: () => withAlpha(themeColour(colour)) }
        : { dash: [5, 4], spanGaps: true }),
    }));
    // The device's limit is in view once the curve comes near it.
    const range = (_, __, highest) => {
      const limit = highest > device.capacity_bytes * 0.6 ? device.capacity_bytes : 0;
      return [0, Math.max(highest, limit, 1) * 1.06];
    };
    const marker = element("div", "marker", element("i"));
    const near = (plot, x) => [x - REACH_PX, x + REACH_PX].map((at) => plot.posToVal(at, "x"));
    const failureAt = (x) =>
      device.failures.findLast((at) => Math.abs(plot.valToPos(scope.failures[at].time_ns, "x") - x) <= 2 * REACH_PX);

    const tipAt = (x) => {
      const [first, last] = near(plot, x).map((timeNs) => scope.bucket(timeNs));
      const figure = ({ name, values, track }) => {
        const bytes = track
          ? Math.max(...values.slice(first, last + 1))
          : values.findLast((value, bucket) => bucket <= last && value !== null);
        return bytes === undefined ? [] : [`${name}: ${formatBytes(bytes)}`];
      };
      const failure = scope.failures[failureAt(x)];
      return [
        formatTime(plot.posToVal(x, "x"), (this.window[1] - this.window[0]) / 1000),
        ...[...exact, ...sampled].filter((line) => line.isShown).flatMap(figure),
        ...(failure ? [describeFailure(failure)] : []),
      ];
    };
    // A click keeps the account, unless it is on another one's line or on another device.
    const clickAt = (x, y) => {
      const failure = y < 14 ? failureAt(x) : undefined;
      if (failure !== undefined) {
        const track = scope.trackOfFailure(failure);
        return this.onPick(track, track.at_failures[failure]);
      }
      const offers = exact.filter((line) => line.isShown).map(({ track }) => {
        const moment = track.pick(...near(plot, x));
        const distance = Math.abs(plot.valToPos(track.totals[moment], "y") - y);
        return { track, moment, distance: track === this.marked?.track ? Math.min(distance, 10) : distance };
      });
      const [{ track, moment } = {}] = offers.sort((one, other) => one.distance - other.distance);
      if (!track) return;
      // In a quiet stretch, the same blocks are live at the very time of the click.
      const timeNs = Math.min(Math.round(plot.posToVal(x, "x")), scope.to_ns);
      const bucket = scope.bucket(timeNs);
      const isQuiet = track.momentOf[bucket] === moment && track.buckets[moment] < bucket;
      this.onPick(track, moment, isQuiet ? timeNs : undefined);
    };
    const draw = (plot) => {
      drawLimit(plot, device.capacity_bytes);
      device.failures.forEach((position) => drawFailure(plot, scope.failures[position]));
      this.placeMarker({ plot, marker, device });
    };
    const toggle = (line) => {
      const swatch = element("i");
      swatch.style.color = `var(--${line.colour})`;
      const button = element("button", line.track ? "series" : "series sampled", swatch, line.name);
      button.ariaPressed = true;
      button.onclick = () => {
        button.ariaPressed = line.isShown = !line.isShown;
        plot.setSeries(lines.indexOf(line) + 1, { show: line.isShown });
      };
      return button;
    };
    const plot = this.addPlot(
      element("header", "", element("h3", "", device.name), ...[...exact, ...sampled].map(toggle)),
      {
        height: scope.devices.length > 2 ? 150 : 190,
        padding: CHART_PADDING_PX,
        series: [{}, ...series],
        scales: { x: { time: false }, y: { range } },
        axes: [timeAxis(), sizeAxis()],
      },
      lines.map((line) => line.values),
      { draw, tipAt, clickAt },
    );
    plot.over.append(marker);
    this.charts.push({ plot, marker, device });
  }

  addRanges() {
    // Ranks run the same ranges side by side, so one process stands for all.
    const { process } = this.scope.ranges[0];
    const ranges = this.scope.ranges.filter((range) => range.process === process);
    const laneEndsNs = [];
    for (const range of ranges) {
      const free = laneEndsNs.findIndex((endNs) => endNs <= range.startNs);
      range.lane = free >= 0 ? free : laneEndsNs.length;
      if (range.lane < MAX_RANGE_LANES) laneEndsNs[range.lane] = range.endNs;
    }
    const shown = ranges.filter((range) => range.lane < MAX_RANGE_LANES);
    const rangeAt = (x, y) => {
      const [fromNs, toNs] = [plot.posToVal(x - 1, "x"), plot.posToVal(x + 1, "x")];
      const lane = Math.floor(y / RANGE_LANE_PX);
      return shown.find((range) => range.lane === lane && range.startNs <= toNs && range.endNs >= fromNs);
    };
    const tipAt = (x, y) => {
      const { name, startNs, endNs } = rangeAt(x, y) ?? {};
      const timeSpan = () => `${formatTime(endNs - startNs)} from ${formatTime(startNs)}`;
      return name === undefined ? [] : [name, timeSpan()];
    };
    const clickAt = (x, y) => {
      const range = rangeAt(x, y);
      if (range) this.zoom(range.startNs, range.endNs);
    };
    const notes = [
      ...(ranges.length < this.scope.ranges.length ? [`of ${this.scope.range_owner}`] : []),
      ...(shown.length < ranges.length ? [`the outer ${MAX_RANGE_LANES} levels`] : []),
    ];
    const plot = this.addPlot(
      element("header", "", element("h3", "", "Ranges"), element("span", "dim", notes.join(", "))),
      {
        height: laneEndsNs.length * RANGE_LANE_PX,
        padding: [0, CHART_PADDING_PX[1], 0, SIZE_AXIS_PX],
        series: [{}, { show: false }],
        scales: { x: { time: false } },
        axes: [{ show: false }, { show: false }],
      },
      [this.timesNs],
      { draw: (plot) => drawRanges(plot, shown), tipAt, clickAt },
    );
    plot.over.classList.add("ranges");
  }
}

/** With many steps to a pixel, uPlot's straight lines draw just each pixel's lowest and highest. */
function levelPaths(plot, series, first, last) {
  const isDense = last - first >= 4 * plot.bbox.width;
  return (isDense ? uPlot.paths.linear() : uPlot.paths.stepped({ align: 1 }))(plot, series, first, last);
}

const withAlpha = (colour) => `${colour}1c`;
const canvasFont = (ratio = 1) => `${11.5 * ratio}px ${getComputedStyle(document.body).fontFamily}`;

const describeFailure = (failure) =>
  `a request for ${formatBytes(failure.bytes)} failed${failure.is_recovered ? ", and the program recovered" : ""}`;

function axis(options) {
  const grid = { stroke: () => themeColour("grid"), width: 1 };
  return { stroke: () => themeColour("dim"), font: canvasFont(), grid, ticks: { show: false }, ...options };
}

function timeAxis() {
  const values = (_, times, __, ___, stepNs) =>
    times.map((ns) => (ns === 0 ? "0" : formatTime(ns, stepNs)).replace(/(\.\d*[1-9])0+ |\.0+ /, "$1 "));
  return axis({ size: 26, space: 100, incrs: TIME_STEPS_NS, values });
}

function sizeAxis() {
  const label = (bytes) => {
    const [value, unit] = inUnit(bytes);
    return bytes === 0 ? "0" : `${Number(value.toFixed(3))} ${unit}`;
  };
  return axis({ size: SIZE_AXIS_PX, space: 26, incrs: SIZE_STEPS, values: (_, sizes) => sizes.map(label) });
}

function drawLimit(plot, capacityBytes) {
  if (!capacityBytes || capacityBytes > plot.scales.y.max) return;
  const [{ ctx, bbox }, ratio] = [plot, uPlot.pxRatio];
  const y = Math.round(plot.valToPos(capacityBytes, "y", true));
  ctx.save();
  Object.assign(ctx, { fillStyle: themeColour("red"), font: canvasFont(ratio), textAlign: "left", textBaseline: "bottom" });
  ctx.fillRect(bbox.left, y, bbox.width, ratio);
  ctx.fillText(`device size, ${formatBytes(capacityBytes)}`, bbox.left + 4 * ratio, y - ratio);
  ctx.restore();
}

function drawFailure(plot, failure) {
  const [{ ctx, bbox, scales }, ratio] = [plot, uPlot.pxRatio];
  if (failure.time_ns < scales.x.min || failure.time_ns > scales.x.max) return;
  const x = Math.round(plot.valToPos(failure.time_ns, "x", true));
  ctx.save();
  ctx.fillStyle = themeColour(failure.is_recovered ? "amber" : "red");
  ctx.fillRect(x, bbox.top, ratio, bbox.height);
  ctx.beginPath();
  for (const [right, down] of [[-6, -4], [7, -4], [0.5, 7]]) {
    ctx.lineTo(x + right * ratio, bbox.top + down * ratio);
  }
  ctx.fill();
  ctx.restore();
}

function drawRanges(plot, ranges) {
  const [{ ctx, bbox, scales }, ratio] = [plot, uPlot.pxRatio];
  const [fill, ink, height] = [themeColour("note"), themeColour("ink"), RANGE_LANE_PX * ratio];
  ctx.save();
  Object.assign(ctx, { font: canvasFont(ratio), textAlign: "left", textBaseline: "middle" });
  for (const { startNs, endNs, name, lane } of ranges) {
    if (endNs < scales.x.min || startNs > scales.x.max) continue;
    const left = plot.valToPos(Math.max(startNs, scales.x.min), "x", true);
    const width = plot.valToPos(Math.min(endNs, scales.x.max), "x", true) - left;
    const top = bbox.top + lane * height;
    ctx.fillStyle = fill;
    ctx.fillRect(left, top, Math.max(width - ratio, ratio), height - ratio);
    if (width > 24 * ratio && ctx.measureText(name).width < width - 6 * ratio) {
      ctx.fillStyle = ink;
      ctx.fillText(name, left + 3 * ratio, top + height / 2);
    }
  }
  ctx.restore();
}
