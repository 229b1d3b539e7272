// Swaps in the views that the server renders, and presses its buttons. Text from anywhere else is never parsed as HTML.

import { call, json, startRun } from "./api.js";
import { chosenIn, showChoice, tick } from "./choice.js";
import { followNotice, leaveView, setNotice } from "./notice.js";
import * as route from "./route.js";

const REFRESH_MS = 4000;
const TYPING_MS = 200;
const EFFECTS = {
  approve: "Exactly what is shown here runs with the next cycle.",
  reject: "Rejecting suspends the table: nothing is copied to it until someone resumes it, and then the plan is asked about again.",
};
const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const all = (selector, within = view) => [...within.querySelectorAll(selector)];
const view = byId("view");
const pressed = new Set();
let limit = "";
let latest = 0;
let shownPath;
let work = Promise.resolve();
let midClick = false;
let typing;

function followTheme() {
  const airflow = window.frameElement?.ownerDocument.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const saved = localStorage.getItem("theme");
    const alone = saved === "dark" || (saved !== "light" && system.matches);
    root.classList.toggle("dark", airflow ? airflow.classList.contains("dark") : alone);
  };
  if (airflow) new MutationObserver(apply).observe(airflow, { attributeFilter: ["class"] });
  system.addEventListener("change", apply);
  apply();
}

function address() {
  const { subscription, table, search, state } = route.current();
  if (table) return `subscriptions/${encodeURIComponent(subscription)}/table?${new URLSearchParams({ table })}`;
  const dag_id = new URLSearchParams(location.search).get("dag_id");
  const query = { subscription, dag_id, limit, search, state: byId("state").value && state };
  return `overview?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
}

const isSelecting = () => !getSelection().isCollapsed && getSelection().containsNode(view, true);

async function refresh({ unasked = false } = {}) {
  const number = ++latest;
  try {
    const html = await (await call(address())).text();
    if (number !== latest) return;
    showFault("");
    // Swapping now would swallow a click, or the text that is being copied.
    if (!(unasked && (midClick || isSelecting()))) show(html);
  } catch (error) {
    if (number === latest) showFault(error.message + (view.childElementCount ? " What is shown may be out of date." : ""));
  }
}

function showFault(message) {
  Object.assign(byId("fault"), { textContent: message, hidden: !message });
  view.classList.toggle("stale", Boolean(message));
}

function show(html) {
  const focused = view.contains(document.activeElement) && document.activeElement.id;
  const open = all("details[open]").map((details) => details.id);
  const scrolled = all(".scroll").map((element) => element.scrollLeft);
  view.innerHTML = html;
  for (const id of open) byId(id)?.setAttribute("open", "");
  for (const link of all("[data-route]", document)) link.href = route.link(link.dataset.route);
  all(".scroll").forEach((element, index) => (element.scrollLeft = scrolled[index] ?? 0));
  showChoice();
  showFrozen();
  if (focused) (byId(focused)?.matches(":not(:disabled)") ? byId(focused) : view).focus({ preventScroll: true });
}

const showFrozen = () => (byId("frozen").hidden = !isSelecting());

async function showRoute() {
  const { path, table, search, state } = route.current();
  const moved = shownPath !== undefined && path !== shownPath;
  shownPath = path;
  limit = "";
  byId("filters").hidden = Boolean(table);
  if (byId("search").value !== search) byId("search").value = search;
  byId("state").value = state;
  byId("state").value ||= "";
  if (moved) {
    view.replaceChildren();
    byId("decision").close();
    leaveView();
  }
  await refresh();
  if (moved && !byId("filters").contains(document.activeElement)) view.focus({ preventScroll: true });
}

function applyFilters() {
  clearTimeout(typing);
  typing = null;
  route.filter({ search: byId("search").value, state: byId("state").value });
}

async function startCycle(name, path) {
  const run = await startRun(`${name}_sync`, {});
  setNotice({ path, href: run.href, ask: async () => json(`subscriptions/${name}/cycle?run=${await run.state()}`) });
}

// Shows the plans as they are now, out of reach of the refresh. Returns the digests of those that a person answered.
async function decide(name, uids, button) {
  const { action } = button.dataset;
  const plans = byId("decision-plans");
  plans.innerHTML = await (await call(`subscriptions/${name}/plans`)).text();
  const asked = ({ dataset }) => uids.includes(dataset.uid) && dataset.suits.split(" ").includes(action);
  plans.replaceChildren(...all("section", plans).filter(asked));
  const count = plans.childElementCount;
  if (!count) throw new Error("No plan of these tables waits for approval any more.");
  const title = `${button.textContent} ${count === 1 ? "this plan" : `these ${count} plans`}?`;
  const agreed = await confirmed(title, EFFECTS[action], action === "reject" ? "Reject and suspend" : "Approve");
  return agreed && Object.fromEntries(all("section", plans).map(({ dataset }) => [dataset.uid, dataset.digest]));
}

async function confirmed(title, effect, yes) {
  byId("decision-title").textContent = title;
  byId("decision-effect").textContent = effect;
  byId("decision-yes").textContent = yes;
  const dialog = byId("decision");
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return Boolean(dialog.returnValue);
}

// A rejection can be undone by admitting the column later, so only an admission is asked about.
async function answerColumn(button, card, path) {
  const { subscription } = card.dataset;
  const { answer, uid, digest, column } = button.dataset;
  byId("decision-plans").replaceChildren();
  const effect = "The next cycle copies its values to the target.";
  if (answer === "approve" && !(await confirmed(`Admit column ${column}?`, effect, "Admit"))) return;
  const outcome = await json(`subscriptions/${subscription}/${answer}/column`, { table: uid, digest });
  const offer = "startsCycles" in card.dataset && (() => attempt("offer", () => startCycle(subscription, path)));
  setNotice({ path, answer: outcome, offer });
}

async function press(button, card, uids, path) {
  const { subscription } = card.dataset;
  const { action, verb = "" } = button.dataset;
  const digests = action in EFFECTS ? await decide(subscription, uids, button) : {};
  if (!digests) return;
  const url = `subscriptions/${subscription}/${action}`;
  const answer = await json(url, { tables: Object.fromEntries(uids.map((uid) => [uid, digests[uid] ?? verb])) });
  for (const uid of uids) chosenIn(card).delete(uid);
  const run = answer.dag_id && (await startRun(answer.dag_id, answer.conf, answer.run_id));
  const ask = async () => {
    const outcome = await json(`${url}/outcome`, { tables: answer.tables, after: answer.after, run: await run?.state() });
    return { ...outcome, message: `${outcome.message} ${answer.passed_over}`.trim() };
  };
  const offer = "startsCycles" in card.dataset && (() => attempt("offer", () => startCycle(subscription, path)));
  setNotice({ path, ask, offer, href: run?.href });
}

// A double click must not start two runs. A press of another button waits its turn, and is not lost.
function attempt(id, act) {
  if (pressed.has(id)) return;
  pressed.add(id);
  const { path } = route.current();
  work = work.then(async () => {
    await act(path).catch(({ message }) => setNotice({ path, answer: { tone: "bad", message } }));
    await refresh();
    pressed.delete(id);
    await followNotice();
  });
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("button, a");
  if (!target) return;
  const { dataset } = target;
  const card = target.closest("[data-subscription]");
  if ("action" in dataset) {
    const uids = dataset.uid ? [dataset.uid] : [...chosenIn(card).keys()];
    attempt(target.id, (path) => press(target, card, uids, path));
  }
  if ("answer" in dataset) attempt(target.id, (path) => answerColumn(target, card, path));
  if ("cycle" in dataset) attempt(target.id, (path) => startCycle(card.dataset.subscription, path));
  if ("clear" in dataset) {
    chosenIn(card).clear();
    showChoice();
  }
  if ("more" in dataset) {
    limit = dataset.more;
    refresh();
  }
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  if ("route" in dataset) {
    event.preventDefault();
    if (typing) applyFilters();
    route.go(dataset.route);
  } else if ("airflow" in dataset && window.frameElement) {
    event.preventDefault();
    route.leave(dataset.airflow || target.href);
  }
});

view.addEventListener("change", ({ target }) => tick(target));
byId("filters").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(applyFilters, TYPING_MS);
});
document.addEventListener("selectionchange", showFrozen);
addEventListener("pointerdown", () => (midClick = true));
addEventListener("keydown", ({ key }) => (midClick ||= key === " "));
for (const name of ["pointerup", "pointercancel", "keyup", "blur", "contextmenu"]) addEventListener(name, () => (midClick = false));

followTheme();
route.watch(showRoute);
// A person may have typed before this script had loaded.
if (byId("search").value && !route.current().search) applyFilters();
await showRoute();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (!document.hidden && !byId("decision").open) await Promise.all([refresh({ unasked: true }), followNotice()]);
}
