// Names come from users, so they reach the page only as text nodes.
const KEYS = "1234567890abcdefghijklmnopqrstuvwxyz";
const STATUS_MS = 2000;
const token = new URLSearchParams(location.search).get("token");
const $ = (id) => document.getElementById(id);

let classes = [], frames = [], labels = new Map(), shown = [], chosen = 0, view = "worth";
let queue = Promise.resolve();
const undoable = [];

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

async function ask(path, query = {}, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`${path}?${new URLSearchParams({ ...query, token })}`, options);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// One action at a time, so that quick keys land on the frames they were meant for.
function inTurn(action) {
  queue = queue.then(action).catch((error) => ($("message").textContent = error.message));
}

function setOptions(select, options) {
  if (JSON.stringify([...select.options].map((o) => o.value)) === JSON.stringify(options.map((o) => o.value))) return;
  const value = select.value;
  select.replaceChildren(...options);
  if (options.some((option) => option.value === value)) select.value = value;
}

async function showStatus() {
  const status = await ask("status");
  setOptions($("camera"), Object.keys(status.cameras).map((name) => new Option(name, name)));
  if (JSON.stringify(classes) !== JSON.stringify(status.model.classes)) showClasses(status.model.classes);
  const camera = status.cameras[$("camera").value] ?? {};
  const percent = (share) => `${Math.round(100 * share)}%`;
  $("export").textContent = `Export ${status.state.labels} labels`;
  $("effect").textContent =
    status.learner.state === "off" ? "The daemon is frozen, so it keeps no frames. Serve with --shadow to label without adapting."
    : `Labels held for this camera: ${camera.corrections ?? 0}. It is at version ${camera.model_version ?? 0}. ` +
      (camera.frozen_accuracy == null ? ""
      : `Before learning from each, the model in service got ${percent(camera.adapted_accuracy)} right, and the frozen model ${percent(camera.frozen_accuracy)}.`);
  const events = status.learner.events.filter((event) => event.camera === $("camera").value && event.reason.includes("label"));
  $("events").replaceChildren(...events.slice(-4).reverse().map((event) => element("li", `${event.kind}: ${event.reason}`)));
}

function showClasses(names) {
  classes = names;
  setOptions($("class"), [new Option("all", ""), ...names.map((name) => new Option(name, name))]);
  $("names").replaceChildren(...names.map((name) => new Option(name, name)));
  $("keys").replaceChildren(...names.filter(keyOf).map((name) => {
    const button = element("button", element("kbd", keyOf(name)), ` ${name}`);
    button.onclick = () => inTurn(() => label(name));
    return button;
  }));
}

// Classes that are all single characters, such as digits, are their own keys.
function keyOf(name) {
  return classes.every((each) => each.length === 1 && KEYS.includes(each)) ? name : KEYS[classes.indexOf(name)];
}

async function load() {
  await showStatus();
  const reply = $("camera").value ? await ask("frames", { camera: $("camera").value }) : { frames: [], labels: [] };
  frames = reply.frames;
  labels = new Map(reply.labels.map((item) => [item.frame_id, item]));
  choose(view);
}

function choose(newView) {
  view = newView;
  const items = view === "labelled" ? [...labels.values()] : frames.filter((item) => (item.worth === null) === (view === "buffer"));
  shown = items.filter((item) => ["", item.label ?? item.answered].includes($("class").value));
  chosen = 0;
  draw();
}

function caption(item) {
  const given = labels.get(item.frame_id)?.label;
  if (given !== undefined) return given === item.answered ? `✓ ${given}` : `${item.answered} → ${given}`;
  return `${item.answered}${item.confidence == null ? "" : ` ${Math.round(100 * item.confidence)}%`}${item.unknown ? " ?" : ""}`;
}

function draw() {
  for (const button of $("views").children) button.setAttribute("aria-pressed", button.dataset.view === view);
  const cards = shown.flatMap((item, index) => {
    const card = element("figure", Object.assign(new Image(), { src: item.image, alt: "" }), element("figcaption", caption(item)));
    const given = labels.get(item.frame_id)?.label;
    card.classList.toggle("chosen", index === chosen);
    if (given !== undefined) card.classList.add(given === item.answered ? "confirmed" : "corrected");
    card.onclick = () => inTurn(() => move(index));
    const opensClass = view === "buffer" && item.answered !== shown[index - 1]?.answered;
    return opensClass ? [element("h2", item.answered), card] : [card];
  });
  $("grid").replaceChildren(...(cards.length ? cards : [element("p", "Nothing here yet.")]));
  const item = shown[chosen];
  $("large").hidden = !item;
  if (item) $("large").src = item.image;
  $("answer").textContent = item ? caption(item) : "";
  document.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
}

function move(index) {
  chosen = Math.max(0, Math.min(index, shown.length - 1));
  draw();
}

async function store(item, name) {
  await ask(name === undefined ? "withdraw" : "correct", {}, { frame_id: item.frame_id, label: name });
  if (name === undefined) labels.delete(item.frame_id);
  else labels.set(item.frame_id, { ...item, label: name });
}

async function label(name) {
  const item = shown[chosen];
  if (!item) return;
  const before = labels.get(item.frame_id)?.label;
  await store(item, name ?? before ?? item.answered);
  undoable.push([item, before]);
  $("message").textContent = `Saved: ${caption(item)}`;
  move(chosen + 1);
}

async function undo() {
  if (!undoable.length) return;
  const [item, before] = undoable.at(-1);
  await store(item, before);
  undoable.pop();
  $("message").textContent = "Undone.";
  move(shown.includes(item) ? shown.indexOf(item) : chosen);
}

document.onkeydown = (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const name = classes.find((each) => keyOf(each) === event.key);
  const actions = {
    Enter: () => label(), Backspace: undo, ArrowRight: () => move(chosen + 1), ArrowLeft: () => move(chosen - 1),
  };
  const action = name === undefined ? actions[event.key] : () => label(name);
  if (event.key === "/") $("search").focus();
  else if (!action) return;
  else if (!event.repeat || event.key.startsWith("Arrow")) inTurn(action);
  event.preventDefault();
};
$("search").onkeydown = (event) => {
  const name = event.target.value;
  if (event.key === "Enter" && name) inTurn(() => label(name));
  if (["Enter", "Escape"].includes(event.key)) Object.assign(event.target, { value: "" }).blur();
  event.stopPropagation();
};
for (const button of $("views").children) button.onclick = () => inTurn(() => choose(button.dataset.view));
$("camera").onchange = (event) => (event.target.blur(), inTurn(load));
$("class").onchange = (event) => (event.target.blur(), inTurn(() => choose(view)));
$("refresh").onclick = () => inTurn(load);
$("undo").onclick = () => inTurn(undo);

inTurn(load);
setInterval(() => document.hidden || showStatus().catch((error) => ($("message").textContent = error.message)), STATUS_MS);
