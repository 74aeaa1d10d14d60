// Thumbnails. A crop is fetched with the key, which an <img> could not send, and only once it is in sight.

import { call, cropPath } from "./api.js";
import { element, isLikely, percent, when } from "./dom.js";

const loads = new WeakMap();
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      loads.get(target)();
    }
  },
  { rootMargin: "400px" },
);

function thumbnail(record) {
  const image = element("img", { alt: "" });
  const failed = () => (image.alt = "No preview");
  image.onload = () => URL.revokeObjectURL(image.src);
  image.onerror = failed;
  loads.set(image, () => call("GET", `${cropPath(record)}/image`).then((blob) => (image.src = URL.createObjectURL(blob)), failed));
  watcher.observe(image);
  return image;
}

export function score(match) {
  return match.match_probability === null ? `distance ${match.distance.toFixed(2)}` : percent(match.match_probability);
}

export function card(record, open) {
  const button = element("button", { type: "button", onclick: () => open(record) }, thumbnail(record));
  if ("distance" in record) button.append(element("strong", { className: isLikely(record) ? "likely" : "" }, score(record)));
  button.append(element("span", { title: record.camera_id }, record.camera_id));
  if (record.person_id) button.append(element("span", { title: record.person_id }, record.person_id));
  button.append(element("span", { className: "quiet" }, when(record.captured_at)));
  return element("li", {}, button);
}
