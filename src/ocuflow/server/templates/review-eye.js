// One eye of a visit: its photograph, and what the server has said of it. A grade is a list of labels, or null for ungradable.
import { ask, badge, capitalized, element } from "./review-parts.js";
import { makeViewer } from "./review-viewer.js";

export function makeEye(facts, choices) {
  const viewer = makeViewer(`/review/photographs/${facts.photograph}`, facts.side);
  const status = element("span", { className: "status" });
  const heatName = element("button", { className: "heat-name", hidden: true, title: "The next finding's heatmap" });
  heatName.dataset.action = "nextHeatmap";
  const heading = element("h2", {}, element("span", {}, facts.side), facts.answer && badge(facts.answer.decision), status);
  const figure = element("section", { className: "eye", ariaLabel: facts.side }, heading, viewer.stage, heatName, details(facts));
  const nameOf = (label) => choices.find((choice) => choice.label === label).name;

  let heatmaps = null; // a promise, once they are wanted
  let heatmapIsOn = false;

  const eye = {
    ...facts,
    viewer,
    figure,
    chosen: facts.proposed,
    heatmapPlace: 0,
    waits: () => facts.asked && eye.given === undefined,

    describe() {
      const given = eye.given === null ? "Ungradable" : eye.given?.map(nameOf).join("; ");
      status.textContent = given ? `Your grade: ${given}` : facts.asked ? "" : "For comparison";
    },

    async showHeatmap(isOn) {
      heatmapIsOn = isOn && Boolean(facts.heatmaps);
      heatName.hidden = !heatmapIsOn;
      if (!heatmapIsOn) return viewer.drawHeatmap();
      heatName.textContent ||= "Making the heatmap…";
      heatmaps ??= ask(`photographs/${facts.photograph}/heatmaps`).catch((error) => ({ findings: {}, error }));
      const { model, findings, error } = await heatmaps;
      if (!heatmapIsOn) return;
      const drawn = facts.heatmaps.filter((finding) => Object.hasOwn(findings, finding));
      const finding = drawn[eye.heatmapPlace % drawn.length];
      const byAnother = model === facts.answer?.model ? "" : `, by ${model}`;
      viewer.drawHeatmap(findings[finding]);
      heatName.textContent = finding ? `Heatmap: ${nameOf(finding)}${byAnother}` : `No heatmap${error ? `: ${error.message}` : ""}`;
    },
  };
  return eye;
}

function details({ answer, note, label, history }) {
  if (!answer && !note && !label) return null;
  const findings = (answer?.findings ?? []).map(({ name, probability, named }) =>
    element("span", { className: named ? "named" : "muted" }, element("bdi", {}, name), ` ${probability}`),
  );
  const model = answer && element("span", { className: "muted" }, `Model ${answer.model}`);
  const row = (cells, tag = "td") => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const steps = history?.length && element("table", {}, row(["Time", "Grader", "Grade", "State"], "th"), ...history.map((step) => row(step)));
  return element(
    "div",
    { className: label ? "details long" : "details", tabIndex: 0, role: "group", ariaLabel: "Details" },
    note && element("p", {}, note),
    answer && element("p", { className: "findings" }, ...findings, model),
    answer?.reason && element("p", {}, capitalized(answer.reason)),
    label && element("p", { className: "label" }, label),
    steps,
  );
}
