// Wiring the two views together.

import { askForKey } from "./api.js";
import { $, reporting } from "./dom.js";
import { onFilterChange, refreshCameras } from "./filters.js";
import { showGallery, upload } from "./gallery.js";
import { choose, onPick } from "./picker.js";
import { setQuery, showSearch } from "./search.js";

const view = () => (location.hash === "#gallery" ? "gallery" : "search");
const show = () => (view() === "gallery" ? showGallery : showSearch)(actions);

async function refresh() {
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== view();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view()}`;
  await refreshCameras();
  await show();
}

const actions = {
  changed: reporting(refresh),
  searchFrom(crop) {
    location.hash = "#search";
    choose(crop, true);
  },
};

function take(files) {
  if (view() === "search") return choose(files[0]);
  $("#upload").image.files = files;
  $("#upload").camera_id.focus();
}

onPick(reporting((picture) => (setQuery(picture), show())));
onFilterChange(reporting(show));
onhashchange = actions.changed;
$("#change-key").onclick = reporting(() => askForKey().then(refresh));
$("#upload").onsubmit = reporting((event) => (event.preventDefault(), upload().finally(refresh)));

document.onpaste = ({ clipboardData }) => void (clipboardData.files.length && take(clipboardData.files));
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop" && event.dataTransfer.files.length) take(event.dataTransfer.files);
};

actions.changed();
