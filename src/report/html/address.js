// The address holds the filters and the open trial, so that a link, Back and Forward all bring them back.

const FILTERS = ["search", "verdict", "finding", "candidate"];
/** Whether the last entry of the history came from typing, which the next letter then replaces. */
let isTyping = false;

/** @type {(replace: boolean) => void} */
function writeAddress(replace) {
  const address = new URLSearchParams(opened ? { trial: opened.id } : {});
  if (opened && runs.length > 1) address.set("run", runs[opened.run]);
  for (const id of FILTERS) if (byId(id).value !== "") address.set(id, byId(id).value);
  if (byId("differing").checked) address.set("differing", "yes");
  isTyping = false;
  const url = address.size > 0 ? `#${address}` : location.pathname + location.search;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", url);
  } catch {
    // Safari refuses more than ten a second, which a held key makes.
  }
}

function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  isTyping = false;
  const before = filterState();
  for (const id of FILTERS) {
    byId(id).value = address.get(id) ?? "";
    // A choice that this report does not offer.
    if (byId(id).selectedIndex === -1) byId(id).value = "";
  }
  byId("differing").checked = address.has("differing");
  if (filterState() !== before || !grid.tHead) applyFilters();

  const named = trials.filter((trial) => trial.id.normalize() === address.get("trial")?.normalize());
  const trial = address.has("run") ? named.find(({ run }) => runs[run] === address.get("run")) : named[0];
  byId("lost").hidden = !address.has("trial") || trial !== undefined;
  byId("lost").textContent = visible(`This report has no trial ${address.get("trial")}.`);
  if (trial) showTrial(trial);
  else hideTrial();
}

const filterState = () => JSON.stringify([FILTERS.map((id) => byId(id).value), byId("differing").checked]);

/**
 * Going from one trial to the next adds nothing to the history, so that Back leads to the grid.
 * @type {(trial: Trial | undefined) => void}
 */
function openTrial(trial) {
  if (!trial) return;
  const wasOpen = opened !== null;
  showTrial(trial);
  writeAddress(wasOpen);
}

/**
 * The letter of a key, or in a layout of other letters, such as Korean, the one in its place.
 * @type {(event: KeyboardEvent) => string}
 */
const letterOf = ({ key, code }) => (/^[ -~]$/.test(key) ? key : code.replace("Key", "")).toLowerCase();

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.altKey || event.metaKey || targetOf(event).matches("#search, select")) return;
  const step = { j: 1, k: -1 }[letterOf(event)];
  if (dialog.open && step) openTrial(neighbour(step));
  if (!dialog.open && ["/", "slash"].includes(letterOf(event))) {
    event.preventDefault();
    byId("search").focus();
  }
});
dialog.addEventListener("close", () => {
  if (!opened || dialog.open) return;
  hideTrial();
  writeAddress(false);
});
byId("filters").addEventListener("input", (/** @type {Event} */ event) => {
  const isSearch = targetOf(event).id === "search";
  applyFilters();
  writeAddress(isTyping && isSearch);
  isTyping = isSearch;
});
// Following this link would put its target in the address, in place of the filters.
byId("skip").addEventListener("click", (/** @type {Event} */ event) => {
  event.preventDefault();
  byId("search").focus();
});
grid.addEventListener("click", (event) => targetOf(event).matches("button") && openTrial(trials[Number(targetOf(event).value)]));
byId("previous").addEventListener("click", () => openTrial(neighbour(-1)));
byId("next").addEventListener("click", () => openTrial(neighbour(1)));
addEventListener("popstate", readAddress);
readAddress();
