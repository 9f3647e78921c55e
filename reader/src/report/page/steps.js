// Which step was the worst, and what it had that a usual one did not.

const MAX_STEP_ROWS = 200;
const MAX_EXCESS_ROWS = 6;

/** The moment of a step's peak, if the page has what was live then. */
function momentOfStep(track, step) {
  if (step.peakBytes === track.totals[track.peak] && !(step.peakNs > track.timeNs(track.peak))) return track.peak;
  const moment = step.endNs ? track.pick(step.peakNs, step.peakNs) : -1;
  const isInStep = moment >= 0 && track.timeNs(moment) >= step.startNs && track.timeNs(moment) <= step.endNs;
  return isInStep && track.totals[moment] === step.peakBytes ? moment : -1;
}

/** `onPick(track, moment)` follows a click on a step. */
function showSteps(scope, onPick) {
  const [{ steps }, track] = [scope, scope.track(scope.tensor_account)];
  byId("steps").hidden = steps.length === 0 || !track;
  if (byId("steps").hidden) return;
  const worst = steps.reduce((one, other) => (other.peakBytes > one.peakBytes ? other : one));
  const runs = [];
  for (const step of steps) {
    const last = runs.at(-1);
    const isEqual = ["peakBytes", "phase", "endBytes"].every((figure) => last?.[0][figure] === step[figure]);
    if (isEqual && last.at(-1).number + 1 === step.number) last.push(step);
    else runs.push([step]);
  }
  const stride = Math.ceil(runs.length / MAX_STEP_ROWS);
  const sample = stride > 1 || steps.length < scope.step_count ? ", not all listed" : "";
  byId("steps-title").textContent =
    `${counted(scope.step_count, "step")} in ${track.label}${sample}; the worst was ${worst.name}, with ${formatBytes(worst.peakBytes)}`;
  const rows = runs.filter((run, at) => at % stride === 0 || run[0] === worst).map((run) => {
    const [first, bar, moment] = [run[0], element("i"), momentOfStep(track, run[0])];
    const name = run.length > 1 ? `${formatCount(first.number)}-${formatCount(run.at(-1).number)}` : formatCount(first.number);
    const link = Object.assign(element("button", "link", name), { ariaLabel: `Show the peak of ${first.name}` });
    link.onclick = () => onPick(track, moment);
    bar.style.width = formatShare(first.peakBytes, worst.peakBytes);
    return element(
      "tr",
      "",
      element("td", "text", moment >= 0 ? link : name),
      element("td", "", formatBytes(first.peakBytes)),
      element("td", "text", first.phase),
      element("td", "", formatBytes(first.endBytes)),
      element("th", "share", bar, element("span", "", first === worst ? "worst" : "")),
    );
  });
  byId("step-table").tBodies[0].replaceChildren(...rows);
  byId("worst-step").replaceChildren(...describeExcess(track, steps, worst));
}

function describeExcess(track, steps, worst) {
  const { groups, texts } = track.scope.data;
  const medianBytes = steps.map((step) => step.peakBytes).sort((one, other) => one - other)[(steps.length - 1) >> 1];
  if (medianBytes === worst.peakBytes) return [element("p", "dim", "No step stands out: at least half of them go as high.")];
  const distance = (step) => Math.abs(step.peakBytes - medianBytes);
  const others = steps.filter((step) => step.peakBytes < worst.peakBytes).sort((one, other) => distance(one) - distance(other));
  const usual = others.find((step) => momentOfStep(track, step) >= 0);
  if (!usual || momentOfStep(track, worst) < 0) {
    return [element("p", "dim", "The page does not have these steps' blocks. Ask ", element("code", "", `memhook top --at step:${worst.number}`))];
  }
  const excess = new Map();
  for (const [step, sign] of [[worst, 1], [usual, -1]]) {
    for (const { group, bytes } of track.held(momentOfStep(track, step), groups)) {
      const key = `${group.role} ${group.line}`;
      excess.set(key, { group, bytes: (excess.get(key)?.bytes ?? 0) + sign * bytes });
    }
  }
  const largest = [...excess.values()].filter(({ bytes }) => bytes > 0).sort(bySize).slice(0, MAX_EXCESS_ROWS);
  const row = ({ group, bytes }) => element(
    "tr",
    "",
    element("td", "", `+${formatBytes(bytes)}`),
    element("td", "text", texts[group.role]),
    element("th", "", element("span", "name", texts[group.line]), " ", element("code", "", texts[group.source])),
  );
  return [
    element("p", "", `What ${worst.name} had more of than ${usual.name}, a usual one with ${formatBytes(usual.peakBytes)}:`),
    element("table", "lines", ...largest.map(row)),
  ];
}
