// Draws the state. Names come from users, so they reach the page only as text nodes.
import * as store from "./store.js?token=$TOKEN";
import { isNew, matches, shortcut } from "./search.js?token=$TOKEN";

const { state } = store;
const IDLE_SECONDS = 10;
const REPEAT_MS = 400;
export const $ = (id) => document.getElementById(id);
const cards = new Map(), drawn = new Map();
let pressedAt = -Infinity;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A second click or tap on its heels would label a picture that nobody has seen yet.
export const once = (action) => (event) => {
  const isPointer = event.detail > 0, isRepeat = isPointer && (event.detail > 1 || event.timeStamp - pressedAt < REPEAT_MS);
  if (isPointer) pressedAt = event.timeStamp;
  if (!isRepeat) action();
};

// Rebuilding a part would take the focus from it, so that is done only when what it shows has changed.
function part(id, key, build) {
  if (drawn.get(id) === key) return false;
  drawn.set(id, key);
  const place = [...$(id).children].indexOf(document.activeElement);
  $(id).replaceChildren(...build());
  $(id).children[place]?.focus();
  return true;
}

const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;
const time = (seconds) => new Date(1000 * seconds).toLocaleTimeString();
const day = (seconds) => new Date(1000 * seconds).toLocaleDateString(undefined, { dateStyle: "full" });
const length = (seconds) => (seconds < 120 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`);

function caption(item) {
  const given = store.labelOf(item.id);
  if (given !== null) return !item.answered || given === item.answered ? `✓ ${given}` : `${given} (was ${item.answered})`;
  if (!item.answered) return "no label";
  return `${item.answered}${item.confidence == null ? "" : ` · ${Math.round(100 * item.confidence)}%`}${item.unknown ? ", unknown" : ""}`;
}

function detail(item) {
  const when = item.start == null ? "" : `${time(item.start)}, ${item.end == null ? "going on" : length(item.end - item.start)}`;
  return [when, !state.camera && item.camera].filter(Boolean).join(" · ");
}

function card(item) {
  const image = element("img", { loading: "lazy", alt: "", onerror: (event) => (event.target.style.visibility = "hidden"), src: store.address("picture", { id: item.id }) });
  const made = element("figure", { onclick: (event) => store.pick(item, event.shiftKey || event.ctrlKey || event.metaKey) },
    image, element("figcaption", {}, element("span"), element("small", {}, detail(item))));
  made.dataset.id = item.id;
  cards.set(item, made);
  return made;
}

function grid() {
  cards.clear();
  let today;
  const parts = state.groups.flatMap((group) => [
    group.title && element("header", {}, element("h2", {}, group.title),
      element("button", { onclick: () => store.selectGroup(group) }, `Select all ${group.items.length}`)),
    ...group.items.flatMap((item) => [
      item.start != null && today !== (today = day(item.start)) && element("header", {}, element("h2", {}, today)),
      card(item),
    ]),
  ]).filter(Boolean);
  return parts.length ? parts : [element("p", {}, "Nothing here yet. Pictures appear as they come.")];
}

function cameraLines(camera) {
  const isIdle = !(camera.idle_seconds !== null && camera.idle_seconds < IDLE_SECONDS);
  const now = isIdle ? "no frames now" : camera.label ?? "no steady label";
  return { name: camera.name, now, kind: camera.trusted === false ? "untrusted" : isIdle ? "idle" : "", notes: [camera.health, camera.labels_effect].map(sentence) };
}

function drawHeader() {
  const { server, view, camera, connection, outbox } = state;
  part("views", JSON.stringify([server.views, view]), () => Object.entries(server.views).map(([name, title]) =>
    element("button", { ariaPressed: name === view, onclick: () => store.load({ view: name }) }, title)));
  const cameras = server.cameras.map(cameraLines);
  part("cameras", JSON.stringify([cameras, camera]), () => cameras.map(({ name, now, kind, notes }) =>
    element("button", { className: kind, ariaPressed: name === camera, title: "Show only this camera", onclick: () => store.load({ camera: name === camera ? "" : name }) },
      element("span", {}, element("b", {}, name), ` · ${now}`), ...notes.map((note) => note && element("small", {}, note)))));
  $("summary").textContent = [...server.problems.map((each) => `Problem: ${each}.`), server.summary].join("\n").trim();
  Object.assign($("export"), { hidden: !server.exported, textContent: `Export ${server.exported} labels` });
  const waiting = outbox.length ? ` ${outbox.length} of your changes will be saved when it is back.` : "";
  const down = `${server.isFolder ? "edgetailor review" : "The daemon"} is not answering.${waiting}`;
  Object.assign($("connection"), { hidden: connection === "up", className: connection, textContent: connection === "down" ? down : "It is back." });
}

function drawList() {
  part("grid", state.groups.length ? state.groups : null, grid);
  const selected = new Set(state.selected), unsaved = new Set(state.outbox.map((each) => each.id));
  for (const [item, made] of cards) {
    const given = store.labelOf(item.id), kind = given === null ? "" : (item.answered ?? given) === given ? "confirmed" : "corrected";
    made.className = [kind, selected.has(item.id) && "chosen", unsaved.has(item.id) && "unsaved"].filter(Boolean).join(" ");
    made.querySelector("span").textContent = caption(item);
  }
  // As much as possible of a group should be seen before it is labelled.
  const block = selected.size > 1 && cards.keys().next().value?.id !== state.selected[0] ? "start" : "nearest";
  if (drawn.get("first chosen") !== state.selected[0]) document.querySelector(".chosen")?.scrollIntoView({ block });
  drawn.set("first chosen", state.selected[0]);
  $("more").hidden = !state.next;
}

function drawPanel() {
  const chosen = store.selection(), classes = store.classes(), typed = state.typed.trim(), [first] = chosen;
  const source = first && store.address("picture", { id: first.id });
  if (!source) $("large").removeAttribute("src");
  else if ($("large").getAttribute("src") !== source) $("large").src = source;
  $("answer").textContent = chosen.length > 1 ? `${chosen.length} selected. Tap one to leave it out.` : first ? caption(first) : "Choose a picture.";
  Object.assign($("confirm"), { textContent: chosen.length > 1 ? "Confirm all" : "Confirm", disabled: !chosen.some((item) => item.answered) });
  $("remove").disabled = !chosen.some((item) => store.labelOf(item.id) !== null);
  $("undo").disabled = !store.canUndo();
  if ($("search").value !== state.typed) $("search").value = state.typed;
  part("keys", JSON.stringify([classes, typed]), () => [
    ...matches(classes, typed).map((name, place) => element("button", { className: typed && !place ? "first" : "", onclick: once(() => store.label(name)) },
      !typed && shortcut(classes, name) && shortcut(classes, name) !== name && element("kbd", {}, shortcut(classes, name)), name)),
    isNew(classes, typed) && element("button", { className: "new", onclick: once(() => store.label(typed)) }, `+ New class “${typed}”`),
  ].filter(Boolean));
  const saving = state.outbox.length ? ` Saving ${state.outbox.length}…` : "";
  Object.assign($("message"), { textContent: state.message.text + saving, className: state.message.failed ? "failed" : "" });
}

export function draw() {
  drawHeader();
  drawList();
  drawPanel();
}
