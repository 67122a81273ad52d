// Calls `apply` now and whenever a form's controls change, and keeps their values through Back and a reload.
// They are kept in the history entry and not in the address, where a search for a patient would be recorded.
function watchControls(form, apply) {
  const key = `form ${[...document.forms].indexOf(form)}`;
  const controls = [...form.elements].filter((control) => control.name);
  const property = (control) => (["checkbox", "radio"].includes(control.type) ? "checked" : "value");
  // A page that was written again has other choices, to which the old values do not belong.
  const choices = JSON.stringify([document.title, [...form.querySelectorAll("option")].map((option) => option.text)]);

  function save() {
    const values = controls.map((control) => control[property(control)]);
    history.replaceState({ ...history.state, [key]: { choices, values } }, "");
  }

  const saved = history.state?.[key];
  if (saved?.choices === choices) {
    controls.forEach((control, index) => (control[property(control)] = saved.values[index]));
  }
  for (const control of controls) {
    control.addEventListener("input", () => {
      apply();
      save();
    });
  }
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("popstate", save);
  apply();
}

// Returns whether a key is meant for the browser or for a text field, and so is no shortcut.
function isTaken(event) {
  return event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search]");
}

// Shows the first of a photograph's heatmaps, or only that of `finding`, and returns the one shown.
function showHeatmap(photo, finding) {
  const heatmaps = [...photo.querySelectorAll(".heat")];
  const shown = heatmaps.find((heatmap) => !finding || heatmap.dataset.finding === finding);
  for (const heatmap of heatmaps) heatmap.toggleAttribute("hidden", heatmap !== shown);
  return shown;
}
