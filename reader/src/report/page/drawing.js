// What the timeline draws on its canvases, and its axes.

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
  const [ink, height] = [themeColour("ink"), RANGE_LANE_PX * ratio];
  const fills = Object.fromEntries(["note", "python", "own", "native"].map((name) => [name, themeColour(name)]));
  ctx.save();
  Object.assign(ctx, { font: canvasFont(ratio), textAlign: "left", textBaseline: "middle" });
  for (const { startNs, endNs, name, lane, colour = "note" } of ranges) {
    if (endNs < scales.x.min || startNs > scales.x.max) continue;
    const left = plot.valToPos(Math.max(startNs, scales.x.min), "x", true);
    const width = plot.valToPos(Math.min(endNs, scales.x.max), "x", true) - left;
    const top = bbox.top + lane * height;
    ctx.fillStyle = fills[colour];
    ctx.fillRect(left, top, Math.max(width - ratio, ratio), height - ratio);
    if (width > 24 * ratio && ctx.measureText(name).width < width - 6 * ratio) {
      ctx.fillStyle = ink;
      ctx.fillText(name, left + 3 * ratio, top + height / 2);
    }
  }
  ctx.restore();
}

/** Shades the part of a bounded run that has only highs and lows. */
function drawThinned(plot, wholeFromNs) {
  const [{ ctx, bbox, scales }, ratio] = [plot, uPlot.pxRatio];
  if (wholeFromNs <= scales.x.min) return;
  const width = plot.valToPos(Math.min(wholeFromNs, scales.x.max), "x", true) - bbox.left;
  ctx.save();
  Object.assign(ctx, { fillStyle: withAlpha(themeColour("grey")), font: canvasFont(ratio), textAlign: "right", textBaseline: "bottom" });
  ctx.fillRect(bbox.left, bbox.top, width, bbox.height);
  ctx.fillStyle = themeColour("dim");
  ctx.fillRect(bbox.left + width, bbox.top, ratio, bbox.height);
  ctx.fillText("only highs and lows are kept until here", bbox.left + width - 4 * ratio, bbox.top);
  ctx.restore();
}
