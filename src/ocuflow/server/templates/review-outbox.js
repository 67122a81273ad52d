// Grades stay in the browser's storage until the server has them. Each has a key, by which the server knows it again.
import { ask, byId, showProblem } from "./review-parts.js";

const BATCH = 100;
const { grader, task } = byId("grading").dataset;
const prefix = `ocuflow grade ${JSON.stringify([task, grader])} `; // an item for each grade, so that tabs overwrite nothing

let sending = Promise.resolve();

function unsent() {
  const names = Object.keys(localStorage).filter((name) => name.startsWith(prefix));
  const grades = names.map((name) => JSON.parse(localStorage.getItem(name))).filter(Boolean);
  return grades.sort((one, other) => one.place - other.place);
}

// Keeps a grade, starts to send it, and returns its key.
export function send(grade) {
  const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
  const key = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const place = (unsent().at(-1)?.place ?? 0) + 1;
  localStorage.setItem(prefix + key, JSON.stringify({ ...grade, key, place }));
  describe();
  flush();
  return key;
}

// Resolves once the server has every grade that was given before the call.
export function flush() {
  sending = sending.then(sendAll, sendAll);
  return sending;
}

async function sendAll() {
  for (let grades = unsent(); grades.length; grades = unsent()) {
    const batch = grades.slice(0, BATCH);
    const { refused } = await ask("grades", { grader, grades: batch });
    for (const grade of batch) localStorage.removeItem(prefix + grade.key);
    if (refused.length) showProblem(`A grade was not recorded: ${refused.join("; ")}.`);
    describe();
  }
}

function describe() {
  const count = unsent().length;
  byId("saved").textContent = count ? `${count} to send` : "All saved";
}
