// A job's views by round: its scores, and each edge's weight and credibility.

const MOST_EDGE_CURVES = 50;

function scoresByRound(job) {
  const names = inUsualOrder(job.rounds.flatMap((round) => Object.keys(round.metrics)));
  const [classes, balanced] = ["accuracy", HEADLINE].map((name) => names.includes(name));
  const view = { id: "scores", title: `${classes ? "Accuracy" : names.includes("f1") ? "F1" : "Scores"} by round` };
  if (!names.length) return { ...view, empty: "No round has been scored yet." };
  const traces = names.map((name, index) => {
    const scored = job.rounds.filter((round) => Object.hasOwn(round.metrics, name));
    const line = { color: colour(index), ...(name.startsWith("local_") && { dash: "dot" }) };
    const shown = balanced ? /^(balanced|transfer|old|new)_accuracy$/.test(name) : !/^(local_(old|new)_|link_(precision|recall))/.test(name);
    const more = { visible: shown || "legendonly", zorder: index ? 0 : 1 };
    const title = name === "accuracy" ? "All samples" : metricTitle(name);
    return curve(title, scored.map((round) => [round.round, round.metrics[name]]), line, more);
  });
  if (balanced) traces.unshift(...intervalBand(job.rounds.filter((round) => HEADLINE in round.metrics)));
  const note = [
    "On left-out data, pooled over the edges.",
    balanced && "The band is the 95% interval.",
    classes && "New classes are those of an edge's latest task.",
  ].filter(Boolean).join(" ");
  const drawn = traces.filter((trace) => trace.visible !== "legendonly");
  const layout = { xaxis: roundAxis(job.rounds.length), yaxis: fittedAxis(drawn, ".1~%"), hovermode: "x unified", showlegend: true };
  return { ...view, note, chart: { traces, layout } };
}

function intervalBand(rounds) {
  return BOUNDS.map((bound, upper) => ({
    type: "scatter", mode: "lines", x: rounds.map(({ round }) => round), y: rounds.map(({ metrics }) => metrics[bound]),
    line: { width: 0 }, fill: upper ? "tonexty" : "none", fillcolor: `${colour(0)}26`, hoverinfo: "skip", showlegend: false,
  }));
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
