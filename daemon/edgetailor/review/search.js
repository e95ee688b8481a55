// Finds classes by part of their name, whatever its case, accents or separators.
const plain = (text) => text.normalize("NFD").replace(/[\p{M}\s_-]/gu, "").toLowerCase();

export function matches(classes, typed) {
  const wanted = plain(typed);
  const rank = (name) => (name === typed ? 0 : plain(name) === wanted ? 1 : plain(name).startsWith(wanted) ? 2 : 3);
  return typed ? classes.filter((name) => plain(name).includes(wanted)).sort((a, b) => rank(a) - rank(b)) : classes;
}

export const isNew = (classes, typed) => typed !== "" && !classes.some((name) => plain(name) === plain(typed));

// Only digits are shortcuts, so a word that is typed can never label anything. Classes that are digits are their own.
export function shortcut(classes, name) {
  return classes.some((each) => /^\d$/.test(each)) ? name.match(/^\d$/)?.[0] : "1234567890"[classes.indexOf(name)];
}
