// A job's views by class, for its latest version: scores, who holds what, what is confused, and the prototypes.

const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "cross", "x", "triangle-down", "star", "pentagon", "hourglass"];
const MOST_LABELLED = 30;

/** `order` is that of the classes in the other views. Types of link have a view of their own, with `ofLinks`. */
function scoresByLabel(job, order, ofLinks = false) {
  const rank = new Map(order.map((label, index) => [label, index]));
  const wanted = (name) => name.startsWith("link_") === ofLinks;
  const rows = Object.entries(job.metrics_by_label)
    .filter(([, metrics]) => Object.keys(metrics).some(wanted))
    .sort(([a], [b]) => rank.get(a) - rank.get(b) || naturalOrder(a, b));
  if (!rows.length) return null;
  const present = inUsualOrder(rows.flatMap(([, metrics]) => Object.keys(metrics).filter(wanted)));
  const names = present.includes("accuracy") ? ["accuracy"] : present;
  const series = names.map((name, index) => ({
    name: metricTitle(name), color: colour(index), values: rows.map(([, metrics]) => metrics[name] ?? null),
  }));
  const title = `${metricTitle(names[0])} by ${names[0].endsWith("f1") ? "type" : "class"}`;
  return { id: ofLinks ? "links" : "labels", title, note: "In the latest scored round.", chart: labelBars(rows.map(([label]) => label), series) };
}

/** Each of the `series` has a `name`, a `color` and `values` for the labels, and maybe their `spreads`. */
function labelBars(labels, series) {
  const traces = series.map(({ name, color, values, spreads }) => ({
    type: "bar", name: plain(name, 40), x: places(labels), y: values, marker: { color }, error_y: errorBars(spreads),
    hoverinfo: "text",
    hovertext: values.map((value, index) => `${plain(labels[index])}<br>${plain(name)}: ${percent(value)}`),
  }));
  return { traces, layout: { xaxis: nameAxis(labels), yaxis: fractionAxis(), bargap: 0.3, showlegend: series.length > 1 } };
}

function errorBars(spreads) {
  return { array: spreads, visible: Boolean(spreads?.some(Boolean)), color: themed("faint"), thickness: 1, width: 3 };
}

const madeViews = new WeakMap();

/** Made once for each version: the dashboard asks at every heartbeat, and a matrix may have a million cells. */
function classViews(views) {
  if (!madeViews.has(views)) madeViews.set(views, [classByEdge(views), confusionMatrix(views), prototypePlane(views)]);
  return madeViews.get(views);
}

function leftOut(views) {
  const shown = views.edges.length;
  return views.edges_left_out ? ` These are the first ${shown} of ${shown + views.edges_left_out} edges.` : "";
}

function classByEdge(views) {
  const { classes, edges } = views;
  if (!edges.some((edge) => edge.classes.length)) return null;
  const [z, hover] = [0, 1].map(() => edges.map(() => classes.map(() => null)));
  const marks = [];
  const roomy = classes.length <= 16 && edges.length <= 16;
  edges.forEach((edge, row) => {
    for (const cell of edge.classes) {
      const score = (z[row][cell.index] = cell.total ? cell.hits / cell.total : null);
      const text = (hover[row][cell.index] = [
        `${plain(classes[cell.index])} at ${plain(edge.name)}`,
        score !== null && `${metricTitle(views.metric)} ${percent(score)}`,
        score !== null && views.metric === "accuracy" && `${cell.hits} of ${cell.total} left-out samples`,
        cell.samples > 0 && `Its prototype is the mean of ${cell.samples} samples`,
      ].filter(Boolean).join("<br>"));
      if (cell.samples || roomy) marks.push({ ...cell, row, score, text, ink: score === null ? themed("faint") : inkOn(score) });
    }
  });
  const shapes = marks.map((mark) => (mark.samples ? (mark.new ? "◆ " : "○ ") : ""));
  const inks = marks.map((mark) => mark.ink);
  const size = classes.length > 60 || edges.length > 30 ? 4 : 8;
  const held = {
    type: "scatter", mode: "markers", hoverinfo: "text", hovertext: marks.map((mark) => mark.text),
    x: marks.map((mark) => place(mark.index)), y: marks.map((mark) => place(mark.row)),
    marker: { size, color: inks, symbol: marks.map((mark) => (mark.new ? "diamond" : "circle-open")) },
    ...(roomy && {
      mode: "text", textfont: { color: inks },
      text: marks.map(({ score }, index) => shapes[index] + (score === null ? "" : `${Math.round(100 * score)}%`)),
    }),
  };
  const names = edges.map((edge) => edge.name);
  const [noun, scored] = views.metric === "f1" ? ["Type", "F1"] : ["Class", "accuracy"];
  const key = shapes.some(Boolean) ? " ○ The edge holds samples of the class. ◆ Its latest task had some." : "";
  return {
    id: "map", wide: true, title: `${noun} by edge`,
    note: `Colour: ${scored} on the edge's left-out data.${key}${leftOut(views)}`,
    chart: {
      traces: [heatMap(classes, names, z, hover), held],
      layout: { xaxis: nameAxis(classes), yaxis: nameAxis(names, { reversed: true }), showlegend: false },
      height: Math.min(110 + 32 * Math.max(edges.length, 2), 640),
    },
  };
}

function confusionMatrix(views) {
  const { classes, confusion } = views;
  if (!confusion.length) return null;
  const columns = confusion.some((cell) => cell.answer === null) ? [...classes, "(not stated)"] : classes;
  const totals = classes.map(() => 0);
  for (const cell of confusion) totals[cell.label] += cell.count;
  const [z, hover] = [0, null].map((blank) => totals.map((total) => columns.map(() => (total ? blank : null))));
  const cells = confusion.map((cell) => ({ ...cell, column: cell.answer ?? classes.length, part: cell.count / totals[cell.label] }));
  for (const { label, column, count, part } of cells) {
    z[label][column] = part;
    hover[label][column] = `${plain(classes[label])} → ${plain(columns[column])}<br>${count} of ${totals[label]}, ${percent(part)}`;
  }
  const counts = columns.length <= 16 && {
    type: "scatter", mode: "text", hoverinfo: "skip", text: cells.map((cell) => String(cell.count)),
    x: cells.map((cell) => place(cell.column)), y: cells.map((cell) => place(cell.label)),
    textfont: { size: 11, color: cells.map((cell) => inkOn(cell.part)) },
  };
  return {
    id: "confusion", title: "Confusion matrix",
    note: `Left-out samples in round ${views.scored_round}, pooled over the edges. Colour: the part of the row.`,
    chart: {
      traces: [heatMap(columns, classes, z, hover), counts].filter(Boolean),
      layout: {
        xaxis: nameAxis(columns, { title: "Answer" }), yaxis: nameAxis(classes, { title: "True class", reversed: true }),
        showlegend: false,
      },
      height: 460,
    },
  };
}

function prototypePlane(views) {
  const { classes, edges, merged, explained } = views;
  if (!merged.length) return null;
  const points = (cells, owner, more) => ({
    type: "scatter", mode: "markers", hoverinfo: "text", showlegend: false,
    x: cells.map((cell) => cell.position[0]), y: cells.map((cell) => cell.position[1]),
    hovertext: cells.map((cell) => `${plain(classes[cell.index])}<br>${plain(owner)}, ${cell.samples} samples`),
    ...more,
  });
  const colours = (cells) => cells.map((cell) => colour(cell.index));
  // A legend entry of its own, which is grey: in the plane, colours stand for classes.
  const entry = (name, legendgroup, symbol) => ({
    type: "scatter", mode: "markers", x: [null], y: [null], name: plain(name, 40), legendgroup,
    marker: { symbol, size: 8, color: themed("faint") },
  });
  const few = merged.length <= MOST_LABELLED;
  const centres = new Map(merged.map((cell) => [cell.index, cell.position]));
  const traces = edges.flatMap((edge, index) => {
    const cells = edge.classes.filter((cell) => cell.position.length);
    const [legendgroup, symbol] = [place(index), SYMBOLS[index % SYMBOLS.length]];
    const ends = cells.filter((cell) => centres.has(cell.index)).flatMap((cell) => [cell.position, centres.get(cell.index), []]);
    const spokes = {
      type: "scatter", mode: "lines", hoverinfo: "skip", showlegend: false, legendgroup, zorder: -1, opacity: 0.35,
      x: ends.map(([x]) => x ?? null), y: ends.map(([, y]) => y ?? null), line: { width: 1, color: themed("faint") },
    };
    const marker = { symbol, size: few ? 8 : 5, color: colours(cells), opacity: 0.9 };
    return cells.length ? [spokes, points(cells, edge.name, { legendgroup, marker }), entry(edge.name, legendgroup, symbol)] : [];
  });
  const ring = { symbol: "circle-open", size: few ? 17 : 9, color: colours(merged), line: { width: few ? 2 : 1 } };
  const labels = few && {
    mode: "markers+text", text: merged.map((cell) => plain(classes[cell.index], 18)), textposition: "top center",
    textfont: { color: themed("ink") }, cliponaxis: false,
  };
  traces.push(points(merged, "merged", { legendgroup: "merged", marker: ring, ...labels }), entry("merged", "merged", ring.symbol));
  const axis = (index) => ({
    title: { text: `Component ${index + 1}: ${percent(explained[index])} of the variance` }, showticklabels: false, automargin: false,
  });
  return {
    id: "plane", title: "Prototypes in one plane",
    note: `The classes' means under version ${views.version}, by PCA. Colour: the class.${leftOut(views)}`,
    chart: {
      traces,
      layout: {
        xaxis: axis(0), yaxis: { ...axis(1), scaleanchor: "x" }, showlegend: edges.length <= SYMBOLS.length,
        margin: { l: 40, r: 8, t: 36, b: 40 }, // with equal scales, margins that fit themselves never settle
      },
      height: 460,
    },
  };
}
