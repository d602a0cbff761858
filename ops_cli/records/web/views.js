// Draws the figures, and the dialog with the orders behind any of them.

const FIRST_LINES = 10, FIRST_ORDERS = 50;
const MEASURES = has("cost") ? ["orders", "cost"] : ["orders"];
const filters = { asset: 0, year: "", search: "" };
const dialog = document.body.appendChild(element("dialog"));
/** The figures that the dialog has gone through, each with its title. */
let trail = [];
let words;

function set(made, attributes) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function button(kind, action, ...children) {
  const made = element(`button.${kind}`, ...children);
  made.addEventListener("click", action);
  return made;
}

/** The export's own words. The element keeps their direction to themselves, and Chinese gets Chinese glyphs. */
function own(text) {
  return set(element("bdi", text), /\p{sc=Han}/u.test(text) && !/[\p{sc=Hiragana}\p{sc=Katakana}]/u.test(text) ? { lang: "zh" } : {});
}

const spelt = (measure, value) => (measure === "cost" ? money(value) : grouped(value));
const heading = (measure) => (measure === "cost" && report.currency ? `${words.cost} (${report.currency})` : words[measure]);

function nameOf(field, key) {
  if (!(field in words.ranking)) return names[key];
  const [part, event] = [names[key % names.length], names[Math.floor(key / names.length)]];
  return part ? `${part} · ${event}` : words.partless(event);
}

function opener(title, shown, ...children) {
  return set(button("figure-link", () => open(title, shown), ...children), { "aria-haspopup": "dialog" });
}

/** The width goes through the style's properties, as the page's policy allows no style attribute. */
function bar(kind, value, largest) {
  const made = element(`span.bar.${kind}`);
  made.style.setProperty("--size", `${largest > 0 ? (100 * Math.max(Number(value), 0)) / Number(largest) : 0}%`);
  return made;
}

const largestOf = (figures, measure) => figures.reduce((most, one) => (one[measure] > most ? one[measure] : most), 0);

function card(kind, title, note, ...content) {
  return element(`section.card${kind}`, element("h2", title), note && element("p.note", note), element("div.content", ...content));
}

// Tables of figures

/**
 * A line for each value of `field`, and lines for all the rest, so that the costs add up to the total.
 * `bars` are the measures that get a bar. With `faults`, a line also names its most frequent and most costly fault.
 */
function breakdown(records, field, { sort, bars = MEASURES, faults = false, lines = FIRST_LINES, sortable = true }) {
  const found = groups(records, field), box = element(`div.breakdown${bars.length > 1 ? ".two-bars" : ""}`);
  const largest = Object.fromEntries(MEASURES.map((measure) => [measure, largestOf(found, measure)]));
  const ofOrder = field === "asset" || field === "month";
  const lacking = [
    [words.without[field], figure(withoutAny(records, field).filter((record) => ofOrder || !record.nothing))],
    [words.nothing, figure(ofOrder ? [] : records.filter((record) => record.nothing))],
  ].filter(([, shown]) => shown.orders);

  const line = (kind, title, shown) => {
    // The keyboard stops once in a line for what its name and its numbers all open.
    const cells = MEASURES.map((measure) => element(`td.number.${measure}`, set(opener(title, shown,
      kind === "named" && bars.includes(measure) && bar(measure, shown[measure], largest[measure]),
      element("span.value", spelt(measure, shown[measure]))), { tabindex: -1 })));
    const name = set(element("th", opener(title, shown, own(title))), { scope: "row" });
    return element(`tr.${kind}`, name, cells, faults && topFaults(title, kind === "named" ? shown.records : [], field));
  };
  const head = (title, kind, order) => {
    const label = sortable && order ? button(`sort.by-${order}`, () => draw(order, lines, `.by-${order}`), title) : title;
    return set(element(`th${kind}`, label), order === sort ? { "aria-sort": order === "name" ? "ascending" : "descending" } : {});
  };
  function draw(order, count, focused) {
    [sort, lines] = [order, count];
    const listed = found.sort(SORTS[sort]).slice(0, lines), keys = new Set(listed.map((group) => group.key));
    const others = found.length > lines ? [[words.others(found.length - lines), figure(records.filter((r) => r[field] && !keys.has(r[field])))]] : [];
    box.replaceChildren(element("table",
      element("thead", element("tr",
        head(words[field], "", field === "month" ? "newest" : "name"),
        MEASURES.map((measure) => head(heading(measure), bars.includes(measure) ? ".number.barred" : ".number", measure)),
        faults && MEASURES.map((measure) => head(words.topFault[measure], ".top")))),
      element("tbody",
        listed.map((group) => line("named", nameOf(field, group.key), group)),
        [...others, ...lacking].map(([title, shown]) => line("rest", title, shown))),
      element("tfoot", line("total", words.total, figure(records)))));
    if (others.length) box.append(button("more", () => draw(sort, 3 * lines, `tbody tr:nth-child(${lines + 1}) button`), words.more));
    if (focused) box.querySelector(focused).focus();
  }
  draw(sort, lines);
  return box;
}

function topFaults(title, records, field) {
  const within = field === "part" ? "fault" : "partFault", found = groups(records, within);
  return MEASURES.map((measure) => {
    const [top] = found.sort(SORTS[measure]), name = top?.[measure] > 0 && nameOf(within, top.key);
    return element("td.top", name && opener(`${title} › ${name}`, top, own(name), " ", element("small", spelt(measure, top[measure]))));
  });
}

/** `field` is partFault or partAction. */
function rankings(records, field, lines) {
  return MEASURES.map((sort) => card(has("cost") ? "" : ".wide", words.ranking[field][sort], field === "partAction" && has("cost") && words.actionNote[sort],
    breakdown(records, field, { sort, bars: [sort], lines, sortable: false })));
}

/** Its columns are for the pointer. The table below it has the same figures for the keyboard. */
function monthChart(months, measure) {
  const largest = largestOf(months, measure), years = Math.ceil(months.length / 150);
  const isLabelled = ({ name }) => months.length <= 14 || (name.endsWith(months.length <= 40 && name.slice(5) % 3 === 1 ? "" : "-01") && name.slice(0, 4) % years === 0);
  const columns = months.map((month) => set(
    opener(month.name, month, bar(measure, month[measure], largest), isLabelled(month) && element("small", month.name.slice(0, months.length > 40 ? 4 : 7))),
    { tabindex: -1, title: `${month.name}: ${spelt(measure, month[measure])}` }));
  const scale = element("p.note", element("b", heading(measure)), ` 0 – ${spelt(measure, largest || (measure === "cost" ? 0n : 0))}`);
  return set(element("div.chart", scale, element("div.columns", columns)), { "aria-hidden": true });
}

// Lists of orders

function recordLine(record, counted) {
  const part = [...record.assemblies, record.part].map((key) => names[key]).join(" › ");
  const terms = Object.entries({ part, fault: names[record.fault], action: names[record.action] }).filter(([, name]) => name);
  return element(`p.record${counted ? "" : ".elsewhere"}`,
    terms.map(([role, name]) => set(element(`span.term.${role}`, own(name)), { title: words[role] })),
    record.nearest && report.linksBy === "model" ? element("small", words.nearest) : null);
}

function orderList(records, lines = FIRST_ORDERS) {
  const found = ordersOf(records), box = element("div.orders");
  const unread = (cell) => element("span.warn", own(cell), ` (${words.notRead})`);
  const isShared = found.some(({ order, share }) => share !== (order.cost ?? 0n));
  const columns = [
    { title: words.row, cell: ({ order }) => order.row },
    report.numberHeading && { title: own(report.numberHeading), cell: ({ order }) => own(order.number) },
    has("date") && { title: words.date, cell: ({ order }) => ("date" in order.unread ? unread(order.date) : element("span.date", order.date)) },
    has("asset") && { title: words.asset, cell: ({ records }) => own(names[records[0].asset]) },
    { title: words.text, cell: ({ order }) => element("p.text", own(order.text)) },
    records.some((record) => !record.nothing) && { title: words.records, cell: ({ order, records }) => order.records.map((record) => recordLine(record, records.includes(record))) },
    has("cost") && { title: words.orderCost, number: true, cell: ({ order }) => ("cost" in order.unread ? unread(order.unread.cost) : order.cost === null ? null : money(order.cost)) },
    isShared && { title: words.share, number: true, cell: ({ share }) => element("b", money(share)) },
  ].filter(Boolean);
  const count = element("span.note"), more = button("more", extend, words.more);
  let listed = 0;
  function extend() {
    const next = table(columns, found.slice(listed, listed + Math.min(Math.max(lines, 2 * listed), 1000)));
    const rows = [...next.querySelector("tbody").children];
    if (listed) {
      box.querySelector("tbody").append(...rows);
      set(rows[0], { tabindex: -1 }).focus();
    } else box.append(next, element("p.paging", more, count));
    listed += rows.length;
    count.textContent = words.shown(listed, found.length);
    more.parentNode.hidden = listed === found.length;
  }
  if (found.length) extend();
  return found.length ? box : element("p.empty", words.noOrders);
}

/** A figure that is opened inside the dialog narrows the one that was shown. */
function open(title, shown) {
  trail = [...(dialog.open ? trail : []), { title, shown }];
  const { records, orders, cost } = shown;
  const varied = orders > 5 && ["partFault", "partAction"].find((field) => groups(records, field).length > 1);
  const back = () => (({ title, shown }) => open(title, shown))(trail.splice(-2)[0]);
  const close = button("close", () => dialog.close(), words.close);
  dialog.replaceChildren(
    element("header",
      element("div", set(element("h2", own(trail.map((step) => step.title).join(" › "))), { id: "opened" }),
        element("p.note", words.ordersCount(orders), has("cost") && ` · ${heading("cost")} ${money(cost)}`)),
      trail.length > 1 && button("back", back, words.back), close),
    set(element("div.opened", varied && element("div.board", rankings(records, varied, 5)), orderList(records)), { tabindex: 0 }));
  if (!dialog.open) dialog.showModal();
  close.focus();
}

// The page

function notices() {
  const said = [];
  if (report.linksBy !== "model") said.push(element("p.notice", words.noLinks));
  else if (report.byNearestPart) said.push(element("p.notice", words.someLinks(report.byNearestPart, report.records)));
  for (const [what, cells] of Object.entries(report.unreadable).filter(([, cells]) => cells.length)) {
    const text = words.unreadable[what](cells.length);
    said.push(element("p.notice.warn", text, " ", opener(text, figure(allRecords.filter((record) => what in record.order.unread)), words.show)));
  }
  if (report.totals.length) {
    const [row, stated] = report.totals.at(-1), rows = report.totals.map(([row]) => row);
    const differs = rows.length === 1 && stated !== null && money(BigInt(stated)) !== money(figure(allRecords).cost);
    said.push(element(differs ? "p.notice.warn" : "p.note", words.totalRows(rows.slice(0, 10).join(", ") + (rows.length > 10 ? " …" : "")),
      differs && ` ${words.otherTotal(row, money(BigInt(stated)))}`));
  }
  return said;
}

function tiles(records) {
  const tile = (title, shown, measure = "orders", note = "") =>
    button("card.tile", () => open(title, shown), element("span.note", title), element("span.figure", spelt(measure, shown[measure]), element("small", note)));
  const all = figure(records), part = (title, shown) => tile(title, shown, "orders", all.orders ? ` ${percent(shown.orders / all.orders)}` : "");
  return element("div.tiles.wide",
    tile(words.orders, all),
    has("cost") && tile(words.totalCost, all, "cost", report.currency && ` ${report.currency}`),
    part(words.withFault, figure(records.filter((record) => record.fault))),
    part(words.nothing, figure(records.filter((record) => record.nothing))));
}

function figures(records) {
  const sort = MEASURES.at(-1), months = has("date") && records.some((record) => record.month) && everyMonth(records);
  const events = ["fault", "action"].filter((field) => records.some((record) => record[field]));
  const by = (kind, field, options, note, ...above) => set(card(kind, words.by[field], note, ...above, breakdown(records, field, { sort, ...options })), { id: field });
  return [
    tiles(records),
    ...rankings(records, "partFault", FIRST_LINES),
    ...(events.includes("action") ? rankings(records, "partAction", FIRST_LINES) : []),
    by(".wide", "part", { faults: true }),
    records.some((record) => record.assemblies.length) && by(".wide", "assembly", { faults: true }, words.assemblyNote),
    has("asset") && by(".wide", "asset", { faults: true }),
    months && by(".wide", "month", { faults: true, sort: "newest", lines: 12 }, "", MEASURES.map((measure) => monthChart(months, measure))),
    ...events.map((field) => by(events.length > 1 ? "" : ".wide", field, { sort: "orders", bars: ["orders"] })),
    set(card(".wide", words.nothing, words.nothingNote, orderList(records.filter((record) => record.nothing), FIRST_LINES)), { id: "nothing" }),
  ].filter(Boolean);
}

function filterBar(changed) {
  const field = (name, control, read = String) => {
    let waiting;
    control.value = filters[name];
    control.addEventListener("input", () => {
      filters[name] = read(control.value);
      clearTimeout(waiting);
      waiting = setTimeout(changed, 150);
    });
    return element("label", words[name], control);
  };
  const choice = (options) => element("select", options.map(([value, name]) => set(element("option", name), { value })));
  const assets = groups(allRecords, "asset").sort(SORTS.name).map(({ key }) => [key, names[key]]);
  const years = [...new Set(groups(allRecords, "month").map(({ key }) => names[key].slice(0, 4)))].sort().map((year) => [year, year]);
  return element("div.filters",
    assets.length > 1 && field("asset", choice([[0, words.all], ...assets]), Number),
    years.length > 1 && field("year", choice([["", words.all], ...years])),
    field("search", set(element("input"), { type: "search", placeholder: words.searchHint })),
    set(element("b"), { role: "status" }));
}

function drawPage(language) {
  words = WORDS[language];
  document.documentElement.lang = language;
  const other = language === "en" ? "zh" : "en", switched = () => (drawPage(other), document.querySelector(".language").focus());
  document.getElementById("aside").replaceChildren(set(button("language", switched, WORDS[other].name), { lang: other }));

  const months = groups(allRecords, "month").sort(SORTS.name).map(({ key }) => names[key]);
  const board = element("div.board"), bar = filterBar(drawFigures);
  function drawFigures() {
    const records = chosenRecords(filters);
    bar.lastChild.textContent = records.length < allRecords.length ? words.filtered(figure(records).orders, allOrders.length) : "";
    board.replaceChildren(...figures(records));
  }
  drawFigures();
  document.querySelector("main").replaceChildren(element("div.heading",
    element("h1", has("cost") ? words.question : words.questionWithoutCost),
    facts([
      [words.export, own(report.title)],
      [words.period, months.length > 0 && `${months[0]} ${words.to} ${months.at(-1)}`],
      ...Object.entries(report.headings).map(([what, name]) => [words.column[what], own(name)]),
      [words.model, own(report.model)],
    ]),
    element("p.note", words.howCounted, has("cost") && ` ${words.howShared}`),
    notices(), bar), board);
}

set(dialog, { "aria-labelledby": "opened" }).addEventListener("click", (event) => event.target === dialog && dialog.close());
document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
drawPage(navigator.language.startsWith("zh") ? "zh" : "en");
