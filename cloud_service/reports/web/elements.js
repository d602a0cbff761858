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

const METRIC_TITLES = new Map([
  ["accuracy", "Accuracy"], ["old_accuracy", "Old classes"], ["new_accuracy", "New classes"],
  ["local_accuracy", "Local accuracy"], ["local_old_accuracy", "Local, old"], ["local_new_accuracy", "Local, new"],
  ["f1", "F1"], ["precision", "Precision"], ["recall", "Recall"], ["token_accuracy", "Token accuracy"],
  ["forgetting", "Forgetting"], ["bytes_sent", "Sent"],
]);

function metricTitle(name) {
  return METRIC_TITLES.get(name) ?? name.replaceAll("_", " ");
}

/** The built-in metrics in their usual order, then a plug-in's. */
function inUsualOrder(names) {
  const given = new Set(names);
  return [...new Set([...METRIC_TITLES.keys(), ...given])].filter((name) => given.has(name));
}

function percent(fraction) {
  return `${(100 * fraction).toFixed(1)}%`;
}

const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
