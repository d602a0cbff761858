// All the views of one job, in their order.

/** `classes` may be null. `edges` is the cloud's list of them, which only the dashboard has. */
function jobViews({ job, classes, edges, caption, lacking, recordings = [] }) {
  const roll = edgeTable(job, edges);
  return withoutGaps([
    jobHeading(job, [caption, lacking].filter(Boolean).join(" ")),
    edges && roll,
    ...(classes ? faultViews(classes, job) : []),
    ...recordingViews(recordings, classes?.histograms.filter((own) => !own.is_good).map((own) => own.label)),
    scoresByRound(job),
    scoresByLabel(job, classes?.classes ?? []),
    scoresByLabel(job, [], true),
    ...(classes ? classViews(classes) : []),
    weightsByRound(job),
    credibilityByRound(job),
    !edges && job.rounds.length > 0 && roll,
    { id: "settings", wide: true, content: folded("The job, with its defaults", element("pre", JSON.stringify(job.job, null, 2))) },
  ]);
}

function folded(title, content) {
  return element("details.card", element("summary", title), content);
}

function tiles(figures) {
  const tile = ([name, value, ...notes]) =>
    element("div.card", element("p.note", name), element("p.figure", value), notes.map((note) => note && element("p.note", note)));
  return figures.length > 0 && element("div.tiles", figures.map(tile));
}

/** The leading metrics. Texts have none, nor has a run that was stored without them, so they show all that they have. */
function scoreTiles(metrics) {
  const leads = (name) => (HEADLINE in metrics ? MEANINGS.has(name) : !/^(local_(old|new)_|link_(precision|recall))/.test(name));
  const bounds = (name) => name === HEADLINE && `95% interval: ${interval(BOUNDS.map((bound) => metrics[bound]))}`;
  const names = inUsualOrder(Object.keys(metrics)).filter(leads);
  return names.map((name) => [metricTitle(name), percent(metrics[name]), bounds(name), MEANINGS.get(name)]);
}

function jobHeading(job, remark) {
  const { learner, aggregator, seed } = job.job;
  const done = job.rounds.at(-1)?.round ?? 0;
  const step = job.phase && job.phase !== "idle" ? `Round ${job.round}, ${job.phase}` : "Between rounds";
  const content = element(
    "div.heading",
    element("div.title", element("h1", job.name), badge(job.state)),
    facts([
      ["learner", learner?.name], ["aggregator", aggregator?.name ?? aggregator], ["seed", seed],
      ["classes", job.classes.length || null], ["serving version", job.standing ? job.promoted_version : null],
      ["model", job.model_sha256?.slice(0, 12)],
    ]),
    job.job.private && element("p.notice", "A private job: the cloud has its counts and scores, but cannot read its classes' means, so those are not drawn."),
    remark && element("p.notice", remark),
    job.error && job.state !== "paused" && element("p.notice.bad", job.error),
    job.alerts.map(({ kind, message }) => element(kind === "paused" ? "p.notice.bad" : "p.notice.warn", message)),
    // Always there while the job runs, so that the page does not jump between steps.
    job.state === "running" && element("p.notice.waiting", job.waiting_for ? `${step}: waiting for ${job.waiting_for}` : step),
    tiles([...scoreTiles(job.metrics), ["Rounds done", job.standing ? String(done) : `${done} of ${job.rounds_planned}`]]),
    unscoredNotice(job.unscored_classes),
  );
  return { id: "heading", wide: true, content };
}

function progressBar(fraction) {
  return Object.assign(element("progress"), { value: fraction });
}

/** `job` is null on a dashboard that has none yet. */
function edgeTable(job, edges) {
  const view = { id: "edges", wide: true, title: "Edges" };
  const parts = job ? partsByEdge(job) : new Map();
  const missed = new Map();
  for (const absence of job?.rounds.flatMap((round) => round.absent) ?? []) {
    if (absence.phase === "training") missed.set(absence.name, (missed.get(absence.name) ?? 0) + 1);
  }
  const rows = edges ?? [...new Set([...parts.keys(), ...missed.keys()])].sort(naturalOrder).map((name) => ({ name }));
  if (!rows.length) return { ...view, empty: "No edge has enrolled yet: `protofed invite NAME` makes an invite." };
  const latest = ({ name }) => [...(parts.get(name)?.values() ?? [])].at(-1);
  const problems = new Map(Object.entries(job?.problems ?? {}));
  const remarks = ({ name }) => problems.get(name) ?? (job.late.includes(name) ? "late in the last round" : "");
  const stepping = job?.phase && job.phase !== "idle";
  const columns = [
    { title: "Edge", cell: (edge) => edge.name },
    edges && { title: "State", cell: (edge) => badge(edge.state) },
    edges && { title: "Device", cell: (edge) => edge.device || null },
    edges && stepping && { title: "This step", cell: (edge) => (edge.progress === null ? null : progressBar(edge.progress)) },
    job && { title: "Rounds taught", number: true, cell: (edge) => parts.get(edge.name)?.size ?? 0 },
    job && { title: "Missed", number: true, cell: (edge) => missed.get(edge.name) ?? 0 },
    job && { title: "Latest samples", number: true, cell: (edge) => latest(edge)?.samples },
    job && { title: "Latest weight", number: true, cell: (edge) => latest(edge)?.weight.toFixed(3) },
    job && rows.some(remarks) && { title: "Problem", cell: (edge) => element("span.warn", remarks(edge)) },
  ];
  return { ...view, content: table(columns.filter(Boolean), rows) };
}
