// Tries a file or a text on the served model. The edge keeps nothing of it unless it is taught.

import { examined, marked } from "./answers.js";
import { callJob } from "./edge.js";
import { announce, button, byId, element, fill, isComposing, percent, table } from "./elements.js";
import { chooseClass, confirmed, decide } from "./teaching.js";

let job = null;
let tried = null; // the file and its answer, while it can be taught
let turns = 0;

function show(view, teachable = null) {
  fill(byId("tried"), view);
  tried = teachable;
  document.dispatchEvent(new Event("target"));
}

/** `ask` resolves to the arguments of `show`. Only the latest try is shown. */
async function attempt(ask) {
  const turn = ++turns;
  show(element("p.empty", "Asking the model…"));
  const outcome = await ask().catch((refusal) => [element("p.notice.bad", refusal.message)]);
  if (turn === turns) show(...outcome);
}

function tryFile(chosen) {
  attempt(async () => {
    if (chosen.size > job.most_bytes)
      throw new Error(`${chosen.name} is larger than the ${job.most_bytes / 2 ** 20} MiB that an edge takes`);
    const file = new File([await chosen.arrayBuffer()], chosen.name); // a camera may write over the original
    const found = await callJob(job, `try?${new URLSearchParams({ name: file.name })}`, file);
    return [
      element("div.card", examined(file.name, found)),
      found.answer.error ? null : { file, answer: found.answer },
    ];
  });
}

function tryText() {
  const text = byId("text").value;
  if (text.trim()) attempt(async () => [annotation(text, await callJob(job, "extract", { text }))]);
}

/** The text's entities, which can be corrected and then taught. */
function annotation(text, { entities, links, links_by }) {
  const linked = links.map(({ type, head, tail }) => ({ type, head: entities[head], tail: entities[tail] }));
  const standing = () => linked.filter(({ head, tail }) => entities.includes(head) && entities.includes(tail));
  const [own, card] = [job, element("div.card.annotation")];
  const change = (changed) => {
    entities = changed.toSorted((one, other) => one.start - other.start);
    draw();
    card.querySelector(".primary").focus();
  };
  const mark = (type) => {
    const { value, selectionStart, selectionEnd } = byId("text");
    const words = value.slice(selectionStart, selectionEnd);
    if (value !== text) return announce("The text has changed: find its entities again.", true);
    if (!words.trim()) return announce("First select some words in the box above.", true);
    const start = [...value.slice(0, selectionStart + words.search(/\S/))].length;
    const end = start + [...words.trim()].length;
    change([
      ...entities.filter((one) => one.end <= start || one.start >= end),
      { start, end, type, text: words.trim() },
    ]);
  };
  const teach = () => {
    const line = JSON.stringify({
      text,
      label: entities.map(({ start, end, type }) => [start, end, type]),
      offsets: "characters",
    });
    decide("", () => callJob(own, "teach?name=text.jsonl", new Blob([line])));
  };
  const row = (entity) => [
    entity.text,
    entity.type,
    entity.term ?? "",
    standing()
      .filter(({ head }) => head === entity)
      .map(({ type, tail }) => `${type}: ${tail.text}`)
      .join("; "),
    entity.confidence === undefined ? "marked by you" : percent(entity.confidence),
    own.teachable && button("button", () => change(entities.filter((one) => one !== entity)), "Remove"),
  ];
  const draw = () => {
    const types = own.classes.map((type) => button("button", () => mark(type), element("span", type)));
    const found = entities.length
      ? table(["Entity", "Type", "Term", "Links", "Confidence", ""], entities.map(row))
      : element("p.note", "It has no entities.");
    const tools = element(
      "div.buttons",
      element("span.note", "Mark the words that are selected above as"),
      types,
      button("button.primary", teach, "Teach this text"),
    );
    const byRule = links_by === "nearest-part" && standing().length > 0;
    const rule = byRule && element("p.note", "The model has learnt no links, so these go to the nearest part.");
    fill(card, marked(text, entities, own.classes), own.teachable && tools, found, rule);
  };
  draw();
  return card;
}

byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  if (target.files[0]) tryFile(target.files[0]);
  target.value = "";
};
byId("extract").onclick = tryText;
byId("text").onkeydown = (event) => {
  if (isComposing(event)) return;
  if (event.key === "Escape") byId("extract").focus();
  if (event.key !== "Enter" || event.shiftKey) return;
  event.preventDefault();
  tryText();
};

export const trial = {
  open(chosen) {
    if (chosen?.name !== job?.name) {
      turns += 1;
      show(null);
    }
    job = chosen;
    byId("drop").hidden = !job || job.reads === "texts";
    byId("writing").hidden = job?.reads !== "texts";
    byId("file").accept = job?.suffixes.join(",") ?? "";
  },

  tryFile,
  focus: () => byId(job?.reads === "texts" ? "text" : "choose").focus(),
  describeTarget: () => (tried ? "This file" : ""),

  async teach(label) {
    const [own, taught] = [job, tried];
    if (!taught || (label === undefined && !(label = await chooseClass("this file")))) return;
    if (!(await confirmed([taught.answer], label))) return;
    const query = new URLSearchParams({ name: taught.file.name, label });
    await decide(label, () => callJob(own, `teach?${query}`, taught.file));
  },

  press(key) {
    if (key !== "o" || byId("drop").hidden) return false;
    byId("file").click();
    return true;
  },
};
