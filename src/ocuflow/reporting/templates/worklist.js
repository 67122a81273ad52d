// The worklist's filters, search and keys.
{
  const form = document.querySelector("#filters");
  const { decision, finding, search, heatmaps } = form.elements;
  const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const sections = [...document.querySelectorAll("section[data-decision]")].map((element) => ({
    element,
    list: element.querySelector(".patients"),
    patients: [...element.querySelectorAll(".patient")].map((row) => ({
      row,
      text: fold(row.dataset.search),
      probabilities: new Map(JSON.parse(row.dataset.findings)),
    })),
  }));
  const total = sections.reduce((sum, section) => sum + section.patients.length, 0);
  let arrangedFor = "";

  // Puts the patients in the order of a finding's probability and shows its heatmaps; with none, as they were written.
  function arrange(section, chosen) {
    const probability = (patient) => patient.probabilities.get(chosen) ?? -1;
    const ordered = [...section.patients].sort((one, other) => probability(other) - probability(one));
    for (const patient of ordered) section.list.append(patient.row);
    for (const figure of section.list.querySelectorAll("figure:has(.heat)")) {
      const shown = showHeatmap(figure.querySelector(".photo"), chosen);
      figure.querySelector(".heat-name").textContent = shown ? `Heatmap: ${shown.dataset.name}` : "";
    }
  }

  function describe(shown) {
    const filters = [];
    if (decision.value) filters.push(`decision: ${decision.value}`);
    if (finding.value) filters.push(`finding: ${finding.selectedOptions[0].dataset.name}`);
    if (search.value.trim()) filters.push(`search: “${search.value.trim()}”`);
    const patients = `${total.toLocaleString("en")} ${total === 1 ? "patient" : "patients"}`;
    const text = filters.length ? `${shown.toLocaleString("en")} of ${patients} shown (${filters.join("; ")}).` : "";
    document.querySelector("#shown").textContent = text;
    document.querySelector("#show-all").hidden = !filters.length;
  }

  function apply() {
    const words = fold(search.value).split(/\s+/);
    let shown = 0;
    for (const section of sections) {
      if (arrangedFor !== finding.value) arrange(section, finding.value);
      const isChosen = !decision.value || decision.value === section.element.dataset.decision;
      let count = 0;
      for (const { row, text, probabilities } of section.patients) {
        const hasFinding = !finding.value || probabilities.has(finding.value);
        const isShown = isChosen && hasFinding && words.every((word) => text.includes(word));
        row.hidden = !isShown;
        count += isShown;
      }
      const all = section.patients.length.toLocaleString("en");
      const isWhole = count === section.patients.length;
      section.element.querySelector(".count").textContent = isWhole ? all : `${count.toLocaleString("en")} of ${all}`;
      section.element.hidden = !count;
      shown += count;
    }
    arrangedFor = finding.value;
    document.body.classList.toggle("no-heatmaps", !heatmaps.checked);
    describe(shown);
  }

  function moveFocus(step) {
    const photos = [...document.querySelectorAll(".patient:not([hidden]) .photo")];
    const current = photos.indexOf(document.activeElement);
    photos[current < 0 ? 0 : current + step]?.focus();
  }

  const KEYS = {
    "/": () => search.focus(),
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    h: () => heatmaps.click(),
  };
  document.addEventListener("keydown", (event) => {
    const action = KEYS[event.key.toLowerCase()];
    if (!action || isTaken(event) || event.target.matches("select") || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    action();
  });
  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    moveFocus(1);
  });

  document.querySelector("#show-all").addEventListener("click", () => {
    decision.value = "";
    finding.value = "";
    search.value = "";
    search.dispatchEvent(new Event("input"));
    search.focus({ preventScroll: true });
  });
  document.querySelector("#print-retakes")?.addEventListener("click", () => {
    document.body.classList.add("retakes-only");
    print();
  });
  addEventListener("afterprint", () => document.body.classList.remove("retakes-only"));
  watchControls(form, apply);
}
