// The `memhook top` that gives the same bytes as the moment that is shown.

/** Empty if no command can name the account. */
function commandFor(track, moment, timeNs, key) {
  const { command, decisive_failure, whole_from_ns } = track.scope;
  let [at, stretch] = [exactTime(timeNs), command.stretch];
  if (moment === track.end) at = "end";
  else if (moment === track.at_failures[decisive_failure]) at = "oom";
  else if (moment === track.peak) at = "peak";
  else if (key === "holder") at = exactTime(track.timeNs(moment));
  else if (track.passing[moment] && timeNs === track.timeNs(moment) && timeNs >= whole_from_ns) {
    // Several changes have this time, and the page shows the fullest state among them.
    [at, stretch] = ["peak", ` --from ${at} --to ${at}`];
  }
  const by = key === "line" ? "" : ` --by ${key}`;
  return track.flags ? `${command.start} --at ${at}${track.flags}${by}${command.filters}${stretch}` : "";
}
