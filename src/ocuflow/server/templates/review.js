// The review app's lists. The address is #QUEUE for a list, and #QUEUE/VISIT or #QUEUE/next for grading.
import "./review-controls.js";
import { start, stop } from "./review-grading.js";
import { flush } from "./review-outbox.js";
import { ask, badge, byId, capitalized, element, showProblem } from "./review-parts.js";

const FIRST_ROWS = 25;
const MAX_ROWS = 500;
const tabs = [...document.querySelectorAll("[data-queue]")];

let latest = null; // the request whose answer is to be shown

function follow() {
  const [name, visit] = location.hash.slice(1).split("/");
  const tab = tabs.find(({ dataset }) => dataset.queue === name) ?? tabs[0];
  const { queue } = tab.dataset;
  const wasGrading = !byId("grading").hidden;
  document.title = `${tab.firstElementChild.textContent} · ocuflow`;
  byId("lists").hidden = Boolean(visit);
  byId("grading").hidden = !visit;
  latest = null;
  if (visit) return start(queue, /^[0-9a-f]{24}$/.test(visit) ? visit : undefined);

  stop();
  for (const other of tabs) other.ariaCurrent = other === tab ? "page" : null;
  for (const about of document.querySelectorAll("[data-about]")) about.hidden = about.dataset.about !== queue;
  for (const id of ["start", "more", "no-rows"]) byId(id).hidden = true;
  byId("list-title").textContent = tab.firstElementChild.textContent;
  byId("rows").replaceChildren();
  if (wasGrading) byId("list-title").focus();
  return list(queue, FIRST_ROWS);
}

async function list(queue, count) {
  const request = { queue, rows: count, search: queue === "history" ? byId("search")[0].value : "" };
  latest = request;
  byId("rows").ariaBusy = true;
  await flush();
  const { rows, more, counts, most, behind } = await ask("list", request);
  if (latest !== request) return;
  if (behind) {
    byId("no-rows").hidden = false;
    byId("no-rows").textContent = "Many new photographs are being queued…";
    return list(queue, count);
  }

  for (const tab of tabs) {
    const waiting = counts[tab.dataset.queue];
    tab.lastElementChild.textContent = waiting ? waiting.toLocaleString() + (waiting < most ? "" : "+") : "";
    tab.lastElementChild.title = "Photographs that wait for you";
  }
  byId("rows").replaceChildren(...rows.map((visit) => row(queue, visit)));
  byId("rows").ariaBusy = false;
  byId("start").hidden = queue === "history" || !rows.length;
  byId("start").href = `#${queue}/next`;
  byId("more").hidden = !more;
  byId("more").onclick = () => list(queue, Math.min(2 * count, MAX_ROWS));
  byId("no-rows").hidden = rows.length > 0;
  const nothing = request.search ? "No patient or file has this name." : "Nothing has been graded yet.";
  byId("no-rows").textContent = queue === "history" ? nothing : "Nothing waits for you here.";
}

function row(queue, { visit, title, day, eyes, holder }) {
  const isTaken = holder && queue !== "history";
  const when = element("span", { className: "muted" }, isTaken ? `${holder} has this open` : day);
  const who = element("span", { className: "who" }, element("bdi", {}, title), when);
  const described = eyes.map(({ side, decision, text }) =>
    element("span", {}, side && element("span", { className: "side muted" }, side), decision && badge(decision), text && ` ${text}`),
  );
  const link = element("a", isTaken ? {} : { href: `#${queue}/${visit}` }, who, element("span", { className: "eyes" }, ...described));
  return element("li", {}, link);
}

const report = (error) => showProblem(`${capitalized(error?.message ?? "something has failed")}.`);
addEventListener("unhandledrejection", (event) => report(event.reason));
addEventListener("error", (event) => report(event.error));
addEventListener("hashchange", follow);
for (const tab of tabs) tab.addEventListener("click", () => tab.hash === location.hash && follow());
byId("problem").lastElementChild.addEventListener("click", () => showProblem(""));
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  list("history", FIRST_ROWS);
});
follow();
