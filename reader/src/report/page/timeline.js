// A chart for each device and strips of steps and ranges, all on one time axis.

const LAYER_COLOURS = new Map([
  ["driver", "blue"], ["heap", "blue"], ["torch", "orange"], ["tensorflow", "orange"],
  ["managed", "violet"], ["pinned", "violet"], ["mmap", "green"], ["file", "teal"],
]);
const OTHER_COLOURS = ["blue", "orange", "green", "violet", "teal", "pink"];
const SAMPLED_COLOURS = ["grey", "green"];
const PHASE_COLOURS = { forward: "python", backward: "own", optimizer: "note" };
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
  /** The user's wishes go to `explorer`, which calls `zoom` and `mark` in turn. */
  constructor(scope, explorer) {
    Object.assign(this, { scope, explorer, charts: [], plots: [] });
    this.whole = [scope.from_ns, scope.startNs(scope.bucket_count)];
    this.window = this.whole;
    this.timesNs = Array.from({ length: scope.bucket_count + 1 }, (_, at) => scope.startNs(at));
    byId("charts").replaceChildren();
    const gpus = scope.devices.filter((device) => device.capacity_bytes);
    this.highestOnGpusBytes = Math.max(0, ...gpus.flatMap((gpu) => gpu.tracks.map((track) => track.totals[track.peak])));
    if (scope.steps.some((step) => step.endNs)) this.addSteps();
    if (scope.ranges.length > 0) this.addRanges();
    for (const device of scope.devices) if (device.tracks.length > 0) this.addDevice(device);
    this.zoom(...this.whole);
    const hidden = scope.range_count - scope.ranges.length;
    byId("resolution").textContent =
      `The curves show the true maximum of every ${formatTime(scope.bucket_ns, scope.bucket_ns / 10)}. ` +
      (hidden > 0 ? `The shortest ${counted(hidden, "range")} are left out. ` : "") +
      "For finer detail, write a page of one stretch with --from and --to.";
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

  /** Within the run, and not too narrow to draw. */
  fitted(fromNs, toNs) {
    const spanNs = Math.min(Math.max(toNs - fromNs, 4 * this.scope.bucket_ns), this.whole[1] - this.whole[0]);
    const startNs = Math.min(Math.max((fromNs + toNs - spanNs) / 2, this.whole[0]), this.whole[1] - spanNs);
    return [startNs, startNs + spanNs].map(Math.round);
  }

  zoom(fromNs, toNs) {
    const [min, max] = this.fitted(fromNs, toNs);
    if (this.isDrawn && min === this.window[0] && max === this.window[1]) return;
    this.isDrawn = true;
    this.window = [min, max];
    this.plots.forEach((plot) => plot.setScale("x", { min, max }));
    const isWhole = min === this.whole[0] && max === this.whole[1];
    const time = (ns) => formatTime(ns, (max - min) / 10);
    byId("zoom-out").disabled = isWhole;
    byId("window").textContent = isWhole ? "" : `${time(min)} to ${time(max)}`;
  }

  mark(track, moment, timeNs) {
    this.marked = { track, moment, bytes: track.totals[moment], timeNs };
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
      this.explorer.zoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
      plot.setSelect({ left: 0, width: 0 }, false);
    };
    const cursor = {
      y: false,
      points: { show: false },
      drag: { setScale: false, dist: 2 * REACH_PX },
      bind: { dblclick: () => () => this.explorer.zoomOutInPlaceOfClick() },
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
      if (!isClick || event.detail > 1) return;
      this.explorer.beginClick();
      clickAt(...place(event));
    };
    Object.assign(plot.over, { tabIndex: 0, role: "application", onkeydown: (event) => this.press(event) });
    plot.over.ariaLabel = `Timeline of ${header.firstChild.textContent}. Left and right choose a moment, plus and minus zoom.`;
    plot.over.onmousemove = (event) => showTip(event, tipAt(...place(event)));
    plot.over.onmouseleave = hideTip;
    this.plots.push(plot);
    return plot;
  }

  press(event) {
    const { explorer, marked, window: [fromNs, toNs] } = this;
    const around = (spanNs) => explorer.zoom(marked.timeNs - spanNs / 2, marked.timeNs + spanNs / 2);
    const move = (direction) => {
      const [nearNs, farNs] = [0.005, 0.02].map((share) => marked.timeNs + direction * share * (toNs - fromNs));
      const moment = marked.track.pick(Math.min(nearNs, farNs), Math.max(nearNs, farNs));
      if (direction * (moment - marked.moment) > 0) explorer.show(marked.track, moment);
      else explorer.step(direction);
    };
    const actions = {
      ArrowLeft: () => move(-1),
      ArrowRight: () => move(1),
      "+": () => around((toNs - fromNs) / 2),
      "=": () => around((toNs - fromNs) / 2),
      "-": () => around((toNs - fromNs) * 2),
      0: () => explorer.zoom(...this.whole),
    };
    if (!actions[event.key] || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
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
    const ofTensors = device.tracks.find((track) => track.name === "torch" && scope.tensor_account !== null);
    const roles = (ofTensors?.stackedByRole(scope.data) ?? []).map(({ name, own, values }) => (
      { name, own, colour: `role-${name.replace(" ", "-")}`, values: [...values, values.at(-1)], isShown: true }
    ));
    // Each role is filled down to the axis, so the lower ones are drawn later.
    const lines = [...roles.toReversed(), ...sampled, ...exact];
    const series = lines.map(({ track, colour, own }) => own ? {
      width: 0,
      points: { show: false },
      paths: levelPaths,
      fill: () => themeColour(colour),
    } : ({
      stroke: () => themeColour(colour),
      width: 1.5,
      points: { show: false },
      ...(track
        ? { paths: levelPaths, fill: () => (roles.length > 0 ? null : withAlpha(themeColour(colour))) }
        : { dash: [5, 4], spanGaps: true }),
    }));
    // GPUs share a scale. The limit is in view once the curve comes near it, and always in a dry run.
    const isOneOfGpus = device.capacity_bytes && scope.devices.filter((other) => other.capacity_bytes).length > 1;
    const range = (_, __, own) => {
      const highest = Math.max(own, isOneOfGpus ? this.highestOnGpusBytes : 0);
      const limit = scope.is_simulated || highest > device.capacity_bytes * 0.6 ? device.capacity_bytes : 0;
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
        ...roles.filter(({ own }) => own[last]).map(({ name, own }) => `${name}: ${formatBytes(own[last])}`),
        ...(failure ? [describeFailure(failure)] : []),
      ];
    };
    // A click keeps the account, unless it is on another one's line or on another device.
    const clickAt = (x, y) => {
      const failure = y < 14 ? failureAt(x) : undefined;
      if (failure !== undefined) {
        const track = scope.trackOfFailure(failure);
        return this.explorer.show(track, track.at_failures[failure]);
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
      const isQuiet = timeNs >= scope.whole_from_ns && track.momentOf[bucket] === moment && track.buckets[moment] < bucket;
      this.explorer.show(track, moment, isQuiet ? timeNs : undefined);
    };
    const draw = (plot) => {
      drawThinned(plot, scope.whole_from_ns);
      drawLimit(plot, device.capacity_bytes);
      device.failures.forEach((position) => drawFailure(plot, scope.failures[position]));
      this.placeMarker({ plot, marker, device });
    };
    const toggle = (line) => {
      const swatch = element("i");
      swatch.style.color = `var(--${line.colour})`;
      const button = element("button", line.track ? "series" : "series sampled", swatch, line.name);
      Object.assign(button, { ariaPressed: true, ariaLabel: `Draw ${line.name} of ${device.name}` });
      button.onclick = () => {
        button.ariaPressed = line.isShown = !line.isShown;
        plot.setSeries(lines.indexOf(line) + 1, { show: line.isShown });
      };
      return button;
    };
    const plot = this.addPlot(
      element("header", "", element("h3", "", device.name), ...[...exact, ...sampled].map(toggle), keys(roles)),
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

  addSteps() {
    const steps = this.scope.steps.filter((step) => step.endNs).map((step) => ({ ...step, lane: 0, colour: "native" }));
    const phases = this.scope.phases.map((phase) => ({ ...phase, lane: 1, colour: PHASE_COLOURS[phase.name] }));
    const shown = Object.entries(PHASE_COLOURS).filter(([name]) => phases.some((phase) => phase.name === name));
    const header = element("header", "", element("h3", "", "Steps"), keys(shown.map(([name, colour]) => ({ name, colour }))));
    this.addStrip(header, [...steps, ...phases], phases.length > 0 ? 2 : 1);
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
    const notes = [
      ...(ranges.length < this.scope.ranges.length ? [`of ${this.scope.range_owner}`] : []),
      ...(shown.length < ranges.length ? [`the outer ${MAX_RANGE_LANES} levels`] : []),
    ];
    const header = element("header", "", element("h3", "", "Ranges"), element("span", "dim", notes.join(", ")));
    this.addStrip(header, shown, laneEndsNs.length);
  }

  addStrip(header, shown, laneCount) {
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
      if (range) this.explorer.zoom(range.startNs, range.endNs);
    };
    const plot = this.addPlot(
      header,
      {
        height: laneCount * RANGE_LANE_PX,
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

function keys(entries) {
  const key = ({ name, colour }) => {
    const swatch = element("i");
    swatch.style.background = `var(--${colour})`;
    return element("span", "", swatch, name);
  };
  return element("span", "keys", ...entries.map(key));
}
