// What mod.rs and evidence.rs put in the page, for the type checker.

interface Trial {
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

interface Evidence {
  claim: "done" | "implied" | "gave-up" | "none";
  message: string;
  reason: string;
  findings: { code: string; detail: string }[];
  usage: Record<"requests" | "input" | "cached" | "output" | "cost", number | null>;
  seconds: number;
  rounds: number;
  base: string | null;
  dir: string;
  checks: { name: string; role: string; before: boolean | null; passed: boolean; detail: string }[];
  checkCount: number;
  changes: { status: string; path: string }[];
  changeCount: number;
  diff: string;
  transcript: { kind: string; title: string; text: string }[];
  log: string;
  prompt: string;
}

type Child = Node | string | number | false | Child[];
