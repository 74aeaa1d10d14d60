// Building elements. Children that are strings become text, so a user's names are never read as markup.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function drawing(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// An event handler that shows its failure in `place`.
export function reporting(work, place = $("#problem")) {
  return async (...given) => {
    place.textContent = "";
    try {
      await work(...given);
    } catch (error) {
      if (error.name !== "AbortError") place.textContent = error.message;
    }
  };
}

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
// A lead is never shown as a certainty.
export const percent = (chance) => (chance > 0.99 ? ">99%" : chance < 0.01 ? "<1%" : `${Math.round(100 * chance)}%`);
export const isLikely = (match) => match.match_probability >= 0.5;
