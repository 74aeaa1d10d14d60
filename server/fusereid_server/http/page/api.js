// Calls to the server, and asking for the key when it wants one.

import { $ } from "./dom.js";

const dialog = $("#key-entry");
let asking = null;

export async function call(method, path, { body, json, signal } = {}) {
  for (;;) {
    const key = sessionStorage.getItem("key");
    const headers = { ...(key && { Authorization: `Bearer ${key}` }), ...(json && { "Content-Type": "application/json" }) };
    const reply = await fetch(path, { method, headers, signal, body: json ? JSON.stringify(json) : body }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The server cannot be reached. Is it running?");
    });
    if (reply.ok) return reply.headers.get("Content-Type").startsWith("image/") ? reply.blob() : reply.json();
    if (reply.status !== 401) {
      const problem = await reply.json().catch(() => ({ message: `The server answered ${reply.status}.` }));
      throw Object.assign(new Error(problem.message), { image: problem.image });
    }
    if (key === sessionStorage.getItem("key")) await askForKey(key ? "That key was not accepted." : "");
  }
}

export function askForKey(complaint = "") {
  asking ??= new Promise((resolve, reject) => {
    const form = dialog.querySelector("form");
    const complain = (text) => (dialog.querySelector(".problem").textContent = text);
    $("#change-key").hidden = false;
    form.reset();
    complain(complaint);
    form.onsubmit = (event) => {
      event.preventDefault();
      const key = form.key.value.trim();
      if (!/^[!-~]+$/.test(key)) return complain("A key has no spaces or accents.");
      sessionStorage.setItem("key", key);
      dialog.close();
      resolve();
    };
    dialog.oncancel = () => reject(new Error("This server needs an API key. Press Key to enter one."));
    dialog.showModal();
  }).finally(() => (asking = null));
  return asking;
}

export function form(fields) {
  const made = new FormData();
  for (const [name, value] of fields) made.append(name, value);
  return made;
}

export const cropPath = (record) => `gallery/${encodeURIComponent(record.id)}`;

$("#change-key").hidden = !sessionStorage.getItem("key");
