// One crop: what is known of it, how it aligns with the query, and what can be done with it.

import { call, cropPath, form } from "./api.js";
import { $, drawing, element, percent, reporting, when } from "./dom.js";

const dialog = $("#detail"), problem = $("#detail .problem"), labelling = $("#labelling");
const WIDTH = 96, HEIGHT = 192, GAP = 4, BETWEEN = 80;
let current, addresses = [];

// `actions` has `searchFrom(blob)` and `changed()`. `query` is the picture that was searched with, if any.
export const showDetail = reporting(async (record, actions, query) => {
  const opened = (current = { ...record });
  const attempt = (work) => reporting(work, problem);
  $("#detail-title").textContent = `Seen by ${record.camera_id}`;
  $("#alignment").replaceChildren();
  $("#detail figcaption").textContent = "";
  showFacts(record);
  labelling.person_id.value = record.person_id ?? "";
  const stored = call("GET", `${cropPath(record)}/image`);

  labelling.onsubmit = attempt(async (event) => {
    event.preventDefault();
    await call("PATCH", cropPath(record), { json: { person_id: labelling.person_id.value.trim() || null } });
    dialog.close();
    actions.changed();
  });
  $("#erase").onclick = attempt(async () => {
    if (!confirm("Erase this crop for good?")) return;
    await call("DELETE", cropPath(record));
    dialog.close();
    actions.changed();
  });
  $("#search-again").onclick = attempt(async () => {
    actions.searchFrom(await stored);
    dialog.close();
  });
  dialog.showModal();

  const crop = await stored;
  const comparison = query && (await call("POST", "compare", { body: form([["image", query], ["image", crop]]) }));
  if (current !== opened) return;
  addresses.forEach((address) => URL.revokeObjectURL(address));
  addresses = [query, crop].filter(Boolean).map((blob) => URL.createObjectURL(blob));
  $("#alignment").replaceChildren(comparison ? aligned(comparison.path) : alone());
  if (comparison) $("#detail figcaption").textContent = "Each line joins two parts that were compared, on the cheapest path from head to foot.";
}, problem);

function showFacts(record) {
  const facts = {
    Probability: typeof record.match_probability === "number" && percent(record.match_probability),
    Distance: "distance" in record && `${record.distance.toFixed(2)} (global ${record.global_distance.toFixed(2)}, aligned ${record.local_distance.toFixed(2)})`,
    Time: when(record.captured_at),
    Track: record.track_id,
    Id: record.id,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  $("#facts").replaceChildren(...known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

function alone() {
  return drawing("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The crop" }, drawing("image", { href: addresses[0], width: WIDTH, height: HEIGHT }));
}

function aligned(path) {
  const parts = path.at(-1)[0] + 1, height = HEIGHT / parts;
  const top = (part) => 14 + part * (height + GAP);
  const column = (href, side) => {
    const x = side * (WIDTH + BETWEEN);
    const stripes = Array.from({ length: parts }, (_, part) =>
      drawing(
        "svg",
        { class: "part", x, y: top(part), width: WIDTH, height, viewBox: `0 ${part * height} ${WIDTH} ${height}` },
        drawing("image", { href, width: WIDTH, height: HEIGHT, preserveAspectRatio: "none" }),
      ),
    );
    return [drawing("text", { x: x + WIDTH / 2, y: 9 }, side ? "Result" : "Query"), ...stripes];
  };
  const lines = path.map(([left, right]) =>
    drawing("line", { x1: WIDTH + 3, y1: top(left) + height / 2, x2: WIDTH + BETWEEN - 3, y2: top(right) + height / 2 }),
  );
  const attributes = { viewBox: `0 0 ${2 * WIDTH + BETWEEN} ${top(parts)}`, role: "img", "aria-label": "How the parts align" };
  return drawing("svg", attributes, ...addresses.flatMap(column), ...lines);
}
