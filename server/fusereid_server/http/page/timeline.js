// A line for each camera, with a dot for each result. Likely matches are filled in.

import { score } from "./cards.js";
import { $, element, isLikely, when } from "./dom.js";

export function showTimeline(matches, open) {
  const timeline = $("#timeline");
  timeline.hidden = !matches.length;
  if (timeline.hidden) return timeline.replaceChildren();
  const times = matches.map((match) => Date.parse(match.captured_at));
  const first = Math.min(...times), last = Math.max(...times);
  const tracks = new Map([...new Set(matches.map((match) => match.camera_id))].sort().map((name) => [name, element("div", { className: "track" })]));
  matches.forEach((match, place) => {
    const title = `${match.camera_id}, ${when(match.captured_at)}, ${score(match)}`;
    // The cards below are the same results, so the keyboard passes over the dots.
    const dot = element("button", { title, tabIndex: -1, className: isLikely(match) ? "likely" : "", onclick: () => open(match) });
    dot.style.left = `${last > first ? (100 * (times[place] - first)) / (last - first) : 50}%`;
    tracks.get(match.camera_id).prepend(dot);
  });
  const lane = (name, content) => element("div", { className: "lane" }, element("span", { title: name }, name), content);
  const ends = element("div", { className: "ends quiet" }, ...[first, last].map((time) => element("span", {}, when(time))));
  timeline.replaceChildren(...[...tracks].map((pair) => lane(...pair)), lane("", ends));
}
