// Going through a queue: one visit is on screen, the next is loaded behind it, and every grade can be undone.
import { makeEye } from "./review-eye.js";
import { flush, send } from "./review-outbox.js";
import { ask, byId, element } from "./review-parts.js";

const MAX_UNDO = 50;
const MAX_OPEN = 10;
const MAX_PASSED = 1000;

let run = null; // the grader's stay in one queue; what was asked for during an earlier one is dropped

export const currentEye = () => run?.eye;
export const currentEyes = () => run?.visit?.eyes ?? [];
export const currentChoices = () => run?.visit?.choices ?? [];

// The address names the visit, and the history entry keeps what can be undone, so a reload goes on where it was.
export async function start(queue, wanted) {
  stop();
  const { done = [], draft } = history.state ?? {};
  const own = { queue, visit: null, eye: null, ahead: [], behind: [], skipped: [], done, turn: 0, loading: Promise.resolve() };
  run = own;
  await open(wanted);
  const eye = run === own && currentEyes().find((eye) => eye.picture === draft?.picture && eye.asked);
  if (!eye) return;
  eye.chosen = draft.chosen;
  select(eye);
}

export function stop() {
  if (run) [run.visit, ...run.ahead, ...run.behind].forEach(close);
  run = null;
}

const close = (visit) => visit?.eyes.forEach((eye) => eye.viewer.close());

const namesOf = (visits) => visits.filter(Boolean).map(({ visit }) => visit);

// Tells the server which visits are open, and hands `keep` one more if that is needed. Earlier requests and all grades go first.
function load(own, wanted, keep) {
  const request = async () => {
    await flush();
    if (own !== run) return;
    const found = await ask("visit", {
      queue: own.queue,
      visit: wanted,
      open: namesOf([own.visit, ...own.ahead]).slice(0, MAX_OPEN),
      passed: [...own.skipped, ...namesOf(own.behind)].slice(-MAX_PASSED),
      another: Boolean(wanted) || !own.ahead.length,
    });
    const isHere = namesOf([own.visit, ...own.ahead, ...own.behind]).includes(found?.visit); // an undo has crossed the request
    if (found && !isHere && own === run) keep({ ...found, eyes: found.eyes.map((facts) => makeEye(facts, found.choices)) });
  };
  own.loading = own.loading.then(request, request);
  return own.loading;
}

// Shows the visit `wanted`, or else the next.
async function open(wanted) {
  const own = run;
  if (wanted || !own.ahead.length) {
    show(null, "Loading…");
    const { turn } = own;
    await load(own, wanted, (visit) => own.ahead.unshift(visit));
    if (own !== run || turn !== own.turn) return;
  }
  show(own.ahead.shift(), own.skipped.length ? "Only the visits that you skipped are left." : "Nothing more waits for you here.");
}

function show(visit, instead) {
  const own = run;
  own.turn += 1; // a visit that was waited for must not replace this one
  own.visit = visit;
  byId("visit-title").textContent = visit?.title ?? document.querySelector(`[data-queue=${own.queue}] span`).textContent;
  byId("day").textContent = visit?.day ?? "";
  byId("blind").hidden = !visit?.blind;
  byId("nothing").textContent = visit ? "" : instead;
  byId("eyes").replaceChildren(...currentEyes().map((eye) => eye.figure));
  byId("choices").replaceChildren(...(visit ? [...visit.choices.map(choiceBox), choiceBox({ name: "Ungradable" })] : []));
  byId("grading").focus();
  select(currentEyes().find((eye) => eye.waits()) ?? currentEyes()[0]);
  byId("grading").dispatchEvent(new Event("visit"));
  if (visit && own.queue !== "history") load(own, undefined, (next) => own.ahead.push(next));
}

function choiceBox({ label, name }, place) {
  const key = label === undefined ? "U" : place < 10 && String(place);
  const box = element("input", { type: "checkbox", onchange: () => choose(label) });
  if (label !== undefined) box.value = label;
  return element("label", {}, box, element("bdi", {}, name), key && element("kbd", { ariaHidden: true }, key));
}

export function select(eye) {
  run.eye = eye;
  const eyes = currentEyes();
  const place = eyes.indexOf(eye);
  const first = Math.min(place - (place % 2), eyes.length - 2); // two at a time, however many a visit has
  eyes.forEach((other, index) => {
    other.figure.hidden = index !== first && index !== first + 1;
    other.figure.ariaCurrent = other === eye;
    other.describe();
  });
  byId("progress").textContent = eye ? `${eye.side}, ${place + 1} of ${eyes.length}` : "";
  describe();
}

// Chooses a label or takes it back. Without one, the choice is that the photograph is ungradable.
export function choose(label) {
  const eye = run.eye;
  if (!eye?.asked) return;
  const isAlone = (other) => currentChoices().find((choice) => choice.label === other).alone;
  if (label === undefined) eye.chosen = null;
  else if (isAlone(label)) eye.chosen = [label];
  else if (eye.chosen?.includes(label)) eye.chosen = eye.chosen.filter((other) => other !== label);
  else eye.chosen = [...(eye.chosen ?? []).filter((other) => !isAlone(other)), label];
  describe();
}

function describe() {
  const { eye, visit, queue, done } = run;
  const chosen = eye?.asked ? eye.chosen : [];
  [...byId("choices").querySelectorAll("input")].forEach((box, place) => {
    const choice = visit.choices[place];
    box.checked = choice ? Boolean(chosen?.includes(choice.label)) : chosen === null;
    box.disabled = !eye.asked;
  });
  const button = (action) => document.querySelector(`[data-action=${action}]`);
  button("confirm").disabled = chosen?.length === 0;
  button("undo").disabled = !done.length;
  button("otherEye").disabled = currentEyes().length < 2;
  button("skip").disabled = !visit || queue === "history";
  const draft = eye?.waits() ? { picture: eye.picture, chosen } : null;
  if (visit) history.replaceState({ done, draft }, "", `#${queue}/${visit.visit}`);
  else history.replaceState({ ...history.state, done }, "");
}

export function confirm() {
  const { eye, visit, queue } = run;
  if (!eye?.asked || !eye.viewer.isLoaded()) return; // nobody grades a photograph that is not on screen
  if (eye.chosen?.length === 0) return void (byId("progress").textContent = `${eye.side}: choose a label first`);
  const sent = { photograph: eye.photograph, picture: eye.picture, queue };
  const key = send({ ...sent, labels: eye.chosen });
  run.done = [...run.done, { visit: visit.visit, sent, key, before: eye.given }].slice(-MAX_UNDO);
  eye.given = eye.chosen;
  if (queue === "history") return reopen(visit.visit, eye.photograph);
  const next = visit.eyes.find((other) => other.waits());
  return next ? select(next) : moveOn();
}

export function skip() {
  if (!run.visit || run.queue === "history") return;
  run.skipped.push(run.visit.visit);
  return moveOn();
}

// Only the last visit keeps its photographs for an undo, since each may take a hundred megabytes.
function moveOn() {
  run.behind.forEach(close);
  run.behind = [run.visit];
  return open();
}

export function undo() {
  const last = run.done.at(-1);
  if (!last) return;
  send({ ...last.sent, withdraws: last.key });
  run.done.pop();
  run.skipped = run.skipped.filter((visit) => visit !== last.visit);
  const visit = [run.visit, ...run.behind].find((kept) => kept?.visit === last.visit);
  if (!visit || run.queue === "history") return reopen(last.visit, last.sent.photograph);
  const eye = visit.eyes.find(({ photograph }) => photograph === last.sent.photograph);
  eye.given = last.before;
  if (!eye.asked) return reopen(last.visit, eye.photograph); // it was graded before a reload
  if (visit !== run.visit) {
    run.ahead = [run.visit, ...run.ahead].filter(Boolean);
    run.behind = [];
    show(visit);
  }
  select(eye);
}

// Shows a visit as the server has it now.
async function reopen(visit, photograph) {
  const own = run;
  [own.visit, ...own.ahead, ...own.behind].forEach(close);
  own.ahead = [];
  own.behind = [];
  await open(visit);
  const eye = own === run && currentEyes().find((other) => other.photograph === photograph);
  if (eye) select(eye);
}
