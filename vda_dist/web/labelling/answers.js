// What the labelling page and the review page share: the list's state, and saving and undoing answers.
// Each page defines show(id), which shows one item, or the last screen for null.
"use strict";
const element = (id) => document.getElementById(id);
const video = element("video");
const CODEC = video.canPlayType('video/mp4; codecs="avc1.64001F"') ? "h264" : "vp9";
const SERVER_GONE = "The server does not answer. Run vda label again, and open the address that it prints. Every earlier answer is saved.";
const WRONG_TOKEN = "This address has no token, or that of an earlier command. Open the whole address that vda label has printed.";
let undoStack = [];  // For each change: the item that it was made to, and the request that takes it back
let state;
let currentId = null;
let isSaving = false;

const itemOf = (id) => state.items.find((item) => item.id === id);
const isOpen = (item) => !item.label && !item.skipped;
const currentIndex = () => itemOf(currentId) ? state.items.indexOf(itemOf(currentId)) : state.items.length;

function clock(time) {
  const tenths = Math.round(10 * time);
  const hours = Math.floor(tenths / 36000);
  const minutes = String(Math.floor(tenths / 600) % 60);
  const seconds = (tenths % 600 / 10).toFixed(1).padStart(4, "0");
  return hours ? `${hours}:${minutes.padStart(2, "0")}:${seconds}` : `${minutes}:${seconds}`;
}

function describe(item) {
  const times = item.span ? `, from ${clock(item.span.start)} to ${clock(item.span.end)}` : "";
  const answer = item.label ? ` (labelled ${item.label})` : item.skipped ? " (skipped)" : "";
  return `${state.items.indexOf(item) + 1} of ${state.items.length}: ${item.path}${times}${answer}`;
}

function say(text, failed = false) {
  element("status").textContent = text;
  element("status").className = failed ? "failed" : "";
}

async function ask(address, options = {}) {
  const headers = { ...options.headers, Authorization: `Bearer ${encodeURIComponent(location.hash.slice(1))}` };
  const response = await fetch(address, { ...options, headers }).catch(() => { throw new Error(SERVER_GONE); });
  if (response.ok) return response;
  if (response.status === 401) throw new Error(WRONG_TOKEN);
  const refusal = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(refusal.detail), { status: response.status });
}

function nextOpen() {
  const after = currentIndex() + 1;
  return [...state.items.slice(after), ...state.items.slice(0, after)].find(isOpen)?.id ?? null;
}

function showProgress() {
  const total = state.items.length;
  const labelled = state.items.filter((listed) => listed.label).length;
  const open = state.items.filter(isOpen).length;
  element("count").textContent = `${labelled} labelled, ${total - labelled - open} skipped, ${open} to go`;
  Object.assign(element("progress"), { max: total || 1, value: total - open });
  element("file").textContent = `Answers are saved in ${state.file}`;
  element("notes").textContent = state.notes.join(" ");
  element("command").textContent = state.command;
}

// The page moves on only once the server has saved the change. `id` is the item that it is made to, if that exists.
async function save(id, address, change, afterwards) {
  if (isSaving) return;
  isSaving = true;
  say("Saving…");
  try {
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(change) };
    state = await (await ask(address, request)).json();
    afterwards();
  } catch (error) {
    if (error.status === 404 || error.status === 409) {  // Something else has changed the row.
      undoStack = undoStack.filter(({ item }) => item.id !== id);
      await load(id);
    }
    say(`Not saved. ${error.message}`, true);
  } finally {
    isSaving = false;
  }
}

function answer(label, skipped = false) {
  const item = itemOf(currentId);
  if (!item || isSaving) return;
  if (skipped && item.label) return show(nextOpen());  // Passing over an answer must not erase it.
  const address = `items/${item.id}`;
  save(item.id, address, { label, skipped, was: item.label }, () => {
    undoStack.push({ item, address, change: { label: item.label, skipped: item.skipped, was: label } });
    say(`Saved: ${item.path} is ${label || "skipped"}.`);
    show(nextOpen());
  });
}

function undo() {
  if (isSaving) return;
  if (!undoStack.length) return move(-1);
  const { item, address, change } = undoStack.at(-1);
  save(item.id, address, change, () => {
    undoStack.pop();
    say(`Undone: the answer for ${item.path}.`);
    showOrNextOpen(item.id);
  });
}

function move(by) {
  if (!isSaving) showOrNextOpen(state.items[Math.max(currentIndex() + by, 0)]?.id);
}

function showOrNextOpen(id) {
  show((itemOf(id) ?? state.items.find(isOpen))?.id ?? null);
}

async function load(id) {
  try {
    state = await (await ask("state")).json();
    showOrNextOpen(id);
  } catch (error) {
    say(error.message, true);
  }
}

// The address of a later command differs only in its token, for which a browser would not load the page again.
window.onhashchange = () => location.reload();
element("skip").onclick = () => answer("", true);
element("undo").onclick = undo;
element("previous").onclick = () => move(-1);
element("next").onclick = () => move(1);
