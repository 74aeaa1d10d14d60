// The search view.

import { call, form } from "./api.js";
import { card } from "./cards.js";
import { showDetail } from "./detail.js";
import { $, counted, isLikely } from "./dom.js";
import { filters, galleryIsEmpty } from "./filters.js";
import { showTimeline } from "./timeline.js";

let query, running;

export function setQuery(picture) {
  query = picture;
}

export async function showSearch(actions) {
  running?.abort();
  const { signal } = (running = new AbortController());
  const asked = query, open = (match) => showDetail(match, actions, asked);
  const show = (status, matches = []) => {
    $("#search-status").textContent = status;
    $("#results").replaceChildren(...matches.map((match) => card(match, open)));
    showTimeline(matches, open);
  };
  if (!asked) return show(galleryIsEmpty() ? EMPTY : query === null ? "Drag a box round the person to search." : "Give a picture of someone, to see where else they were seen.");
  show("Searching…");
  try {
    const { results } = await call("POST", "query", { body: form([["image", asked], ...filters(true)]), signal });
    show(summary(results), results);
  } catch (error) {
    if (!signal.aborted) show("");
    throw error;
  }
}

const EMPTY = "The gallery is empty. Add crops under Gallery, or with fusereid index.";

function summary(matches) {
  if (!matches.length) return galleryIsEmpty() ? EMPTY : "No crop meets these filters.";
  const likely = matches.filter(isLikely).length;
  const verdict = likely ? `${likely} likely to be this person` : "none likely to be this person";
  return `${counted(matches.length, "result")}${matches[0].match_probability === null ? "" : `, ${verdict}`}. A match is a lead to check, not an identification.`;
}
