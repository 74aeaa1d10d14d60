// The gallery view: browsing, and adding crops.

import { call, form } from "./api.js";
import { card } from "./cards.js";
import { showDetail } from "./detail.js";
import { $, counted, reporting } from "./dom.js";
import { asUtc, filters, galleryIsEmpty } from "./filters.js";

const PAGE = 60, BATCH = 16;
let running;

export async function showGallery(actions, after = null) {
  running?.abort();
  const { signal } = (running = new AbortController());
  const asked = new URLSearchParams([...filters(false), ["limit", PAGE], ["after", after ?? 0]]);
  if (!after) $("#stored").replaceChildren();
  $("#more").hidden = true;
  const page = await call("GET", `gallery?${asked}`, { signal });
  $("#stored").append(...page.items.map((record) => card(record, () => showDetail(record, actions))));
  const none = galleryIsEmpty() ? "The gallery is empty. Add some crops to begin." : "No crop meets these filters.";
  $("#gallery-status").textContent = page.total ? `${counted(page.total, "crop")}, in order of arrival.` : none;
  $("#more").hidden = !page.next;
  $("#more").onclick = reporting(() => showGallery(actions, page.next));
}

// A file that the server cannot read is named and passed over.
export async function upload() {
  const fields = $("#upload"), waiting = [...fields.image.files], faults = [];
  const time = fields.captured_at.value;
  const common = [["camera_id", fields.camera_id.value], ["person_id", fields.person_id.value.trim()], ["captured_at", time && asUtc(time)]];
  let added = 0;
  fields.querySelector("button").disabled = true;
  try {
    while (waiting.length) {
      const batch = waiting.slice(0, BATCH);
      try {
        await call("POST", "gallery", { body: form([...batch.map((file) => ["image", file]), ...common]) });
        added += waiting.splice(0, BATCH).length;
      } catch (error) {
        if (!error.image) throw error;
        faults.push(error.message.replace(/^image \d+ /, "Passed over "));
        waiting.splice(error.image.index, 1);
      }
      $("#uploaded").textContent = [`Added ${counted(added, "crop")}`, ...faults].join(". ");
    }
  } finally {
    // What is left stays chosen, so that trying again adds nothing twice.
    const left = new DataTransfer();
    waiting.forEach((file) => left.items.add(file));
    fields.image.files = left.files;
    fields.querySelector("button").disabled = false;
  }
}
