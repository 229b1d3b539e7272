// Swaps in the views that the server renders, and presses its buttons. Text from anywhere else is never parsed as HTML.

const REFRESH_MS = 4000;
const TYPING_MS = 200;
const root = document.documentElement;
const { base } = root.dataset;
const byId = (id) => document.getElementById(id);
const all = (selector, within = view) => [...within.querySelectorAll(selector)];
const view = byId("view");
const chosen = new Set();
const pressed = new Set();
let limit = "";
let latest = 0;
let work = Promise.resolve();
let midClick = false;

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

async function call(url, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, body && post).catch(() => {
    throw new Error("Airflow does not answer.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `Airflow answered ${response.status}.`);
}

function address() {
  const [subscription = "", ...rest] = location.hash.replace(/^#\/?/, "").split("/").map(decodeURIComponent);
  const table = rest.join("/");
  byId("filters").hidden = Boolean(table);
  if (table) return `subscriptions/${encodeURIComponent(subscription)}/table?${new URLSearchParams({ table })}`;
  const dag_id = new URLSearchParams(location.search).get("dag_id");
  const query = { subscription, dag_id, limit, search: byId("search").value, state: byId("state").value };
  return `overview?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
}

async function refresh({ unasked = false } = {}) {
  const number = ++latest;
  try {
    const html = await (await call(address())).text();
    if (number !== latest) return;
    byId("fault").hidden = true;
    // Swapping now would swallow a click, or the text that is being copied.
    if (!(unasked && (midClick || !getSelection().isCollapsed))) show(html);
  } catch (error) {
    if (number !== latest) return;
    const stale = view.childElementCount ? " What is shown may be out of date." : "";
    Object.assign(byId("fault"), { textContent: error.message + stale, hidden: false });
  }
}

function show(html) {
  const focused = view.contains(document.activeElement) && document.activeElement.id;
  const open = all("details[open]").map((details) => details.id);
  const scrolled = all(".scroll").map((element) => element.scrollLeft);
  view.innerHTML = html;
  for (const id of open) byId(id)?.setAttribute("open", "");
  all(".scroll").forEach((element, index) => (element.scrollLeft = scrolled[index] ?? 0));
  showChoice();
  if (focused) (byId(focused)?.matches(":not(:disabled)") ? byId(focused) : view).focus({ preventScroll: true });
}

const boxesOf = (card) => all("input[data-suits]", card);

function showChoice() {
  for (const card of all("[data-subscription]:has([data-all])")) {
    const boxes = boxesOf(card);
    for (const box of boxes) box.checked = chosen.has(box.value);
    const ticked = boxes.filter((box) => box.checked);
    const checked = ticked.length === boxes.length;
    Object.assign(card.querySelector("[data-all]"), { checked, indeterminate: !checked && ticked.length > 0 });
    card.querySelector("[data-chosen]").textContent = ticked.length ? `${ticked.length} chosen` : "Tick tables to use these";
    for (const button of all("[data-bulk]", card)) {
      button.disabled = !ticked.some((box) => box.dataset.suits.split(" ").includes(button.dataset.action));
    }
  }
}

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function notify(tone, message, ...extras) {
  const close = element("button", { textContent: "Close", onclick: () => byId("notice").replaceChildren() });
  byId("notice").className = tone;
  byId("notice").replaceChildren(element("p", { textContent: message }), ...extras, close);
}

async function startRun(dagId, conf, message) {
  const dag = `dags/${encodeURIComponent(dagId)}`;
  const run = await (await call(`${base}/api/v2/${dag}/dagRuns`, { logical_date: null, conf })).json();
  const href = `${base}/${dag}/runs/${encodeURIComponent(run.dag_run_id)}`;
  const link = element("a", { href, textContent: "Open the run" });
  link.dataset.airflow = "";
  notify("good", message, link);
}

const startCycle = (name) => startRun(`${name}_sync`, {}, `A cycle of ${name} is starting.`);

// Shows the plans as they are now, out of reach of the refresh, and gives the digests of those that a person saw.
async function decide(name, uids, label) {
  const plans = byId("decision-plans");
  plans.innerHTML = await (await call(`subscriptions/${name}/plans`)).text();
  plans.replaceChildren(...all("section", plans).filter((plan) => uids.includes(plan.dataset.uid)));
  const count = plans.childElementCount;
  if (!count) throw new Error("No plan of these tables waits for approval any more.");
  byId("decision-title").textContent = `${label} ${count === 1 ? "this plan" : `these ${count} plans`}?`;
  byId("decision-yes").textContent = label;
  const dialog = byId("decision");
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue ? all("section", plans).map(({ dataset }) => [dataset.uid, dataset.digest]) : [];
}

async function press(button) {
  const card = button.closest("[data-subscription]");
  const { subscription, syncDag } = card.dataset;
  const { action, uid } = button.dataset;
  const uids = uid ? [uid] : boxesOf(card).filter((box) => box.checked).map((box) => box.value);
  const decides = action === "approve" || action === "reject";
  const tables = decides ? await decide(subscription, uids, button.textContent) : uids.map((each) => [each, ""]);
  if (!tables.length) return;
  const response = await call(`subscriptions/${subscription}/${action}`, { tables: Object.fromEntries(tables) });
  const answer = await response.json();
  for (const each of uids) chosen.delete(each);
  if (answer.dag_id) return startRun(answer.dag_id, answer.conf, answer.message);
  const onclick = () => attempt("offer", () => startCycle(subscription));
  const offers = answer.wants_cycle && syncDag === "running";
  notify("good", answer.message, ...(offers ? [element("button", { textContent: "Run a cycle now", onclick })] : []));
}

// A double click must not start two runs. A press of another button waits its turn, and is not lost.
function attempt(id, act) {
  if (pressed.has(id)) return;
  pressed.add(id);
  work = work.then(async () => {
    await act().catch((error) => notify("bad", error.message));
    await refresh();
    pressed.delete(id);
  });
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("button, a");
  if (!target) return;
  if ("action" in target.dataset) attempt(target.id, () => press(target));
  if ("cycle" in target.dataset) attempt(target.id, () => startCycle(target.closest("[data-subscription]").dataset.subscription));
  if ("more" in target.dataset) {
    limit = target.dataset.more;
    refresh();
  }
  if ("airflow" in target.dataset && window.frameElement && !event.ctrlKey && !event.metaKey) {
    // The frame's sandbox forbids navigating Airflow's window, so its router is told as by the Back button.
    event.preventDefault();
    parent.history.pushState(null, "", target.href);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  }
});

view.addEventListener("change", ({ target }) => {
  const boxes = "all" in target.dataset ? boxesOf(target.closest("[data-subscription]")) : [target];
  for (const box of boxes) chosen[target.checked ? "add" : "delete"](box.value);
  showChoice();
});

let typing;
byId("filters").addEventListener("input", () => {
  clearTimeout(typing);
  limit = "";
  typing = setTimeout(refresh, TYPING_MS);
});

addEventListener("hashchange", async () => {
  view.replaceChildren();
  limit = "";
  await refresh();
  view.focus({ preventScroll: true });
});
addEventListener("pointerdown", () => (midClick = true));
addEventListener("keydown", ({ key }) => (midClick ||= key === " "));
for (const name of ["pointerup", "pointercancel", "keyup", "blur", "contextmenu"]) addEventListener(name, () => (midClick = false));

followTheme();
await refresh();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (!document.hidden && !byId("decision").open) await refresh({ unasked: true });
}
