// One photograph, which a mouse, fingers or keys can zoom and move, and its heatmap.
import { RETRY_AFTER, element, pause } from "./review-parts.js";

const MAX_SCALE = 4; // screen pixels for each of the photograph's
const DRAG_DISTANCE = 5; // pixels, past which a click is a drag
const DRAWING = "0 0 4000 4000";
const SVG = "http://www.w3.org/2000/svg";

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// The photograph starts to load at once, so a viewer that is made ahead of time is ready when it is shown.
export function makeViewer(url, description) {
  const image = element("img", { alt: description, draggable: false });
  const heat = document.createElementNS(SVG, "svg");
  heat.setAttribute("viewBox", DRAWING);
  heat.setAttribute("preserveAspectRatio", "none");
  heat.classList.add("heat");
  const picture = element("div", { className: "picture", hidden: true }, image, heat);
  const note = element("p", { className: "muted" }, "Loading…");
  const stage = element("div", { className: "stage" }, picture, note);

  let zoom = 1; // times the size that fits
  let centre = { x: 0.5, y: 0.5 }; // what is in the middle of the stage, as shares of the picture
  let isClosed = false;

  const fitScale = () => Math.min(stage.clientWidth / image.naturalWidth, stage.clientHeight / image.naturalHeight);
  const size = () => ({ x: image.naturalWidth * fitScale() * zoom, y: image.naturalHeight * fitScale() * zoom });

  async function load() {
    while (!isClosed) {
      image.src = url;
      if (await image.decode().then(() => true, () => image.naturalWidth > 0)) {
        picture.hidden = false;
        note.remove();
        return draw();
      }
      note.textContent = "This photograph has not come. Trying again…";
      await pause(RETRY_AFTER);
    }
  }

  function draw() {
    if (picture.hidden || !stage.clientWidth || !stage.clientHeight) return;
    const { x: width, y: height } = size();
    const margin = { x: Math.min(0.5, stage.clientWidth / width / 2), y: Math.min(0.5, stage.clientHeight / height / 2) };
    centre = { x: clamp(centre.x, margin.x, 1 - margin.x), y: clamp(centre.y, margin.y, 1 - margin.y) };
    picture.style.width = `${width}px`;
    picture.style.height = `${height}px`;
    picture.style.left = `${stage.clientWidth / 2 - centre.x * width}px`;
    picture.style.top = `${stage.clientHeight / 2 - centre.y * height}px`;
    stage.classList.toggle("zoomed", zoom > 1);
  }

  // Moves the picture by some pixels, and enlarges it around `point` or else around the middle.
  function change(factor, right = 0, down = 0, point = null) {
    if (picture.hidden || !stage.clientWidth || !stage.clientHeight) return;
    const frame = stage.getBoundingClientRect();
    const x = point ? point.clientX - frame.left - frame.width / 2 : 0;
    const y = point ? point.clientY - frame.top - frame.height / 2 : 0;
    const before = size();
    zoom = clamp(zoom * factor, 1, Math.max(MAX_SCALE / fitScale(), 3));
    const after = size();
    centre.x += (x - right) / before.x - x / after.x;
    centre.y += (y - down) / before.y - y / after.y;
    draw();
  }

  const toggleZoom = (point) => change(zoom > 1 ? 0 : 3, 0, 0, point);

  function drawHeatmap(lines = []) {
    heat.replaceChildren();
    for (const { colour, width, path } of lines) {
      const line = heat.appendChild(document.createElementNS(SVG, "path"));
      line.setAttribute("d", path);
      line.setAttribute("stroke", `rgb(${colour.join(" ")})`);
      line.setAttribute("stroke-width", 1.25 * width);
    }
  }

  const resizing = new ResizeObserver(draw);
  resizing.observe(stage);
  followPointers(stage, change);
  stage.addEventListener("dblclick", toggleZoom);
  load();
  return {
    stage,
    change,
    toggleZoom,
    drawHeatmap,
    isLoaded: () => !picture.hidden,
    isZoomed: () => zoom > 1,
    close() {
      isClosed = true;
      resizing.disconnect();
    },
  };
}

// One pointer drags, two pinch, and the wheel zooms.
function followPointers(stage, change) {
  const pointers = new Map();
  const distance = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1;
  let dragged = 0;

  // To move the other eye's picture is not to turn to it, or the next key would grade the wrong one.
  stage.addEventListener("click", (event) => dragged > DRAG_DISTANCE && event.stopPropagation());
  stage.addEventListener("pointerdown", (event) => {
    dragged = 0;
    pointers.set(event.pointerId, event);
    stage.setPointerCapture(event.pointerId);
  });
  stage.addEventListener("pointermove", (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const other = [...pointers.values()].find((pointer) => pointer !== last);
    pointers.set(event.pointerId, event);
    const right = event.clientX - last.clientX;
    const down = event.clientY - last.clientY;
    dragged += Math.hypot(right, down);
    if (!other) return change(1, right, down);
    const middle = { clientX: (event.clientX + other.clientX) / 2, clientY: (event.clientY + other.clientY) / 2 };
    change(distance(event, other) / distance(last, other), right / 2, down / 2, middle);
  });
  for (const end of ["pointerup", "pointercancel"]) {
    stage.addEventListener(end, (event) => pointers.delete(event.pointerId));
  }
  // After a flick Chromium would begin to scroll unseen, and would spend the next tap on stopping that.
  stage.addEventListener("touchmove", (event) => event.preventDefault());
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    change(Math.exp(-clamp(event.deltaY, -100, 100) / 400), 0, 0, event);
  });
}
