// All that the page knows. A label is bound to its picture at the moment it is given, and waits in the outbox, in
// order, until the server has it. So nothing that the server does, or fails to do, can move it to another picture.
const RETRY_MS = 1000;
const token = new URLSearchParams(location.search).get("token");
const OUTBOX = `outbox ${token}`;

export const state = {
  server: { views: {}, classes: [], cameras: [], problems: [], summary: "" },
  connection: "up", // or "down", or "back"
  view: "",
  camera: "",
  groups: [],
  next: "",
  selected: [], // ids
  saved: new Map(), // each id's label on the server
  outbox: JSON.parse(sessionStorage.getItem(OUTBOX) ?? "[]"),
  history: [], // for each action, its items and their labels before it
  typed: "",
  message: { text: "" },
};

let changed = () => {}, sending = false, loads = 0;
const addedClasses = new Set();
const pause = (ms) => new Promise((done) => setTimeout(done, ms));
class Refusal extends Error {}

export const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token })}`;
export const items = () => state.groups.flatMap((group) => group.items);
export const selection = () => items().filter((item) => state.selected.includes(item.id));
export const labelOf = (id) => (state.outbox.findLast((each) => each.id === id) ?? { label: state.saved.get(id) }).label ?? null;
export const classes = () => [...new Set([...state.server.classes, ...addedClasses])];

export function start(listener) {
  changed = listener;
  send();
  watch();
}

export function update(changes) {
  Object.assign(state, changes);
  changed();
}

async function ask(path, query, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(address(path, query), options).catch(() => null);
  if (!response || response.status === 503) {
    update({ connection: "down" });
    throw new Error("There is no answer.");
  }
  if (state.connection === "down") {
    update({ connection: "back" });
    setTimeout(() => state.connection === "back" && update({ connection: "up" }), 4000);
  }
  if (!response.ok) throw new Refusal(await response.text());
  return response.json();
}

const report = (error) => error instanceof Refusal && update({ message: { text: error.message, failed: true } });

async function watch() {
  for (; ; await pause(RETRY_MS)) {
    if (document.hidden) continue;
    try {
      const server = await ask("state");
      for (const name of server.classes) addedClasses.delete(name);
      update({ server, view: state.view || Object.keys(server.views)[0] });
      // A list that is being worked on never changes by itself.
      if (!items().length) await load();
    } catch (error) {
      report(error);
    }
  }
}

export async function load({ view = state.view, camera = state.camera, after = "" } = {}) {
  const ticket = ++loads;
  if (view !== state.view || camera !== state.camera) update({ view, camera, groups: [], selected: [], next: "" });
  const pending = new Set(state.outbox.map((each) => each.id));
  const reply = await ask("items", { view, camera, after }).catch(report);
  if (!reply || ticket !== loads) return;
  const groups = reply.groups.filter((group) => group.items.length);
  const touched = after ? state.history.flat().map(([item]) => item.id) : [];
  for (const item of groups.flatMap((group) => group.items)) {
    if (!pending.has(item.id) && !touched.includes(item.id)) state.saved.set(item.id, item.label);
  }
  if (after) return update({ groups: [...state.groups, ...groups], next: reply.next });
  const first = groups[0]?.items ?? [];
  const byGroup = state.server.isFolder && view !== "labelled";
  update({ groups, next: reply.next ?? "", selected: first.slice(0, byGroup ? Infinity : 1).map((item) => item.id) });
}

async function send() {
  if (sending) return;
  sending = true;
  while (state.outbox.length) {
    const change = state.outbox[0];
    try {
      await ask("change", {}, change);
      state.saved.set(change.id, change.label);
    } catch (error) {
      if (!(error instanceof Refusal)) {
        await pause(RETRY_MS);
        continue;
      }
      addedClasses.delete(change.label);
      report(new Refusal(`Not saved: ${error.message}. Refresh shows how things stand.`));
    }
    state.outbox.shift();
    sessionStorage.setItem(OUTBOX, JSON.stringify(state.outbox));
    changed();
  }
  sending = false;
}

function post(changes) {
  for (const [item, label] of changes) {
    const isNew = label !== null && !state.server.classes.includes(label);
    if (isNew) addedClasses.add(label);
    state.outbox.push({ id: item.id, label, was: labelOf(item.id), new: isNew });
  }
  sessionStorage.setItem(OUTBOX, JSON.stringify(state.outbox));
  send();
}

function act(changes, text) {
  state.history.push(changes.map(([item]) => [item, labelOf(item.id)]));
  post(changes);
  update({ typed: "", message: { text } });
}

const counted = (list) => (list.length === 1 ? "1 picture" : `${list.length} pictures`);
const named = (labels) => [...new Set(labels)].map((name) => `“${name}”`).join(", ");

// Without a name, each picture gets the label that it is shown with.
export function label(name) {
  const changes = selection().map((item) => [item, name ?? labelOf(item.id) ?? item.answered]).filter(([, each]) => each);
  if (!changes.length) return;
  act(changes, `Labelled ${counted(changes)} ${named(changes.map(([, each]) => each))}.`);
  const open = (item) => labelOf(item.id) === null;
  const home = state.groups.findIndex((group) => group.items.includes(changes.at(-1)[0]));
  const byGroup = changes.length > 1 || state.groups[home].items.length === 1;
  if (!byGroup || state.view === "labelled") return move(1);
  const rest = state.groups.slice(home).find((group) => group.items.some(open));
  update({ selected: rest?.items.filter(open).map((item) => item.id) ?? [] });
}

export function remove() {
  const labelled = selection().filter((item) => labelOf(item.id) !== null);
  if (!labelled.length) return false;
  act(labelled.map((item) => [item, null]), `Removed the label ${named(labelled.map((item) => labelOf(item.id)))} from ${counted(labelled)}.`);
  return true;
}

// Only what can be seen to change is undone.
export const canUndo = () => state.history.at(-1)?.every(([item]) => items().some((each) => each.id === item.id)) ?? false;

export function undo() {
  if (!canUndo()) return;
  const before = state.history.pop();
  post(before);
  update({ selected: before.map(([item]) => item.id), message: { text: `Undone, for ${counted(before)}.` } });
}

// Past the last picture nothing is selected, so a key too many labels nothing.
export function move(step) {
  const all = items(), places = selection().map((item) => all.indexOf(item));
  const from = !places.length ? all.length : step > 0 ? places.at(-1) : places[0];
  const item = all[Math.max(0, from + step)];
  update({ selected: item ? [item.id] : [] });
}

export function selectGroup(group) {
  if (group) update({ selected: group.items.map((item) => item.id) });
}

export function moveGroup(step) {
  const titled = state.groups.filter((group) => group.title);
  selectGroup(titled[titled.findIndex((group) => group.items.some((item) => state.selected.includes(item.id))) + step]);
}

// Within a group that is selected, a tap leaves one picture out, or puts it back.
export function pick(item, adding) {
  const { selected } = state, home = state.groups.find((group) => group.items.includes(item));
  const toggles = adding || (selected.length > 1 && home.items.some((each) => selected.includes(each.id)));
  if (!toggles) return update({ selected: [item.id] });
  update({ selected: selected.includes(item.id) ? selected.filter((id) => id !== item.id) : [...selected, item.id] });
}
