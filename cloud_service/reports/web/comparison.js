// The views of a comparison: its table, its curves, and what a site gains by joining.

const GREYS = ["#8b95a5", "#b3bbc7", "#697382", "#c9b8a6", "#9db3ae"];
const DASHES = { federated: "solid", alone: "dot", pooled: "dash" };

function comparisonViews(comparison) {
  const nth = (arm) => comparison.arms.filter(({ kind }) => kind === arm.kind).indexOf(arm);
  const shade = (arm) => ({ federated: colour(nth(arm)), alone: GREYS[nth(arm) % GREYS.length] })[arm.kind] ?? themed("ink");
  const coloured = { ...comparison, arms: comparison.arms.map((arm) => ({ ...arm, color: shade(arm) })) };
  const views = [comparisonHeading, armTable, armCurves, aloneAgainstFederated, armsByLabel, armsByLink, runTable];
  return withoutGaps(views.map((view) => view(coloured)));
}

function comparisonHeading({ name, arms, seeds, complete }) {
  const content = element(
    "div.heading",
    element("div.title", element("h1", name), badge(complete ? "finished" : "unfinished")),
    facts([["arms", arms.length], ["seeds", seeds.join(", ")]]),
    unscoredNotice([...new Set(arms.flatMap((arm) => arm.unscored_classes))]),
  );
  return { id: "heading", wide: true, content };
}

/** With its spread, in the same unit. */
function estimate(metric, { mean, std }) {
  const power = Math.min(Math.max(Math.floor(Math.log10(mean) / 3), 0), 4) || 0;
  const [scale, unit] = metric === "bytes_sent" ? [1000 ** -power, ` ${["B", "kB", "MB", "GB", "TB"][power]}`] : [100, "%"];
  return [`${(mean * scale).toFixed(1)}${unit}`, std !== null && element("small", ` ± ${(std * scale).toFixed(1)}`)];
}

function armTable({ arms, columns, headline, last_rounds: last }) {
  const best = Math.max(...arms.filter((arm) => arm.kind === "federated").map((arm) => arm.metrics[headline]?.mean ?? 0));
  const swatch = (arm) => {
    const dot = element("span.state");
    dot.style.color = arm.color;
    return dot;
  };
  const figure = (metric) => (arm) => {
    if (!Object.hasOwn(arm.metrics, metric)) return null;
    const leads = metric === headline && arm.kind === "federated" && arm.metrics[metric].mean === best;
    const bounds = metric === HEADLINE && element("small", ` (${interval(BOUNDS.map((bound) => arm.metrics[bound]?.mean))})`);
    return element(leads ? "b" : "span", estimate(metric, arm.metrics[metric]), bounds);
  };
  const all = [
    { title: "Arm", cell: (arm) => [swatch(arm), arm.name] },
    { title: "Kind", cell: (arm) => arm.kind },
    { title: "Runs", number: true, cell: (arm) => arm.runs.length },
    ...columns.map((metric) => ({ title: metricTitle(metric), number: true, cell: figure(metric) })),
  ];
  const brackets = columns.includes(HEADLINE) ? ", and in brackets a run's 95% interval" : "";
  const note = `Mean ± standard deviation over the seeds${brackets}. Scores are of the last ${last === 1 ? "round" : `${last} rounds`}.`;
  return { id: "table", wide: true, title: "Results", note, content: table(all, arms) };
}

function armCurves({ arms, headline }) {
  const view = { id: "curves", title: `${metricTitle(headline)} by round` };
  const traces = arms.map((arm) => {
    const points = arm.curve.filter(({ metrics }) => headline in metrics).map(({ round, metrics }) => [round, metrics[headline]]);
    return curve(arm.name, points, { color: arm.color, dash: DASHES[arm.kind] });
  });
  const last = Math.max(0, ...traces.map((trace) => trace.x.at(-1) ?? 0));
  if (!last) return { ...view, empty: "No round has been scored yet." };
  const layout = { xaxis: roundAxis(last), yaxis: fittedAxis(traces, ".1~%"), hovermode: "x unified", showlegend: true };
  return { ...view, note: "The mean over the seeds.", chart: { traces, layout, height: 360 } };
}

function aloneAgainstFederated({ arms, headline }) {
  const of = (kind) => arms.filter((arm) => arm.kind === kind && arm.metrics[headline]);
  const [alone, federated] = [of("alone"), of("federated")];
  if (!alone.length || !federated.length) return null;
  const shown = [...alone, ...federated, ...of("pooled")];
  const mean = (arm) => arm.metrics[headline].mean;
  // The sites alone have the base job's settings, so only against that arm is the gain that of joining.
  const best = federated.find((arm) => arm.is_base) ?? federated.reduce((one, other) => (mean(other) > mean(one) ? other : one));
  const caveat = best.is_base ? "" : " Its settings differ from theirs, which accounts for some of that.";
  const gain = (arm) => 100 * (mean(best) - mean(arm));
  const signed = (points) => `${points < 0 ? "−" : "+"}${Math.abs(points).toFixed(1)}`;
  const names = shown.map((arm) => arm.name);
  const bars = {
    type: "bar", orientation: "h", y: places(names), x: shown.map(mean), marker: { color: shown.map((arm) => arm.color) },
    error_x: errorBars(shown.map((arm) => arm.metrics[headline].std ?? 0)),
    hoverinfo: "text", hovertext: shown.map((arm) => `${plain(arm.name)}: ${percent(mean(arm))}`),
  };
  const annotations = shown.map((arm, index) => ({
    text: percent(mean(arm)) + (arm.kind === "alone" ? `  (${signed(gain(arm))})` : ""),
    xref: "paper", x: 1, xanchor: "left", y: index, showarrow: false, font: { color: themed("ink") },
  }));
  const level = {
    type: "line", x0: mean(best), x1: mean(best), yref: "paper", y0: 0, y1: 1,
    line: { color: best.color, width: 1.5, dash: "dot" },
  };
  const layout = {
    xaxis: fractionAxis(), yaxis: nameAxis(names, { reversed: true }), annotations, shapes: [level], bargap: 0.4,
    margin: { l: 8, r: 110, t: 24, b: 8 },
  };
  return {
    id: "alone", title: "Each site alone against federated",
    note: `${metricTitle(headline)}, and the points that each site gains with the federated arm “${best.name}”.${caveat}`,
    chart: { traces: [bars], layout, height: Math.max(360, 22 * shown.length) },
  };
}

function armsByLink({ arms }) {
  const view = armsByLabel({ arms, headline: "link_f1" });
  return view && { ...view, id: "links" };
}

function armsByLabel({ arms, headline }) {
  const metric = headline === HEADLINE ? "accuracy" : headline;
  const byLabel = arms.map((arm) => new Map(Object.entries(arm.metrics_by_label).map(([label, all]) => [label, all[metric]])));
  const labels = [...new Set(byLabel.flatMap((found) => [...found.keys()].filter((label) => found.get(label))))].sort(naturalOrder);
  if (!labels.length) return null;
  const series = arms.map(({ name, color }, index) => ({
    name, color,
    values: labels.map((label) => byLabel[index].get(label)?.mean ?? null),
    spreads: labels.length <= MOST_LABELLED ? labels.map((label) => byLabel[index].get(label)?.std ?? 0) : [],
  }));
  const title = `${metricTitle(metric)} by ${metric.endsWith("f1") ? "type" : "class"}`;
  return { id: "labels", wide: true, title, note: "The mean over the seeds.", chart: labelBars(labels, series) };
}

function runTable({ arms }) {
  const setting = ([key, value]) => `${key}=${typeof value === "string" ? value : JSON.stringify(value)}`;
  const columns = [
    { title: "Arm", cell: ({ arm }) => arm.name },
    { title: "Settings", cell: ({ arm }) => element("code", Object.entries(arm.settings).map(setting).join(" ")) },
    { title: "Seed", number: true, cell: ({ run }) => run.seed },
    { title: "Seconds", number: true, cell: ({ run }) => run.seconds && Math.round(run.seconds) },
    { title: "Model", cell: ({ run }) => element("code", run.model_sha256?.slice(0, 12)) },
    { title: "Code", cell: ({ run }) => element("code", `${run.code.version} ${run.code.commit?.slice(0, 10) ?? ""}`) },
    { title: "Hardware", cell: ({ run }) => run.hardware },
  ];
  const rows = arms.flatMap((arm) => arm.runs.map((run) => ({ arm, run })));
  return { id: "runs", wide: true, content: folded("The runs, with their settings, code and hardware", table(columns, rows)) };
}
