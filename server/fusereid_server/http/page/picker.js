// The picture to search with, and the box round the person in it. A box is in shares of the picture's sides.

import { $ } from "./dom.js";

const frame = $("#frame"), image = $("#frame img"), outline = $("#box");
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEP = 0.02;
const within = (value, low, high) => Math.min(high, Math.max(low, value));
let file, box, anchor, picked;

export function onPick(react) {
  picked = react;
}

// A frame waits for its box. Anything upright is taken to be one person, and is searched for at once.
export async function choose(chosen, isCrop = false) {
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL((file = chosen));
  const shown = await image.decode().then(() => true, () => false);
  if (file !== chosen) return;
  const wide = shown && !isCrop && image.naturalWidth > image.naturalHeight;
  frame.hidden = $("#whole").hidden = !shown;
  $("#picker").classList.toggle("wide", wide);
  $("#hint").textContent = shown
    ? "Drag a box round the person. With the keyboard: arrows move it, Shift and arrows size it, Enter searches."
    : "This browser cannot show that file, so it is sent whole.";
  draw(null);
  picked(wide ? null : file);
}

function draw(next) {
  outline.hidden = !(box = next);
  for (const [side, share] of Object.entries(box ?? {})) outline.style[side] = `${100 * share}%`;
}

// Only the box leaves the browser, so the other people in a frame are not sent.
function cut() {
  const across = image.naturalWidth, down = image.naturalHeight;
  const [left, top, width, height] = [box.left * across, box.top * down, box.width * across, box.height * down].map(Math.round);
  if (width < 4 || height < 4) return draw(null);
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").drawImage(image, -left, -top);
  canvas.convertToBlob().then(picked);
}

function place(event) {
  const { left, top, width, height } = image.getBoundingClientRect();
  return [within((event.clientX - left) / width, 0, 1), within((event.clientY - top) / height, 0, 1)];
}

frame.onpointerdown = (event) => {
  frame.setPointerCapture(event.pointerId);
  anchor = place(event);
};

frame.onpointermove = (event) => {
  if (!anchor) return;
  const [x, y] = place(event), [fromX, fromY] = anchor;
  draw({ left: Math.min(x, fromX), top: Math.min(y, fromY), width: Math.abs(x - fromX), height: Math.abs(y - fromY) });
};

frame.onpointerup = frame.onpointercancel = () => {
  if (anchor && box) cut();
  anchor = null;
};

frame.onkeydown = (event) => {
  if (event.key === "Enter") return box ? cut() : picked(file);
  if (!(event.key in ARROWS)) return;
  event.preventDefault();
  const [x, y] = ARROWS[event.key].map((sign) => sign * STEP);
  const { left, top, width, height } = box ?? { left: 0.4, top: 0.2, width: 0.2, height: 0.6 };
  draw(
    event.shiftKey
      ? { left, top, width: within(width + x, STEP, 1 - left), height: within(height + y, STEP, 1 - top) }
      : { left: within(left + x, 0, 1 - width), top: within(top + y, 0, 1 - height), width, height },
  );
};

$("#whole").onclick = () => {
  draw(null);
  picked(file);
};

$("#query-file").onchange = ({ target }) => {
  if (target.files.length) choose(target.files[0]);
  target.value = "";
};
