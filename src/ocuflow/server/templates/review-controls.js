// The keys and buttons of the grading screen.
import { choose, confirm, currentChoices, currentEye, currentEyes, select, skip, undo } from "./review-grading.js";
import { byId } from "./review-parts.js";

const ZOOM_STEP = 1.5;
const PAN_STEP = 80; // pixels
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const KEYS = {
  enter: "confirm",
  backspace: "undo",
  escape: "leave",
  arrowleft: "previousEye",
  arrowright: "otherEye",
  s: "skip",
  u: "ungradable",
  r: "redFree",
  h: "heatmap",
  f: "nextHeatmap",
  e: "enlarge",
  z: "toggleZoom",
  "+": "zoomIn",
  "=": "zoomIn",
  "-": "zoomOut",
  "?": "help",
};

const screen = byId("grading");
const button = (action) => screen.querySelector(`[data-action=${action}]`);
const isOn = (action) => button(action).ariaPressed === "true";

function toggle(action, turnOn = !isOn(action)) {
  button(action).ariaPressed = turnOn;
  applyViews();
}

function applyViews() {
  screen.classList.toggle("red-free", isOn("redFree"));
  screen.classList.toggle("one-eye", isOn("enlarge"));
  button("heatmap").disabled = !currentEyes().some((eye) => eye.heatmaps);
  for (const eye of currentEyes()) eye.showHeatmap(isOn("heatmap"));
}

function step(by) {
  const eyes = currentEyes();
  if (eyes.length) select(eyes.at((eyes.indexOf(currentEye()) + by) % eyes.length));
}

const actions = {
  confirm,
  undo,
  skip,
  leave: () => (location.hash = location.hash.split("/")[0]),
  ungradable: () => choose(undefined),
  previousEye: () => step(-1),
  otherEye: () => step(1),
  redFree: () => toggle("redFree"),
  enlarge: () => toggle("enlarge"),
  heatmap: () => button("heatmap").disabled || toggle("heatmap"),
  nextHeatmap() {
    if (button("heatmap").disabled) return;
    if (isOn("heatmap")) currentEye().heatmapPlace += 1;
    toggle("heatmap", true);
  },
  zoomIn: () => currentEye()?.viewer.change(ZOOM_STEP),
  zoomOut: () => currentEye()?.viewer.change(1 / ZOOM_STEP),
  fit: () => currentEyes().forEach((eye) => eye.viewer.change(0)),
  toggleZoom: () => currentEye()?.viewer.toggleZoom(),
  help: () => byId("help").showModal(),
};

screen.addEventListener("visit", applyViews);
screen.addEventListener("click", (event) => {
  const eye = currentEyes().find(({ figure }) => figure.contains(event.target));
  if (eye) select(eye);
  const action = event.target.closest("[data-action]")?.dataset.action;
  if (action && event.detail) screen.focus(); // after a click, Enter must not press that button again
  actions[action]?.();
});
byId("help").addEventListener("close", () => screen.focus());

document.addEventListener("keydown", (event) => {
  if (screen.hidden || byId("help").open || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter" && event.target.matches("button, a")) return;
  if (event.key in ARROWS && event.target.matches(".details:focus-visible")) return;
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});

function actionOf({ key, repeat }) {
  const viewer = currentEye()?.viewer;
  if (key in ARROWS && viewer?.isZoomed()) return () => viewer.change(1, ...ARROWS[key].map((sign) => sign * PAN_STEP));
  const name = KEYS[key.toLowerCase()];
  if (repeat && !name?.startsWith("zoom")) return null; // a key that is held must not grade a whole queue
  const choice = /^\d$/.test(key) && currentChoices()[key];
  return choice ? () => choose(choice.label) : actions[name];
}
