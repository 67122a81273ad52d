// The viewer shows one of the page's photographs over the whole window. Users' text is copied, and never parsed.
{
  const ZOOM_STEP = 1.5;
  const MAX_SCALE = 4;
  const DRAG_DISTANCE = 5; // pixels, past which a click is a drag

  const dialog = document.querySelector("#viewer");
  const stage = dialog.querySelector(".stage");
  const picture = dialog.querySelector(".picture");
  const part = (name) => dialog.querySelector(`#viewer-${name}`);

  let photos = []; // the previews that were on the page when the viewer opened
  let position = 0;
  let size = { width: 1, height: 1 }; // of the original
  let zoom = null; // screen pixels for each of the original's, or null to fit the window
  let heatmapIsOn = true;
  let heatmapFinding = "";
  let shortfall = ""; // why the picture is not at full size

  const fitScale = () => Math.min(stage.offsetWidth / size.width, (stage.offsetHeight - 2) / size.height);
  const scale = () => zoom ?? fitScale();
  const heatmaps = () => [...picture.querySelectorAll(".heat")];

  function open(photo) {
    photos = [...document.querySelectorAll(".photo")].filter((other) => other.checkVisibility());
    heatmapIsOn = !photo.closest(".no-heatmaps");
    // Back closes the viewer, and must not scroll away from the last photograph seen.
    history.scrollRestoration = "manual";
    history.pushState({ ...history.state, viewer: true }, "");
    dialog.showModal();
    show(photos.indexOf(photo));
  }

  function show(index) {
    const photo = photos[index];
    if (!photo) return;
    position = index;
    size = { width: +photo.style.getPropertyValue("--width"), height: +photo.style.getPropertyValue("--height") };
    picture.replaceChildren(...[...photo.querySelectorAll("img, .heat")].map((layer) => layer.cloneNode(true)));
    picture.querySelector("img").alt = photo.dataset.title;
    part("title").textContent = photo.dataset.title;
    part("position").textContent = `${index + 1} of ${photos.length}`;
    part("details").replaceChildren(photo.querySelector("template").content.cloneNode(true));
    dialog.querySelector("[data-action=previous]").ariaDisabled = index === 0;
    dialog.querySelector("[data-action=next]").ariaDisabled = index === photos.length - 1;

    if (part("heatmaps").contains(document.activeElement)) stage.focus();
    part("heatmaps").replaceChildren(...heatmaps().map(heatmapButton));
    part("heatmaps").hidden = !heatmaps().length;
    heatmapFinding = (photo.querySelector(".heat:not([hidden])") ?? heatmaps()[0])?.dataset.finding;
    drawHeatmap();
    shortfall = "Loading the full size…";
    setZoom(null);
    loadFullSize(photo, picture.querySelector("img"));
  }

  // The preview stands in until the full size is ready. Attachments are last in the page, and may not be read yet.
  async function loadFullSize(photo, preview) {
    const { link, attachment } = photo.dataset;
    if (attachment && document.readyState === "loading") {
      await new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
    }
    const full = preview.cloneNode();
    full.src = link ?? document.getElementById(attachment)?.value ?? preview.src;
    const isLoaded = await full.decode().then(() => true, () => false);
    if (!preview.isConnected) return;

    if (isLoaded) preview.replaceWith(full);
    const width = picture.querySelector("img").naturalWidth;
    shortfall = width < size.width ? `This copy is only ${width} pixels wide.` : "";
    if (link && !isLoaded) shortfall += " The full size is missing from the folder beside this page.";
    describeSize();
  }

  function describeSize() {
    part("size").textContent = `${size.width} × ${size.height} pixels, at ${Math.round(100 * scale())}%. ${shortfall}`;
  }

  function heatmapButton(heatmap) {
    const button = document.createElement("button");
    button.textContent = `Heatmap: ${heatmap.dataset.name}`;
    button.addEventListener("click", () => {
      heatmapIsOn = !heatmapIsOn || heatmapFinding !== heatmap.dataset.finding;
      heatmapFinding = heatmap.dataset.finding;
      drawHeatmap();
    });
    return button;
  }

  function drawHeatmap() {
    heatmaps().forEach((heatmap, index) => {
      const isShown = heatmapIsOn && heatmap.dataset.finding === heatmapFinding;
      heatmap.toggleAttribute("hidden", !isShown);
      part("heatmaps").children[index].ariaPressed = isShown;
    });
  }

  // Keeps what is at `point`, or else at the centre, where it is.
  function setZoom(wanted, point) {
    const frame = stage.getBoundingClientRect();
    const x = point?.clientX ?? frame.left + frame.width / 2;
    const y = point?.clientY ?? frame.top + frame.height / 2;
    const before = picture.getBoundingClientRect();

    zoom = wanted && Math.min(Math.max(wanted, Math.min(1, fitScale())), Math.max(MAX_SCALE, 2 * fitScale()));
    picture.style.width = `${Math.floor(size.width * scale())}px`;
    picture.style.height = `${Math.floor(size.height * scale())}px`;
    stage.classList.toggle("zoomed", scale() > fitScale());

    const after = picture.getBoundingClientRect();
    stage.scrollLeft += after.left + ((x - before.left) / before.width) * after.width - x;
    stage.scrollTop += after.top + ((y - before.top) / before.height) * after.height - y;
    describeSize();
  }

  const actions = {
    previous: () => show(position - 1),
    next: () => show(position + 1),
    close: () => dialog.close(),
    fit: () => setZoom(null),
    actualSize: () => setZoom(1),
    zoomIn: () => setZoom(scale() * ZOOM_STEP),
    zoomOut: () => setZoom(scale() / ZOOM_STEP),
    toggleZoom: (point) => setZoom(scale() > fitScale() ? null : Math.max(1, 2 * fitScale()), point),
    toggleHeatmap() {
      heatmapIsOn = !heatmapIsOn;
      drawHeatmap();
    },
    nextHeatmap() {
      const findings = heatmaps().map((heatmap) => heatmap.dataset.finding);
      heatmapFinding = findings[(findings.indexOf(heatmapFinding) + 1) % findings.length];
      heatmapIsOn = true;
      drawHeatmap();
    },
  };
  const KEYS = {
    arrowleft: "previous",
    arrowright: "next",
    k: "previous",
    j: "next",
    h: "toggleHeatmap",
    f: "nextHeatmap",
    z: "toggleZoom",
    "+": "zoomIn",
    "=": "zoomIn",
    "-": "zoomOut",
    0: "fit",
    1: "actualSize",
  };

  document.addEventListener("click", (event) => {
    const photo = event.target.closest(".photo");
    if (photo) open(photo);
    actions[event.target.closest("#viewer [data-action]")?.dataset.action]?.();
  });
  dialog.addEventListener("keydown", (event) => {
    const isPanning = event.key.startsWith("Arrow") && event.target.matches(".zoomed");
    const action = actions[KEYS[event.key.toLowerCase()]];
    if (!action || isPanning || isTaken(event)) return;
    event.preventDefault();
    action();
  });
  dialog.addEventListener("close", () => {
    if (dialog.open) return; // it has been opened again since
    picture.replaceChildren();
    photos[position].focus();
    if (history.state?.viewer) history.back();
  });
  addEventListener("popstate", () => {
    dialog.close();
    setTimeout(() => (history.scrollRestoration = "auto"));
  });
  addEventListener("resize", () => dialog.open && setZoom(zoom));

  // A finger scrolls the stage by itself; a mouse needs help.
  let dragged = 0;
  picture.addEventListener("pointerdown", (event) => {
    dragged = 0;
    picture.setPointerCapture(event.pointerId);
  });
  picture.addEventListener("pointermove", (event) => {
    if (event.pointerType !== "mouse" || !event.buttons) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    stage.scrollBy(-event.movementX, -event.movementY);
  });
  picture.addEventListener("click", (event) => dragged < DRAG_DISTANCE && actions.toggleZoom(event));
}
