// Each wish of the user's changes the view, and the page is then drawn from that.

class Explorer {
  constructor(data) {
    const flame = new Flame(data, (frames) => this.go({ frames }));
    Object.assign(this, { data, flame, table: new LiveTable(data, (group) => flame.shownFrames(group)) });
    byId("earlier").onclick = () => this.step(-1);
    byId("later").onclick = () => this.step(1);
    byId("at-peak").onclick = () => this.show(this.track, this.track.peak);
    byId("at-end").onclick = () => this.show(this.track, this.track.end);
    byId("at-failure").onclick = () => this.show(this.track, this.track.at_failures[this.scope.decisive_failure]);
    byId("account").onchange = (event) => this.changeTrack(this.scope.track(Number(event.target.value)));
    byId("zoom-in").onclick = () => this.timeline.press(new KeyboardEvent("keydown", { key: "+" }));
    byId("zoom-out").onclick = () => this.zoom(...this.timeline.whole);
    byId("native").onchange = (event) => this.go({ native: Number(event.target.checked) });
    byId("group").onchange = (event) => this.go({ group: event.target.value });
    // All the letters of one search are one step for Back.
    byId("search").oninput = (event) => this.go({ search: event.target.value }, this.lastChange === "search");
    byId("copy").onclick = () => this.copyCommand();
    byId("scope").onchange = (event) => this.chooseScope(Number(event.target.value));
    byId("scope").hidden = data.scopes.length < 2;
    document.addEventListener("click", (event) => this.followLink(event.target));
    addEventListener("popstate", () => this.draw(viewOf(location.hash)));
    this.draw(viewOf(location.hash));
    // A scroll bar that comes or goes changes the width too.
    let widthPx = document.body.clientWidth;
    const followWidth = () => {
      if (widthPx !== document.body.clientWidth) this.redraw();
      widthPx = document.body.clientWidth;
    };
    new ResizeObserver(() => requestAnimationFrame(followWidth)).observe(document.body);
  }

  go(changes, replacesLast = false) {
    const view = { ...this.view, ...changes };
    if (addressOf(view) === addressOf(this.view)) return;
    history[replacesLast ? "replaceState" : "pushState"](null, "", addressOf(view));
    this.draw(view);
    this.lastChange = Object.keys(changes).join();
  }

  chooseScope(scope) {
    this.go({ ...FIRST_VIEW, scope, group: this.view.group, native: this.view.native });
  }

  zoom(fromNs, toNs) {
    const zoom = this.timeline.fitted(fromNs, toNs);
    this.go({ zoom: String(zoom) === String(this.timeline.whole) ? [] : zoom });
  }

  beginClick() {
    this.viewBeforeClick = this.view;
  }

  /** The first click of a double click has chosen a moment, which the user did not mean. */
  zoomOutInPlaceOfClick() {
    this.go({ ...this.viewBeforeClick, zoom: [] }, this.view !== this.viewBeforeClick);
  }

  /** A zoomed timeline moves along, so that the marker stays in sight. */
  show(track, moment, timeNs = null, further = {}) {
    const [[fromNs, toNs], markedNs] = [this.timeline.window, timeNs ?? track.timeNs(moment)];
    const isInSight = markedNs >= fromNs && markedNs <= toNs;
    const zoom = isInSight ? this.view.zoom : this.timeline.fitted(markedNs - (toNs - fromNs) / 2, markedNs + (toNs - fromNs) / 2);
    const frames = track === this.track ? this.view.frames : [];
    this.go({ account: track.account, moment, timeNs, zoom, frames, ...further });
  }

  step(direction) {
    const moment = this.track.nextDetailed(this.moment, direction);
    if (moment >= 0) this.show(this.track, moment);
  }

  /** Keeps the meaning of the moment: the peak stays a peak, and a time that time. */
  changeTrack(track) {
    const failure = this.track.at_failures.indexOf(this.moment);
    if (failure >= 0) this.show(track, track.at_failures[failure]);
    else if (this.moment === this.track.peak) this.show(track, track.peak);
    else if (this.moment === this.track.end) this.show(track, track.end);
    else this.show(track, track.pick(this.timeNs, this.timeNs));
  }

  jumpTo(track, moment, further) {
    this.show(track, moment, null, further);
    byId("moment").scrollIntoView();
    byId("moment-title").focus({ preventScroll: true });
  }

  followLink(target) {
    const { account, failure, choose, rank, finding } = target.matches("button") ? target.dataset : {};
    const scope = choose ?? (rank && byId("scope").querySelector(`[data-rank="${rank}"]`)?.value);
    if (scope) {
      this.chooseScope(Number(scope));
      scrollTo(0, 0);
      return byId("scope").focus();
    }
    const track = failure ? this.scope.trackOfFailure(Number(failure)) : account && this.scope.track(Number(account));
    if (!track) return;
    if (failure) return this.jumpTo(track, track.at_failures[failure]);
    if (finding === undefined) return this.jumpTo(track, track.peak);
    // Of these moments, the one at which the finding's line holds most.
    const { groups, texts } = this.data;
    const moments = [track.at_failures[this.scope.decisive_failure], track.peak, track.end - 1, track.end];
    const bytesAt = (moment) => track.held(moment, groups)
      .reduce((sum, { group, bytes }) => sum + (texts[group.line].endsWith(finding) ? bytes : 0), 0);
    const fullest = moments.filter((it) => it !== undefined).reduce((one, other) => (bytesAt(other) > bytesAt(one) ? other : one));
    this.jumpTo(track, fullest, { search: finding, group: "line", frames: [] });
  }

  copyCommand() {
    getSelection().selectAllChildren(byId("command"));
    navigator.clipboard?.writeText(byId("command").textContent).catch(() => {});
  }

  redraw() {
    if (!this.timeline) return;
    this.timeline.redraw();
    this.flame.draw();
  }

  draw(view) {
    const position = view.scope < this.data.scopes.length ? view.scope : 0;
    Object.assign(this, { view, lastChange: null });
    if (position !== this.scopePosition) this.drawScope(position);
    if (!this.timeline) return;
    const { scope } = this;
    const failed = scope.decisive_failure === null ? null : scope.trackOfFailure(scope.decisive_failure);
    const track = scope.track(view.account) ?? failed ?? scope.track(scope.featured_account) ?? scope.tracks[0];
    const moment = track.details[view.moment] ? view.moment : (track.at_failures[scope.decisive_failure] ?? track.peak);
    // A time of the address counts only if the moment still holds then.
    const isQuiet = view.timeNs !== null && track.momentOf[scope.bucket(view.timeNs)] === moment;
    const shown = [track.account, moment, view.native].join();
    if (shown !== this.shown) this.flame.set(track.held(moment, this.data.groups), view.native);
    Object.assign(this, { track, moment, shown, timeNs: isQuiet ? view.timeNs : track.timeNs(moment) });
    this.timeline.zoom(...(view.zoom.length === 2 ? view.zoom : this.timeline.whole));
    this.timeline.mark(track, moment, this.timeNs);
    this.drawControls();
    this.flame.zoom(view.frames);
    this.drawBlocks();
  }

  drawScope(position) {
    byId("scope").value = position;
    for (const part of document.querySelectorAll("[data-scope]")) {
      part.hidden = Number(part.dataset.scope) !== position;
    }
    const scope = new Scope(this.data, position);
    this.timeline?.destroy();
    Object.assign(this, { scope, scopePosition: position, timeline: null, shown: null });
    byId("explorer").hidden = scope.tracks.length === 0;
    if (scope.tracks.length === 0) return;
    this.timeline = new Timeline(scope, this);
    byId("account").replaceChildren(...scope.tracks.map((track) => new Option(track.label, track.account)));
    byId("at-failure").hidden = scope.decisive_failure === null;
    showSteps(scope, (track, moment) => this.jumpTo(track, moment));
  }

  drawControls() {
    const { track, moment, timeNs, view } = this;
    const [failure, isPeak, time] = [track.at_failures.indexOf(moment), moment === track.peak, exactTime(timeNs)];
    let when = `at ${time}`;
    if (failure >= 0) when = `at ${time}, when ${describeFailure(this.scope.failures[failure])}`;
    else if (moment === track.end) when = "at the end";
    else if (isPeak) when = `at its peak (${time})`;
    const rough = track.is_approximate && moment !== track.end ? "~" : "";
    byId("moment-title").textContent = `${rough}${formatBytes(track.totals[moment])} live in ${track.label} ${when}`;
    byId("moment-title").title = `${formatCount(track.totals[moment])} bytes at ${timeNs} ns`;
    byId("account").value = track.account;
    byId("at-peak").ariaPressed = isPeak;
    byId("at-end").ariaPressed = moment === track.end;
    byId("at-failure").ariaPressed = failure === this.scope.decisive_failure;
    byId("earlier").disabled = track.nextDetailed(moment, -1) < 0;
    byId("later").disabled = moment === track.end;
    byId("native").checked = view.native;
    if (byId("search").value !== view.search) byId("search").value = view.search;
    const options = [...byId("group").options];
    options.forEach((it) => (it.hidden = it.disabled = !track.canGroupBy(it.value)));
    byId("group").value = options.some((it) => it.value === view.group && !it.hidden) ? view.group : "line";
    byId("command").textContent = commandFor(track, moment, timeNs, byId("group").value);
    byId("command-line").hidden = byId("command").textContent === "";
  }

  /** Marks the frames that match the search, and keeps in the table the blocks whose stacks do. */
  drawBlocks() {
    const [{ data }, wanted] = [this, this.view.search.trim().toLowerCase()];
    // A search for line 4 of a file does not find its line 42.
    const isOfLine = /:\d+$/.test(wanted);
    const has = (text) => (isOfLine ? text.toLowerCase().endsWith(wanted) : text.toLowerCase().includes(wanted));
    const known = new Map();
    const isMatch = (frame) => {
      if (!known.has(frame)) known.set(frame, [frame.name, frame.place, frame.source].some(has));
      return known.get(frame);
    };
    const isFound = ({ group }) =>
      [group.line, group.source, group.library, ...(group.of_tensor ?? [])].some((text) => has(data.texts[text])) ||
      framesOf(data, group).some((id) => isMatch(data.frames[id]));
    const found = this.flame.heldInFocus().filter((held) => !wanted || isFound(held));
    const [bytes, totalBytes] = [found.reduce((sum, held) => sum + held.bytes, 0), this.track.totals[this.moment]];
    byId("matched").textContent = wanted && `${formatBytes(bytes)} (${formatShare(bytes, totalBytes)}) match`;
    this.flame.draw(wanted ? isMatch : null, isFound);
    byId("census").hidden = byId("group").value !== "holder";
    if (byId("census").hidden) this.table.set(found, totalBytes, byId("group").value);
    else this.drawHolders((holder) => holder.toLowerCase().includes(wanted));
  }

  /** Holders are known only at a census, so the table has that one's bytes and not the moment's. */
  drawHolders(isMatch) {
    const { timesNs, held } = this.track.census(this.moment);
    const sumOf = (rows) => rows.reduce((sum, row) => sum + row.bytes, 0);
    const found = held.filter(({ group }) => isMatch(this.data.texts[group.holder]));
    const times = [...new Set([Math.min(...timesNs), Math.max(...timesNs)])].map(exactTime).join(" to ");
    byId("census").textContent = timesNs.length === 0
      ? "No process that took a census of its holders was running at this moment."
      : `By the nearest census of Python's objects (${times}): ${formatBytes(sumOf(held))}. The flame graph does not narrow this table.`;
    byId("matched").textContent &&= `${formatBytes(sumOf(found))} (${formatShare(sumOf(found), sumOf(held))}) match`;
    this.table.set(found, sumOf(held), "holder");
  }
}

async function start() {
  let explorer;
  const [root, prefersDark] = [document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  const setTheme = (isDark) => {
    root.dataset.theme = isDark ? "dark" : "light";
    explorer?.redraw();
  };
  setTheme(prefersDark.matches);
  prefersDark.onchange = () => setTheme(prefersDark.matches);
  byId("theme").onclick = () => setTheme(root.dataset.theme !== "dark");
  byId("theme").hidden = false;
  byId("unable").hidden = "DecompressionStream" in window;
  explorer = new Explorer(await unpack(byId("data").textContent));
  requestAnimationFrame(() => setTimeout(() => (root.dataset.drawnMs = Math.round(performance.now()))));
}

start();
