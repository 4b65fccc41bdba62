// One trial's evidence. Text from a run only ever becomes text nodes.
"use strict";

/** @type {(id: string) => any} */
const byId = (id) => document.getElementById(id);

/**
 * Writes out control characters, and those that would reorder a line.
 * @type {(text: string | number) => string}
 */
function visible(text) {
  return String(text)
    .replaceAll("\r\n", "\n")
    // oxlint-disable-next-line no-control-regex
    .replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
}

/**
 * Children may be nodes, text, lists of those, or false for nothing.
 * @type {(tag: string, className?: string, ...children: Child[]) => HTMLElement}
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of /** @type {(Node | string | false)[]} */ (children.flat(2))) {
    if (child !== false) element.append(child instanceof Node ? child : visible(child));
  }
  return element;
}

/** @type {(number: number, noun: string) => string} */
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(number: number) => Promise<Evidence>} */
// oxlint-disable-next-line no-unused-vars -- grid.js calls it
async function readEvidence(number) {
  if (document.readyState === "loading") {
    await new Promise((loaded) => addEventListener("DOMContentLoaded", loaded));
  }
  const { type, textContent } = byId(`evidence-${number}`);
  if (type === "application/json") return JSON.parse(textContent);
  const bytes = Uint8Array.from(atob(textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const CLAIMS = {
  done: "The agent signalled that it was done.",
  implied: "The agent ended by itself, with success.",
  "gave-up": "The agent said that it could not finish.",
  none: "The agent claimed nothing.",
};

/** @type {(trial: Trial, evidence: Evidence) => Node} */
function claimBesideEvidence(trial, evidence) {
  const claim = make("section", "",
    make("h3", "", "Claim"),
    make("p", "", make("span", "badge", evidence.claim), CLAIMS[evidence.claim]),
    evidence.message !== "" && make("pre", "", evidence.message));
  const seen = make("section", "",
    make("h3", "", "Evidence"),
    make("p", "",
      make("span", `badge ${trial.verdict}`, trial.verdict),
      trial.fake && make("span", "badge failed", "fake completion"),
      trial.untested && make("span", "badge", "untested")),
    make("p", "", evidence.reason),
    evidence.findings.map(({ code, detail }) => make("p", "", make("b", "", code), " ", make("span", "muted", detail))));
  return make("div", "versus", claim, seen);
}

/** @type {(evidence: Evidence) => Node} */
function factsLine({ usage, seconds, rounds, base, dir }) {
  const facts = [`${seconds.toFixed(1)} s`, count(rounds, "round")];
  if (usage.requests > 0) {
    facts.push(count(usage.requests, "request"));
    for (const kind of /** @type {const} */ (["input", "cached", "output"])) {
      if (usage[kind] !== null) facts.push(count(usage[kind], `${kind} token`));
    }
    if (usage.cost !== null) facts.push(`cost ${usage.cost.toFixed(4)}`);
  }
  if (base) facts.push(`base ${base.slice(0, 12)}`);
  return make("p", "muted", [...facts, `whole files in ${dir}`].join(" · "));
}

/** @type {(shown: number, all: number, noun: string) => Node | false} */
const leftOut = (shown, all, noun) => all > shown && make("p", "muted", `… ${count(all - shown, noun)} left out`);

/** @type {(evidence: Evidence) => (Node | false)[]} */
function checksTable({ checks, checkCount }) {
  /** @type {(passed: boolean | null) => Child} */
  const outcome = (passed) =>
    passed === null ? "–" : make("span", `badge ${passed ? "complete" : "failed"}`, passed ? "pass" : "fail");
  /** @type {(tag: string, cells: Child[]) => Node} */
  const row = (tag, cells) => make("tr", "", cells.map((cell) => make(tag, "", cell)));
  const rows = checks.map(({ name, role, before, passed, detail }) =>
    row("td", [make("code", "", name), role, outcome(before), outcome(passed), make("span", "muted", detail)]));
  const head = make("thead", "", row("th", ["check", "role", "before", "after", "detail"]));
  return [
    make("div", "scroll", make("table", "checks", head, make("tbody", "", rows))),
    leftOut(checks.length, checkCount, "check"),
  ];
}

/** @type {(evidence: Evidence) => (Node | false)[]} */
function diffView({ diff, changes, changeCount }) {
  let inHunk = false;
  /** @type {(line: string) => string | undefined} */
  const kindOf = (line) => {
    if (line.startsWith("diff --git ")) {
      inHunk = false;
      return "file";
    }
    if (line.startsWith("@@")) {
      inHunk = true;
      return "hunk";
    }
    return inHunk ? { "+": "added", "-": "removed" }[line[0]] : "muted";
  };
  const lines = diff.trimEnd().split("\n").map((line) => make("span", kindOf(line), `${line}\n`));
  return [
    make("pre", "", changes.map(({ status, path }) => [make("span", "muted", status.padEnd(9)), `${path}\n`])),
    leftOut(changes.length, changeCount, "file"),
    diff !== "" && make("pre", "well diff", lines),
  ];
}

/**
 * A tool's arguments read better with their strings unquoted.
 * @type {(text: string) => string}
 */
function readable(text) {
  try {
    const entries = text.startsWith("{") && Object.entries(JSON.parse(text));
    return entries.map(([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`).join("\n");
  } catch {
    return text;
  }
}

/** @type {(evidence: Evidence) => Node[]} */
const transcriptView = ({ transcript }) =>
  transcript.map(({ kind, title, text }) =>
    make("div", `step ${kind}`, make("h3", "", title), make("pre", "", title.startsWith("calls ") ? readable(text) : text)));

/** Which sections are unfolded. It carries over from one trial to the next. */
const unfolded = new Set(["Checks", "Diff"]);

/** @type {(title: string, note: Child, draw: () => (Node | false)[]) => Node} */
function section(title, note, draw) {
  const summary = make("summary", "", title, make("span", "muted", note));
  const details = /** @type {HTMLDetailsElement} */ (make("details", "", summary));
  const fill = () => details.childElementCount === 1 && details.append(...draw().filter((node) => node !== false));
  details.open = unfolded.has(title);
  if (details.open) fill();
  details.addEventListener("toggle", () => {
    unfolded[details.open ? "add" : "delete"](title);
    if (details.open) fill();
  });
  return details;
}

/** @type {(trial: Trial, evidence: Evidence) => Node[]} */
// oxlint-disable-next-line no-unused-vars -- grid.js calls it
function evidenceView(trial, evidence) {
  const { checkCount, changeCount, transcript, log, prompt } = evidence;
  return [
    claimBesideEvidence(trial, evidence),
    factsLine(evidence),
    checkCount > 0 && section("Checks", checkCount, () => checksTable(evidence)),
    section("Diff", changeCount > 0 ? count(changeCount, "file") : "empty", () => diffView(evidence)),
    transcript.length > 0 && section("Transcript", count(transcript.length, "step"), () => transcriptView(evidence)),
    log !== "" && section("Agent's log", "", () => [make("pre", "well", log)]),
    prompt !== "" && section("Prompt", "", () => [make("pre", "well", prompt)]),
  ].filter(Boolean);
}
