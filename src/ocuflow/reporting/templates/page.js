// Each gallery's controls filter its cases and fade its heatmaps. Users' text is only ever compared, never parsed.
for (const gallery of document.querySelectorAll(".gallery")) {
  const filters = [...gallery.querySelectorAll("select[data-filter]")];
  const slider = gallery.querySelector("input[type=range]");
  const cases = [...gallery.querySelectorAll("[data-case]")];
  const fade = () => gallery.style.setProperty("--heat", slider.value / 100);
  const filter = () => {
    for (const item of cases) {
      const values = JSON.parse(item.dataset.case);
      item.hidden = !filters.every((select) => !select.value || values[select.dataset.filter].includes(select.value));
    }
    gallery.querySelector("output").value = `${cases.filter((item) => !item.hidden).length} of ${cases.length} shown`;
  };
  slider.addEventListener("input", fade);
  for (const select of filters) select.addEventListener("change", filter);
  fade();
  filter();
}
// A photograph is stored once, however many heatmaps lie over it.
for (const copy of document.querySelectorAll("img[data-copy]")) {
  copy.src = copy.closest(".eye").querySelector("img").src;
}
