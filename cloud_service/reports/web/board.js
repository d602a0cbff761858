// Lays views out as cards, and redraws only those that have changed.
//
// A view has an `id`, mostly a `title` and a `note`, and one of: a `chart`, an element as its `content`, or the reason
// why it is `empty`. It may be `wide`. One without a title gets no card around it.

class Board {
  #cards = new Map();

  constructor(id) {
    this.node = element("div.board");
    this.node.id = id;
    document.querySelector("main").append(this.node);
  }

  show(wanted) {
    const views = wanted.filter(Boolean);
    for (const [id, card] of this.#cards) {
      if (!views.some((view) => view.id === id)) this.#remove(id, card);
    }
    // All are placed before any is drawn, as a chart takes its width from its card.
    const cards = views.map((view, index) => this.#place(view, index));
    views.forEach((view, index) => this.#fill(cards[index], view));
  }

  #remove(id, card) {
    if (card.chart) Plotly.purge(card.chart);
    card.node.remove();
    this.#cards.delete(id);
  }

  #place(view, index) {
    if (!this.#cards.has(view.id)) {
      const card = { title: element("h2"), note: element("p.note"), body: element(view.title ? "div.content" : "div") };
      card.node = view.title ? element("section.card", card.title, card.note, card.body) : element("section", card.body);
      card.node.dataset.view = view.id;
      this.#cards.set(view.id, card);
    }
    const card = this.#cards.get(view.id);
    card.node.classList.toggle("wide", Boolean(view.wide));
    if (this.node.children[index] !== card.node) this.node.insertBefore(card.node, this.node.children[index] ?? null);
    return card;
  }

  #fill(card, view) {
    if (view === card.view) return;
    card.view = view;
    const content = view.empty ? element("p.empty", view.empty) : view.content;
    const state = JSON.stringify([view.title, view.note, view.wide, content?.outerHTML ?? view.chart]);
    if (state === card.state) return;
    card.state = state;
    card.title.textContent = view.title ?? "";
    card.note.textContent = view.empty ? "" : (view.note ?? "");
    if (content) {
      if (card.chart) Plotly.purge(card.chart);
      card.chart = null;
      const scrolled = card.body.firstChild?.scrollTop ?? 0;
      card.body.replaceChildren(content);
      content.scrollTop = scrolled;
      return;
    }
    if (!card.chart) card.body.replaceChildren((card.chart = element("div")));
    drawChart(card.chart, view.chart);
  }
}

/** Pairs up the views of half width. One that is left without a neighbour takes the whole row. */
function withoutGaps(wanted) {
  const views = wanted.filter(Boolean);
  for (let index = 0; index < views.length; index++) {
    if (views[index].wide) continue;
    if (views[index + 1] && !views[index + 1].wide) index++;
    else views[index] = { ...views[index], wide: true };
  }
  return views;
}
