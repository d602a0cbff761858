// Signs in, and keeps the views of one job current.

const POLL_MS = 1000;
const PATIENCE_MS = 15000;

const board = new Board("job");
const part = (id) => document.getElementById(id);
// Not a cookie, which the browser would also send to every other port of this host.
const pass = {
  get: () => sessionStorage.getItem("pass"),
  set: (secret) => sessionStorage.setItem("pass", secret),
  drop: () => sessionStorage.removeItem("pass"),
};
const fragment = (key) => new URLSearchParams(location.hash.slice(1)).get(key);

/** What has been fetched for the job that is shown. A new object ends the loop that fills the old one. */
let watched = null;

async function call(method, path, secret, query = {}) {
  const options = { method, headers: { authorization: `Bearer ${secret}` }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, options);
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

function tell(id, message) {
  Object.assign(part(id), { textContent: message ?? "", hidden: !message });
}

function fill(id, ...children) {
  const made = element("div", ...children);
  if (made.innerHTML !== part(id).innerHTML) part(id).replaceChildren(...made.childNodes);
}

function askToSignIn(reason) {
  watched = null;
  pass.drop();
  board.show([]);
  fill("jobs");
  fill("aside");
  tell("outage");
  tell("refusal", reason && `Not signed in: ${reason}.`);
  part("sign-in").hidden = false;
}

async function signIn(secret) {
  part("sign-in").reset();
  if (!/^[!-~]{1,512}$/.test(secret)) return askToSignIn("that is neither a profile nor a token");
  try {
    pass.set((await call("POST", "pass", secret)).pass);
  } catch (error) {
    return askToSignIn(error.status ? error.message : "the cloud does not answer");
  }
  watch();
}

async function signOut() {
  const secret = pass.get();
  askToSignIn();
  await call("DELETE", "pass", secret).catch(() => {}); // a cloud that has stopped has forgotten it too
}

function tokenIn(text) {
  try {
    return String(JSON.parse(text).token ?? "");
  } catch {
    return text.trim();
  }
}

async function watch() {
  const own = (watched = { name: fragment("job") ?? "", rounds: [], classes: null, drawn: null });
  part("sign-in").hidden = true;
  board.show([]);
  while (watched === own) {
    try {
      if (!document.hidden || !own.drawn) await refresh(own);
      tell("outage");
    } catch (error) {
      if (watched !== own) return;
      if (error.status === 401) return askToSignIn(error.message);
      tell("outage", error.status ? error.message : "The cloud does not answer. This is what it last said.");
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

async function refresh(own) {
  let news;
  do {
    news = await call("GET", "news", pass.get(), { job: own.name, after: own.rounds.at(-1)?.round ?? 0 });
    if (news.job?.name !== own.name) Object.assign(own, { name: news.job?.name ?? "", rounds: [] });
    own.rounds.push(...(news.job?.rounds ?? []));
  } while (news.more_rounds);
  const stage = news.job && `${news.job.model_sha256} ${own.rounds.length}`;
  if (stage && stage !== own.stage) {
    Object.assign(own, { classes: await call("GET", "classes", pass.get(), { job: own.name }), stage });
  }
  const drawn = JSON.stringify(news);
  if (watched !== own || drawn === own.drawn) return;
  own.drawn = drawn;
  draw(news, own);
}

function draw({ operator, jobs, job, edges }, { rounds, classes }) {
  const link = ({ name, state }) => {
    const made = Object.assign(element("a", badge(state, ""), name), { href: `#${new URLSearchParams({ job: name })}`, title: state });
    if (name === job.name) made.setAttribute("aria-current", "page");
    return made;
  };
  fill("jobs", jobs.map(link));
  fill("aside", operator, Object.assign(element("button", "Sign out"), { onclick: signOut }));
  document.title = job ? `${job.name} · protofed` : "protofed";
  const none = { id: "none", wide: true, title: "Jobs", empty: "There is no job yet: `protofed job submit` starts one." };
  board.show(job ? jobViews({ job: { ...job, rounds }, classes, edges }) : [none, edgeTable(null, edges)]);
}

function follow() {
  const ticket = fragment("ticket");
  if (ticket) history.replaceState(null, "", location.pathname);
  if (ticket) signIn(ticket);
  else if (pass.get()) watch();
  else askToSignIn();
}

part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(tokenIn(part("token").value));
});
part("profile").addEventListener("change", async ({ target }) => {
  if (target.files.length) signIn(tokenIn(await target.files[0].slice(0, 2 ** 22).text()));
});
addEventListener("hashchange", follow);
follow();
