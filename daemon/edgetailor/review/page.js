// Turns keys, clicks and taps into the store's actions.
import * as store from "./store.js?token=$TOKEN";
import { matches, shortcut } from "./search.js?token=$TOKEN";
import { $, draw, once } from "./view.js?token=$TOKEN";

const { state } = store;
const MOVES = {
  ArrowRight: () => store.move(1), ArrowLeft: () => store.move(-1),
  ArrowDown: () => store.moveGroup(1), ArrowUp: () => store.moveGroup(-1),
};

// On a daemon a slip of the keys must not make a class, so there a new one takes its own button.
function takeTyped() {
  const typed = state.typed.trim(), [found] = matches(store.classes(), typed);
  if (!typed) return;
  if (found !== undefined || state.server.isFolder) store.label(found ?? typed);
  else return store.update({ message: { text: `There is no class “${typed}”. To make it, press its button.`, failed: true } });
  $("search").blur();
}

$("search").oninput = (event) => store.update({ typed: event.target.value });
$("search").onkeydown = (event) => {
  event.stopPropagation();
  if (event.key === "Enter" && !event.isComposing && !event.repeat) takeTyped();
  if (event.key === "Escape") {
    store.update({ typed: "" });
    event.target.blur();
  }
};

document.onkeydown = (event) => {
  const { key } = event, classes = store.classes();
  const isOnControl = event.target.matches("button, a");
  if (event.ctrlKey || event.metaKey || event.altKey || (isOnControl && ["Enter", " "].includes(key))) return;
  const name = classes.find((each) => shortcut(classes, each) === key);
  const actions = { Enter: () => store.label(), Backspace: () => store.remove() || store.undo(), Delete: store.remove };
  const action = MOVES[key] ?? (name === undefined ? actions[key] : () => store.label(name));
  if (action) {
    if (!event.repeat || MOVES[key]) action();
    event.preventDefault();
  } else if (key.length === 1 && key !== " ") {
    $("search").focus();
    if (key === "/") event.preventDefault();
  }
};

// After a click the keys go on working on the pictures. Only Tab puts them on a button.
document.addEventListener("click", (event) => event.detail && document.activeElement.matches("button") && document.activeElement.blur());
$("large").onload = $("large").onerror = (event) => event.target.classList.toggle("missing", event.type === "error");
$("confirm").onclick = once(() => store.label());
$("remove").onclick = once(store.remove);
$("undo").onclick = once(store.undo);
$("refresh").onclick = () => store.load();
$("more").onclick = once(() => store.load({ after: state.next }));
addEventListener("beforeunload", (event) => state.outbox.length && event.preventDefault());

store.start(draw);
