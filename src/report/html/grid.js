// The task × candidate grid, its filters, and the dialog that shows one trial.

const TRIALS_AT_ONCE = 600;
/** @type {{ tasks: string[], runs: string[], candidates: string[], trials: Trial[] }} */
// oxlint-disable-next-line no-unused-vars -- address.js reads `runs`
const { tasks, runs, candidates, trials } = JSON.parse(byId("index").textContent);
/** @type {[HTMLTableElement, HTMLDialogElement]} */
const [grid, dialog] = [byId("grid"), byId("trial")];
/** @type {(event: Event) => HTMLButtonElement} */
const targetOf = (event) => /** @type {HTMLButtonElement} */ (event.target);

/**
 * macOS names files with Korean letters apart, and a keyboard types them as syllables.
 * @type {(text: string) => string}
 */
const searchable = (text) => text.normalize("NFKC").toLowerCase();
/** @type {(trial: Trial) => string} */
const verdictOf = (trial) => `${trial.verdict}${trial.fake ? ", fake completion" : ""}${trial.untested ? ", untested" : ""}`;

const rows = tasks.map((task) => /** @type {Row} */ ({ task, trials: [] }));
trials.forEach((trial, number) => {
  trial.number = number;
  const words = [trial.id, tasks[trial.row], candidates[trial.column], verdictOf(trial), ...trial.findings, trial.reason];
  trial.text = searchable(words.join(" "));
  rows[trial.row].trials.push(trial);
});

/**
 * The rows that pass the filters, how many of them are drawn, and the trial in the dialog.
 * @type {Row[]}
 */
let matching = [];
let drawn = 0;
/** @type {Trial | null} */
let opened = null;

/**
 * An error says nothing about a candidate, so it makes no difference here.
 * @type {(row: Row) => boolean}
 */
function candidatesDiffer(row) {
  const rates = candidates.map((_, column) => {
    const judged = row.trials.filter((trial) => trial.column === column && trial.verdict !== "error");
    return judged.filter((trial) => trial.verdict === "complete").length / judged.length;
  });
  return new Set(rates.filter((rate) => !Number.isNaN(rate))).size > 1;
}

// oxlint-disable-next-line no-unused-vars -- address.js calls it
function applyFilters() {
  const words = searchable(byId("search").value).split(/\s+/);
  const [verdict, finding, candidate] = ["verdict", "finding", "candidate"].map((id) => byId(id).value);
  /** @type {(trial: Trial) => boolean} */
  const passes = (trial) =>
    words.every((word) => trial.text.includes(word)) &&
    (verdict === "" || trial.verdict === verdict || Reflect.get(trial, verdict) === true) &&
    (finding === "" || trial.findings.includes(finding)) &&
    (candidate === "" || candidates[trial.column] === candidate);
  matching = rows
    .filter((row) => !byId("differing").checked || candidatesDiffer(row))
    .map((row) => ({ task: row.task, trials: row.trials.filter(passes) }))
    .filter((row) => row.trials.length > 0);
  const total = matching.reduce((sum, row) => sum + row.trials.length, 0);
  byId("shown").textContent = `${total.toLocaleString("en")} of ${count(trials.length, "trial")}`;
  const heads = ["task", ...candidates].map((name) => Object.assign(make("th", "", make("span", "", name)), { scope: "col" }));
  grid.replaceChildren(make("thead", "", make("tr", "", heads)), make("tbody"));
  drawn = 0;
  drawMore();
  grid.querySelector("button")?.setAttribute("tabindex", "0");
}

/** @type {(trial: Trial) => HTMLElement} */
function mark(trial) {
  const button = make("button", `mark ${trial.verdict}${trial.fake ? " fake" : ""}${trial.untested ? " untested" : ""}`);
  button.ariaLabel = visible(`${nameOf(trial)}: ${verdictOf(trial)}`);
  return Object.assign(button, { id: `mark-${trial.number}`, value: trial.number, title: trial.reason, tabIndex: -1 });
}

/** @type {(trial: Trial) => string} */
const nameOf = (trial) => `${tasks[trial.row]} · ${candidates[trial.column]} · attempt ${trial.attempt}`;

function drawMore() {
  for (let marks = 0; drawn < matching.length && marks < TRIALS_AT_ONCE; drawn += 1) {
    const row = matching[drawn];
    const cells = candidates.map(() => make("td"));
    for (const trial of row.trials) cells[trial.column].append(mark(trial));
    grid.tBodies[0].append(make("tr", "", Object.assign(make("th", "", row.task), { scope: "row" }), cells));
    marks += row.trials.length;
  }
  byId("more").hidden = drawn === matching.length;
  byId("more").textContent = `Show more (${count(matching.length - drawn, "task")} left)`;
}

/**
 * The grid is one stop for Tab: the mark that last had the focus.
 * @type {(button: HTMLElement | null) => void}
 */
function focusMark(button) {
  if (!button) return;
  grid.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
  button.tabIndex = 0;
  button.focus();
}

/** @type {(from: Element, step: number) => HTMLElement} */
function markInRow(from, step) {
  const cell = from.closest("td");
  const row = grid.tBodies[0].rows[Math.max(0, Math.min(drawn - 1, from.closest("tr").sectionRowIndex + step))];
  const marks = row.cells[cell.cellIndex].querySelectorAll("button");
  return marks[Math.min([...cell.children].indexOf(from), marks.length - 1)] ?? row.querySelector("button");
}

grid.addEventListener("keydown", (event) => {
  if (event.altKey || event.metaKey || !targetOf(event).matches("button")) return;
  const row = targetOf(event).closest("tr");
  const marks = [...row.querySelectorAll("button")];
  const down = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10 }[event.key];
  const at = marks.indexOf(targetOf(event));
  const across = { ArrowRight: at + 1, ArrowLeft: at - 1, Home: 0, End: marks.length - 1 }[event.key];
  if (down === undefined && across === undefined) return;
  event.preventDefault();
  if (row.sectionRowIndex + down >= drawn) drawMore();
  focusMark(down ? markInRow(targetOf(event), down) : marks[across]);
});

/** @type {(step: number) => Trial | undefined} */
function neighbour(step) {
  const order = matching.flatMap((row) => row.trials);
  return order[order.indexOf(opened) + step];
}

/** @type {(trial: Trial) => Promise<void>} */
// oxlint-disable-next-line no-unused-vars -- address.js calls it
async function showTrial(trial) {
  opened = trial;
  const view = await readEvidence(trial.number).then(
    evidenceView,
    () => [make("p", "", "This trial's evidence is missing: the file may have been cut short.")]);
  if (opened !== trial) return;
  byId("trial-title").textContent = visible(nameOf(trial));
  byId("evidence").replaceChildren(...view);
  byId("previous").disabled = !neighbour(-1);
  byId("next").disabled = !neighbour(1);
  if (!dialog.open) dialog.showModal();
  if (!dialog.querySelector(".bar :focus:enabled")) byId("evidence").focus();
  byId("evidence").scrollTop = 0;
}

// oxlint-disable-next-line no-unused-vars -- address.js calls it
function hideTrial() {
  const last = opened;
  if (!last) return;
  opened = null;
  dialog.close();
  const row = matching.findIndex((row) => row.trials.includes(last));
  while (drawn <= row) drawMore();
  focusMark(byId(`mark-${last.number}`));
}

/**
 * Paper has no button for more, and nothing unfolds there.
 * @type {HTMLDetailsElement[]}
 */
let unfoldedForPrint = [];
addEventListener("beforeprint", () => {
  while (drawn < matching.length) drawMore();
  unfoldedForPrint = [...document.querySelectorAll("details")].filter((it) => it.matches(".pairs :not([open])"));
  for (const details of unfoldedForPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of unfoldedForPrint) details.open = false;
});

dialog.addEventListener("mousedown", ({ target }) => target === dialog && dialog.close());
byId("close").addEventListener("click", () => dialog.close());
byId("filters").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  focusMark(grid.querySelector("button"));
});
byId("more").addEventListener("click", () => {
  const first = drawn;
  drawMore();
  focusMark(grid.tBodies[0].rows[first].querySelector("button"));
});
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
});

for (const code of [...new Set(trials.flatMap((trial) => trial.findings))].sort()) byId("finding").add(new Option(code));
for (const name of candidates) byId("candidate").add(new Option(visible(name), name));
grid.classList.toggle("crowded", candidates.length > 5);
