// Ties the choice of scope, account and moment to the timeline, the flame graph and the table.

class Explorer {
  constructor(data) {
    Object.assign(this, { data, flame: new Flame(data), table: new LiveTable(data) });
    const step = (direction) => this.show(this.track, this.track.nextDetailed(this.moment, direction));
    byId("earlier").onclick = () => step(-1);
    byId("later").onclick = () => step(1);
    byId("at-peak").onclick = () => this.show(this.track, this.track.peak);
    byId("at-end").onclick = () => this.show(this.track, this.track.end);
    byId("at-failure").onclick = () => this.showFailure(this.scope.decisive_failure, this.track);
    byId("account").onchange = (event) => this.changeTrack(this.scope.track(Number(event.target.value)));
    byId("zoom-out").onclick = () => this.timeline.zoom(...this.timeline.whole);
    byId("native").onchange = () => this.show(this.track, this.moment, this.timeNs);
    byId("search").oninput = () => this.search();
    byId("scope").onchange = (event) => this.chooseScope(Number(event.target.value));
    byId("scope").hidden = data.scopes.length < 2;
    document.addEventListener("click", (event) => this.followLink(event.target.dataset ?? {}));
    this.chooseScope(0);
    // A scroll bar that comes or goes changes the width too.
    let widthPx = document.body.clientWidth;
    const followWidth = () => {
      if (widthPx !== document.body.clientWidth) this.redraw();
      widthPx = document.body.clientWidth;
    };
    new ResizeObserver(() => requestAnimationFrame(followWidth)).observe(document.body);
  }

  followLink({ account, failure, choose }) {
    if (choose) {
      this.chooseScope(Number(choose));
      return scrollTo(0, 0);
    }
    const track = account && this.scope.track(Number(account));
    if (track) this.show(track, track.peak);
    if (failure) this.showFailure(Number(failure));
    if (track || failure) byId("moment").scrollIntoView();
  }

  chooseScope(position) {
    byId("scope").value = position;
    for (const part of document.querySelectorAll("[data-scope]")) {
      part.hidden = Number(part.dataset.scope) !== position;
    }
    const scope = (this.scope = new Scope(this.data, position));
    this.timeline?.destroy();
    this.timeline = null;
    byId("explorer").hidden = scope.tracks.length === 0;
    if (scope.tracks.length === 0) return;
    this.timeline = new Timeline(scope, (...picked) => this.show(...picked));
    byId("account").replaceChildren(...scope.tracks.map((track) => new Option(track.label, track.account)));
    byId("at-failure").hidden = scope.decisive_failure === null;
    const featured = scope.track(scope.featured_account) ?? scope.tracks[0];
    if (scope.decisive_failure === null) this.show(featured, featured.peak);
    else this.showFailure(scope.decisive_failure);
  }

  redraw() {
    if (!this.timeline) return;
    this.timeline.redraw();
    this.flame.draw();
  }

  showFailure(position, track = this.scope.trackOfFailure(position) ?? this.scope.tracks[0]) {
    this.show(track, track.at_failures[position]);
  }

  /** Keeps the meaning of the moment: the peak stays a peak, and a time that time. */
  changeTrack(track) {
    const failure = this.track.at_failures.indexOf(this.moment);
    if (failure >= 0) this.showFailure(failure, track);
    else if (this.moment === this.track.peak) this.show(track, track.peak);
    else if (this.moment === this.track.end) this.show(track, track.end);
    else this.show(track, track.pick(this.timeNs, this.timeNs));
  }

  show(track, moment, timeNs = track.timeNs(moment)) {
    Object.assign(this, { track, moment, timeNs, held: track.held(moment, this.data.groups) });
    const failure = track.at_failures.indexOf(moment);
    const isPeak = moment === track.peak;
    const time = formatTime(timeNs, 1e7);
    let when = `at ${time}`;
    if (failure >= 0) when = `at ${time}, when ${describeFailure(this.scope.failures[failure])}`;
    else if (moment === track.end) when = `at the end (${time})`;
    else if (isPeak) when = `at its peak (${time})`;
    byId("moment-title").textContent = `${formatBytes(track.totals[moment])} live in ${track.label} ${when}`;
    byId("moment-title").title = `${formatCount(track.totals[moment])} bytes at ${timeNs} ns`;
    byId("account").value = track.account;
    byId("at-peak").ariaPressed = isPeak;
    byId("at-end").ariaPressed = moment === track.end;
    byId("at-failure").ariaPressed = failure === this.scope.decisive_failure;
    byId("earlier").disabled = track.nextDetailed(moment, -1) < 0;
    byId("later").disabled = moment === track.end;
    this.timeline.mark(track, moment, timeNs);
    this.flame.set(this.held, byId("native").checked);
    this.search();
  }

  /** Marks the frames that match, and keeps in the table the blocks whose stacks do. */
  search() {
    const [{ data }, wanted] = [this, byId("search").value.trim().toLowerCase()];
    const has = (text) => wanted !== "" && text.toLowerCase().includes(wanted);
    const known = new Map();
    const isMatch = (frame) => {
      if (!known.has(frame)) known.set(frame, has(frame.name) || has(frame.place));
      return known.get(frame);
    };
    const isFound = ({ group }) =>
      [group.line, group.source, group.library].some((text) => has(data.texts[text])) ||
      framesOf(data, group).some((id) => isMatch(data.frames[id]));
    const found = wanted ? this.held.filter(isFound) : this.held;
    const [bytes, totalBytes] = [found.reduce((sum, held) => sum + held.bytes, 0), this.track.totals[this.moment]];
    byId("matched").textContent = wanted && `${formatBytes(bytes)} (${formatShare(bytes, totalBytes)}) match`;
    this.flame.draw(isMatch);
    this.table.set(found, totalBytes);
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
