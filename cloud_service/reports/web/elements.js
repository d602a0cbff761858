// Builds the page's elements. Text only ever becomes a text node, so it is never read as markup.

/** `kind` is a tag with its classes, as in "p.note". Children that are false, null or empty are left out. */
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

/** Each column has a `title`, a function from a row to its `cell`, and whether that is a `number`. */
function table(columns, rows) {
  const line = (tag, content) => element("tr", columns.map((c) => element(c.number ? `${tag}.number` : tag, content(c))));
  const head = element("thead", line("th", (column) => column.title));
  const body = element("tbody", rows.map((row) => line("td", (column) => column.cell(row) ?? "–")));
  return element("div.rows", element("table", head, body));
}

function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return element("p.facts", known.map(([name, value]) => element("span", `${name} `, element("b", value))));
}

const TONES = new Map([
  ["running", ".good"], ["finished", ".good"], ["working", ".good"],
  ["paused", ".warn"], ["unfinished", ".warn"], ["failed", ".bad"], ["offline", ".bad"],
]);

function badge(state, text = state) {
  return element(`span.state${TONES.get(state) ?? ""}`, text);
}

const HEADLINE = "balanced_accuracy";
const BOUNDS = [`${HEADLINE}_low`, `${HEADLINE}_high`];

/** The metrics that lead, with what each means. */
const MEANINGS = new Map([
  [HEADLINE, "Named rightly, with every class counting alike"],
  ["transfer_accuracy", "What a new plant would get from the others alone"],
  ["escapes", "Faulty parts that pass"],
  ["false_rejects", "Good parts that fail"],
  ["false_alarms", "Known inputs that are flagged unknown"],
]);

const METRIC_TITLES = new Map([
  [HEADLINE, "Balanced accuracy"], ["transfer_accuracy", "Transfer accuracy"],
  ["escapes", "Escapes"], ["false_rejects", "False rejects"], ["false_alarms", "False alarms"],
  ["accuracy", "Accuracy"], ["old_accuracy", "Old classes"], ["new_accuracy", "New classes"],
  ["local_accuracy", "Local accuracy"], ["local_old_accuracy", "Local, old"], ["local_new_accuracy", "Local, new"],
  ["f1", "F1"], ["precision", "Precision"], ["recall", "Recall"], ["token_accuracy", "Token accuracy"],
  ["link_f1", "Link F1"], ["link_precision", "Link precision"], ["link_recall", "Link recall"],
  ["forgetting", "Forgetting"], ["bytes_sent", "Sent"],
]);

function metricTitle(name) {
  return METRIC_TITLES.get(name) ?? name.replaceAll("_", " ");
}

/** The built-in metrics in their usual order, then a plug-in's. The interval's ends are left out. */
function inUsualOrder(names) {
  const given = new Set(names);
  for (const name of BOUNDS) given.delete(name);
  if (given.has("false_rejects")) given.delete("false_alarms"); // with a normal class, the two are one
  return [...new Set([...METRIC_TITLES.keys(), ...given])].filter((name) => given.has(name));
}

function percent(fraction) {
  return `${(100 * fraction).toFixed(1)}%`;
}

function interval([low, high]) {
  return `${(100 * low).toFixed(1)} to ${percent(high)}`;
}

function unscoredNotice(classes) {
  const text = `Not scored: ${classes.join(", ")}. There are too few separate parts, so the figures say nothing of them.`;
  return classes.length > 0 && element("p.notice.warn", text);
}

const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
