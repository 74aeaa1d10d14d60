// The filters that both views share, and the list of cameras.

import { call } from "./api.js";
import { $, counted, element } from "./dom.js";

const form = $("#filters");
const SEARCH_ONLY = ["group_by", "min_probability", "top_k", "expand"];
let stored = 0;

export const galleryIsEmpty = () => stored === 0;
export const asUtc = (local) => new Date(local).toISOString();

// As pairs of a name and a value.
export function filters(searching) {
  return [...new FormData(form)]
    .filter(([name, value]) => value.trim() && (searching || !SEARCH_ONLY.includes(name)))
    .map(([name, value]) => [name, ["since", "until"].includes(name) ? asUtc(value) : value]);
}

export function onFilterChange(react) {
  const changed = () => {
    const count = filters(true).filter(([name]) => name !== "top_k").length;
    $("#active-filters").textContent = count ? ` (${count} set)` : "";
    react();
  };
  form.onchange = changed;
  form.onreset = () => setTimeout(changed);
  form.onsubmit = (event) => event.preventDefault();
}

export async function refreshCameras() {
  const stats = await call("GET", "stats");
  const chosen = new FormData(form).getAll("cameras");
  const counts = new Map([...chosen.map((name) => [name, 0]), ...stats.cameras.map((c) => [c.camera_id, c.count])]);
  const names = [...counts.keys()].sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
  stored = stats.count;
  $("#count").textContent = `${counted(stored, "crop")}, ${counted(stats.cameras.length, "camera")}`;
  $("#camera-names").replaceChildren(...names.map((value) => element("option", { value })));
  $("#cameras").replaceChildren(
    ...names.map((value) =>
      element(
        "label",
        { className: "choice" },
        element("input", { type: "checkbox", name: "cameras", value, checked: chosen.includes(value) }),
        value,
        element("span", { className: "quiet" }, counts.get(value).toLocaleString()),
      ),
    ),
  );
}

$("#filtering").open = matchMedia("(min-width: 46rem)").matches;
