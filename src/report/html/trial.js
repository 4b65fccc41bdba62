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

/** @type {(judgement: Judgement) => Child[]} */
const badges = ({ verdict, fake, untested }) => [
  make("span", `badge ${verdict}`, verdict),
  fake && make("span", "badge failed", "fake completion"),
  untested && make("span", "badge", "untested"),
];

/** @type {(evidence: Judgement) => Node} */
function claimBesideEvidence(evidence) {
  const claim = make("section", "",
    make("h3", "", "Claim"),
    make("p", "", make("span", "badge", evidence.claim), CLAIMS[evidence.claim]),
    evidence.message !== "" && make("pre", "", evidence.message));
  const seen = make("section", "",
    make("h3", "", "Evidence"),
    make("p", "", badges(evidence)),
    make("p", "", evidence.reason),
    evidence.findings.map(({ code, detail }) => make("p", "", make("b", "", code), " ", make("span", "muted", detail))));
  return make("div", "versus", claim, seen);
}

/** @type {(evidence: Evidence) => Node} */
function factsLine({ usage, seconds, roundCount, base, dir }) {
  const facts = [`${seconds.toFixed(1)} s`, count(roundCount, "round")];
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

/** @type {(judgement: Judgement) => (Node | false)[]} */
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

/** @type {(work: Work) => (Node | false)[]} */
function diffView({ diff, changes = [], changeCount = 0 }) {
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
    changes.length > 0 && make("pre", "", changes.map(({ status, path }) => [make("span", "muted", status.padEnd(9)), `${path}\n`])),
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
const unfolded = new Set(["Rounds", "Checks", "Diff"]);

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

/** @type {(work: Work, transcript: Node | false) => (Node | false)[]} */
function workSections(work, transcript) {
  const { checkCount, changeCount, diff, log, prompt } = work;
  const files = changeCount > 0 ? count(changeCount, "file") : "";
  return [
    checkCount > 0 && section("Checks", checkCount, () => checksTable(/** @type {Judgement} */ (work))),
    section("Diff", files || (diff === "" && "empty"), () => diffView(work)),
    transcript,
    log !== "" && section("Agent's log", "", () => [make("pre", "well", log)]),
    prompt !== "" && section("Prompt", "", () => [make("pre", "well", prompt)]),
  ];
}

/** @type {(round: Round, evidence: Evidence) => Node} */
function roundView(round, evidence) {
  const judged = /** @type {Judgement} */ (round.stands ? evidence : round);
  const name = make("b", "", `Round ${round.number} `);
  const verdict = judged.verdict ? [badges(judged), judged.reason] : "Its verdict was not recorded.";
  if (round.stands) return make("p", "round", name, verdict, make("span", "muted", " This one counts, and is shown in full."));
  const claim = Boolean(judged.verdict) && claimBesideEvidence(judged);
  return make("details", "round", make("summary", "", name, verdict), claim, workSections(round, false));
}

/** @type {(evidence: Evidence) => Node[]} */
// oxlint-disable-next-line no-unused-vars -- grid.js calls it
function evidenceView(evidence) {
  const { transcript, rounds } = evidence;
  const steps = transcript.length > 0 && section("Transcript", count(transcript.length, "step"), () => transcriptView(evidence));
  return [
    claimBesideEvidence(evidence),
    factsLine(evidence),
    rounds.length > 0 && section("Rounds", rounds.length, () => rounds.map((round) => roundView(round, evidence))),
    ...workSections(evidence, steps),
  ].filter((node) => node !== false);
}
