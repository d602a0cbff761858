// Adds up the records that page.py gives. Costs are BigInts of their last decimal, so every sum is exact.

const report = JSON.parse(document.getElementById("report").textContent);
const names = report.names;
const has = (what) => what in report.headings;

/** An order's records are next to one another here, which lets `figure` count the orders without a set. */
const allRecords = [];
const allOrders = report.orders.map(([row, number, text, date, asset, month, cost, own]) => {
  const order = { row, number, text, date, cost: cost === null ? null : BigInt(cost), unread: {} };
  order.records = own.map(([part, fault, action, share, nearest, ...assemblies]) => ({
    order, part, fault, action, assemblies, asset, month, nearest,
    share: BigInt(share ?? 0),
    assembly: assemblies[0] ?? part,
    partFault: fault && fault * names.length + part,
    partAction: action && action * names.length + part,
    nothing: !(part || fault || action),
  }));
  for (const record of order.records) allRecords.push(record);
  return order;
});
for (const [what, cells] of Object.entries(report.unreadable)) {
  for (const [position, cell] of cells) allOrders[position].unread[what] = cell;
}

/** What one number on the page stands for. */
function figure(records) {
  let [orders, cost, last] = [0, 0n, null];
  for (const record of records) {
    orders += record.order !== last;
    cost += record.share;
    last = record.order;
  }
  return { records, orders, cost };
}

/** A figure for each value of a record's `field`, with that value as its `key`. Records without one are left out. */
function groups(records, field) {
  const found = new Map();
  for (const record of records) {
    const key = record[field];
    if (key && !found.get(key)?.push(record)) found.set(key, [record]);
  }
  return Array.from(found, ([key, own]) => ({ key, ...figure(own) }));
}

/** The records that lack `field`. An order that has it in another record is left out, as far as the costs allow. */
function withoutAny(records, field) {
  const having = new Set(records.filter((record) => record[field]).map((record) => record.order));
  return records.filter((record) => !record[field] && (record.share || !having.has(record.order)));
}

const descending = (one, other) => (one < other) - (one > other);
const SORTS = {
  orders: (one, other) => other.orders - one.orders || descending(one.cost, other.cost) || one.key - other.key,
  cost: (one, other) => descending(one.cost, other.cost) || other.orders - one.orders || one.key - other.key,
  name: (one, other) => naturalOrder(names[one.key], names[other.key]),
  newest: (one, other) => descending(names[one.key], names[other.key]),
};

/** The orders of these records, each with the `share` of its cost that they bear. The dearest come first. */
function ordersOf(records) {
  const found = [];
  for (const record of records) {
    if (found.at(-1)?.order !== record.order) found.push({ order: record.order, share: 0n, records: [] });
    found.at(-1).share += record.share;
    found.at(-1).records.push(record);
  }
  return found.sort((one, other) => descending(one.share, other.share));
}

const searchable = (text) => text.normalize("NFKC").toLowerCase();

/** Whole orders are kept or left out, so the totals of what is left still agree. */
function chosenRecords({ asset, year, search }) {
  const wanted = searchable(search).split(/\s+/).filter(Boolean);
  const mentions = (order) => {
    order.words ??= searchable([order.number, order.text, ...order.records.map((r) => `${names[r.part]} ${names[r.fault]} ${names[r.action]}`)].join(" "));
    return wanted.every((word) => order.words.includes(word));
  };
  return allRecords.filter((r) => (!asset || r.asset === asset) && names[r.month].startsWith(year) && (!wanted.length || mentions(r.order)));
}

/** Every month from the first to the last, so that a chart shows the quiet ones too. */
function everyMonth(records) {
  const known = new Map(groups(records, "month").map((group) => [names[group.key], group]));
  const numbers = [...known.keys()].map((name) => 12 * name.slice(0, 4) + (name.slice(5) - 1));
  const first = Math.min(...numbers);
  return Array.from({ length: Math.max(...numbers) - first + 1 }, (_, n) => {
    const name = `${Math.floor((first + n) / 12)}-${String(((first + n) % 12) + 1).padStart(2, "0")}`;
    return { name, ...(known.get(name) ?? figure([])) };
  });
}

const SHOWN_PLACES = report.places > 4 ? 2 : report.places; // so many decimals come from a formula

function money(units) {
  const dropped = 10n ** BigInt(report.places - SHOWN_PLACES);
  const digits = String(((units < 0n ? -units : units) + dropped / 2n) / dropped).padStart(SHOWN_PLACES + 1, "0");
  return `${units < 0n ? "-" : ""}${digits.slice(0, -SHOWN_PLACES).replace(/\B(?=(\d{3})+$)/g, ",")}.${digits.slice(-SHOWN_PLACES)}`;
}
