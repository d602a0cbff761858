// A job's views by round: its scores, and each edge's weight and credibility.

const MOST_EDGE_CURVES = 50;

function scoresByRound(job) {
  const names = inUsualOrder(job.rounds.flatMap((round) => Object.keys(round.metrics)));
  const classes = names.includes("accuracy");
  const view = { id: "scores", title: `${classes ? "Accuracy" : names.includes("f1") ? "F1" : "Scores"} by round` };
  if (!names.length) return { ...view, empty: "No round has been scored yet." };
  const traces = names.map((name, index) => {
    const scored = job.rounds.filter((round) => Object.hasOwn(round.metrics, name));
    const line = { color: colour(index), ...(name.startsWith("local_") && { dash: "dot" }) };
    const more = { visible: /^local_(old|new)_/.test(name) ? "legendonly" : true, zorder: index ? 0 : 1 };
    const title = name === "accuracy" ? "All classes" : metricTitle(name);
    return curve(title, scored.map((round) => [round.round, round.metrics[name]]), line, more);
  });
  const note = `On held-out data, pooled over the edges.${classes ? " New classes are those of an edge's latest task." : ""}`;
  const layout = { xaxis: roundAxis(job.rounds.length), yaxis: fittedAxis(traces, ".1~%"), hovermode: "x unified", showlegend: true };
  return { ...view, note, chart: { traces, layout } };
}

/** For each edge that has taught the job, in order of name, a map from a round's number to its part in that round. */
function partsByEdge(job) {
  const parts = new Map();
  for (const round of job.rounds) {
    for (const part of round.edges) parts.set(part.name, (parts.get(part.name) ?? new Map()).set(round.round, part));
  }
  return new Map([...parts].sort(([one], [other]) => naturalOrder(one, other)));
}

/** `lines` maps a key of an edge's part to the dash of its curve. */
function edgeCurves(job, note, lines) {
  const all = [...partsByEdge(job)];
  const traces = all.slice(0, MOST_EDGE_CURVES).flatMap(([name, parts], index) =>
    Object.entries(lines).map(([key, dash], nth) => {
      const points = job.rounds.map(({ round }) => [round, parts.get(round)?.[key] ?? null]);
      const more = { legendgroup: place(index), showlegend: !nth, hovertemplate: `%{y:.3f} ${key.replace("_", " ")}` };
      return curve(name, points, { color: colour(index), dash }, more);
    }),
  );
  const few = all.length <= MOST_IN_LEGEND;
  const yaxis = fittedAxis(traces, ".3~f");
  const layout = { xaxis: roundAxis(job.rounds.length), yaxis, showlegend: few, hovermode: few ? "x unified" : "closest" };
  const cut = all.length > MOST_EDGE_CURVES ? ` These are the first ${MOST_EDGE_CURVES} of ${all.length} edges.` : "";
  return { note: note + cut, chart: { traces, layout, height: 280 } };
}

function weightsByRound(job) {
  if (!job.rounds.length) return null;
  const note = "Each edge's part in the round's version. A gap is a round that went without it.";
  return { id: "weights", title: "Weight by round", ...edgeCurves(job, note, { weight: "solid" }) };
}

function credibilityByRound(job) {
  if (!job.rounds.some((round) => round.edges.some((part) => part.global_credibility !== null))) return null;
  const note = "Solid: global, against all edges' prototypes. Dotted: local, against its own before training.";
  const lines = { global_credibility: "solid", local_credibility: "dot" };
  return { id: "credibility", title: "Credibility by round", ...edgeCurves(job, note, lines) };
}
