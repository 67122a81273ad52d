// Each gallery's controls filter its cases and switch its heatmaps.
for (const gallery of document.querySelectorAll(".gallery")) {
  const form = gallery.querySelector("form");
  const cases = [...gallery.querySelectorAll("figure")];
  watchControls(form, () => {
    const filters = [...form.querySelectorAll("select")].filter((select) => select.value);
    for (const item of cases) item.hidden = !filters.every((select) => item.dataset[select.name] === select.value);
    const count = `${cases.filter((item) => !item.hidden).length} of ${cases.length} shown`;
    const named = filters.map((select) => `${select.name}: ${select.selectedOptions[0].text}`).join("; ");
    gallery.querySelector("[role=status]").textContent = named ? `${count} (${named})` : count;
    gallery.classList.toggle("no-heatmaps", !form.elements.heatmaps.checked);
  });
}
