// The packed data, as `data.rs` writes it.

const FRAME_KINDS = ["native", "python", "own", "own", "note"];
const PYTHON_KINDS = [1, 2];
const TENSOR_KEYS = ["role", "module", "phase", "shape"];
/** From the bottom of the stack up: what lasts longest comes first. */
const ROLES = ["weights", "optimizer", "gradients", "kv cache", "activations", "other", "temporary"];

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const data = await new Response(stream).json();
  data.frames = data.frames.map(([name, place, kind, source]) => ({
    name: data.texts[name],
    place: data.texts[place],
    source: data.texts[source],
    kind: FRAME_KINDS[kind],
    isPython: PYTHON_KINDS.includes(kind),
  }));
  for (const group of data.groups.filter((group) => group.of_tensor)) {
    TENSOR_KEYS.forEach((key, position) => (group[key] = group.of_tensor[position]));
  }
  return data;
}

/** One account over time. A moment is a position in its columns. */
class Track {
  constructor(scope, deviceName, name, columns) {
    Object.assign(this, columns, { scope, name, label: `${deviceName} ${name}` });
    let bucket = 0;
    this.buckets = this.bucket_steps.map((step) => (bucket += step));
    // What each process left at its own end. It is no moment of the timeline.
    this.end = this.totals.length - 1;
    // For each bucket: its fullest moment, or else the last one before it.
    this.momentOf = new Int32Array(scope.bucket_count);
    for (let bucket = 0, next = 0; bucket < scope.bucket_count; bucket++) {
      let fullest = this.buckets[next] === bucket ? next : next - 1;
      for (; next < this.end && this.buckets[next] === bucket; next++) {
        if (this.totals[next] > this.totals[fullest]) fullest = next;
      }
      this.momentOf[bucket] = fullest;
    }
  }

  timeNs(moment) {
    return this.scope.startNs(this.buckets[moment]) + this.offsets_ns[moment];
  }

  /** The next moment in `direction` for which the page holds what was live, or -1. */
  nextDetailed(moment, direction) {
    do moment += direction;
    while (this.details[moment] === null);
    return this.details[moment] ? moment : -1;
  }

  /** The fullest moment between two times, or the closest to it that has details. */
  pick(fromNs, toNs) {
    const [first, last] = [this.scope.bucket(fromNs), this.scope.bucket(toNs)];
    let moment = this.momentOf[(first + last) >> 1];
    for (const other of this.momentOf.subarray(first, last + 1)) {
      if (this.totals[other] > this.totals[moment]) moment = other;
    }
    if (this.details[moment]) return moment;
    if (moment < 0) return this.nextDetailed(-1, 1);
    const [before, after] = [this.nextDetailed(moment, -1), this.nextDetailed(moment, 1)];
    const distance = (other) => Math.abs(this.timeNs(other) - this.timeNs(moment));
    return before >= 0 && distance(before) < distance(after) ? before : after;
  }

  /** For each role that it has, the bytes in each bucket, added to those of the roles before it. */
  stackedByRole({ groups, texts }) {
    const roleOf = groups.map((group) => ROLES.indexOf(texts[group.role]));
    const [live, byMoment] = [ROLES.map(() => 0), []];
    this.details.forEach((deltas, moment) => {
      for (let at = 0; at < (deltas?.length ?? 0); at += 3) live[roleOf[deltas[at]]] += deltas[at + 1];
      if (deltas) byMoment[moment] = [...live];
    });
    // A bucket without details shows the moment that a click on it would choose.
    const first = this.scope.bucket(this.scope.whole_from_ns);
    const shown = Array.from(this.momentOf, (moment, bucket) => {
      const timeNs = this.scope.startNs(bucket);
      return bucket < first ? null : (byMoment[moment] ?? byMoment[this.pick(timeNs, timeNs)]);
    });
    let below = shown.map((roles) => roles && 0);
    return ROLES.flatMap((name, role) => {
      const own = shown.map((roles) => roles && roles[role]);
      below = below.map((bytes, bucket) => bytes === null ? null : bytes + own[bucket]);
      return own.some((bytes) => bytes > 0) ? [{ name, own, values: below }] : [];
    });
  }

  /** The census that stands for a moment: when it was taken, in each process, and what each holder had. */
  census(moment) {
    const { times_ns, rows } = this.holders.tables[this.holders.of_moments[moment]];
    return { timesNs: times_ns, held: rows.map(([holder, bytes, blocks]) => ({ group: { holder }, bytes, blocks })) };
  }

  canGroupBy(key) {
    if (key === "holder") return this.holders !== null;
    return !TENSOR_KEYS.includes(key) || ["torch", "tensorflow"].includes(this.name);
  }

  /** What each group held at a moment that has details. */
  held(moment, groups) {
    const [bytes, blocks] = [new Float64Array(groups.length), new Float64Array(groups.length)];
    for (const deltas of this.details.slice(0, moment + 1)) {
      for (let at = 0; at < (deltas?.length ?? 0); at += 3) {
        bytes[deltas[at]] += deltas[at + 1];
        blocks[deltas[at]] += deltas[at + 2];
      }
    }
    return groups.flatMap((group, id) =>
      blocks[id] > 0 || bytes[id] > 0 ? [{ group, bytes: bytes[id], blocks: blocks[id] }] : [],
    );
  }
}

/** All processes, a rank, or one process. */
class Scope {
  constructor(data, position) {
    Object.assign(this, data.scopes[position]);
    this.devices = this.devices.map((device) => {
      const name = data.texts[device.name];
      const track = (layer) => new Track(this, name, data.texts[layer.name], layer);
      return { ...device, name, tracks: device.layers.map(track) };
    });
    this.tracks = this.devices.flatMap((device) => device.tracks);
    this.ranges = this.ranges.map(([startNs, durationNs, name, process]) => ({
      startNs,
      endNs: startNs + durationNs,
      name: data.texts[name],
      process,
    }));
    this.phases = this.phases.map(([startNs, durationNs, name]) => ({
      startNs,
      endNs: startNs + durationNs,
      name: data.texts[name],
    }));
    this.steps = this.steps.map(([number, peakBytes, phase, endBytes, timesNs]) => {
      const [startNs, endNs, peakNs] = timesNs ?? [];
      return { number, name: `step ${formatCount(number)}`, peakBytes, phase, endBytes, startNs, endNs, peakNs };
    });
    this.data = data;
  }

  startNs(bucket) {
    return this.from_ns + bucket * this.bucket_ns;
  }

  bucket(timeNs) {
    const bucket = Math.floor((timeNs - this.from_ns) / this.bucket_ns);
    return Math.min(Math.max(bucket, 0), this.bucket_count - 1);
  }

  track(account) {
    return this.tracks.find((track) => track.account === account);
  }

  /** The account that a failure was in, or else one on the same device. */
  trackOfFailure(position) {
    const device = this.devices.find((device) => device.failures.includes(position));
    return this.track(this.failures[position].account) ?? device?.tracks[0];
  }
}

/** A group's frames, outermost first, as positions in `data.frames`. */
function framesOf(data, group) {
  if (!group.frames) {
    group.frames = [];
    for (let node = group.stack; node !== 0; node = data.stacks[node][0]) {
      group.frames.push(data.stacks[node][1]);
    }
    group.frames.reverse();
  }
  return group.frames;
}
