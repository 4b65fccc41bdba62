// What mod.rs and evidence.rs put in the page, for the type checker.

interface Trial {
  id: string;
  run: number;
  row: number;
  column: number;
  attempt: number;
  verdict: string;
  reason: string;
  fake: boolean;
  untested: boolean;
  findings: string[];
  /** Added by grid.js. */
  number: number;
  text: string;
}

interface Row {
  task: string;
  trials: Trial[];
}

interface Judgement {
  verdict: string;
  fake: boolean;
  untested: boolean;
  claim: "done" | "implied" | "gave-up" | "none";
  message: string;
  reason: string;
  findings: { code: string; detail: string }[];
  checks: { name: string; role: string; before: boolean | null; passed: boolean; detail: string }[];
  checkCount: number;
  changes: { status: string; path: string }[];
  changeCount: number;
}

/** One round's files, and its judgement if that was recorded. */
interface Work extends Partial<Judgement> {
  diff: string;
  log: string;
  prompt: string;
}

/** The one that stands holds nothing more: its work is the trial's. */
interface Round extends Work {
  number: number;
  stands?: true;
}

type Evidence = Work & Judgement & {
  usage: Record<"requests" | "input" | "cached" | "output" | "cost", number | null>;
  seconds: number;
  roundCount: number;
  rounds: Round[];
  base: string | null;
  dir: string;
  transcript: { kind: string; title: string; text: string }[];
};

type Child = Node | string | number | false | Child[];
