// Node loads this before any program that a check starts, and so it reaches a runner behind any script.
// It asks Jest, Mocha, Vitest and AVA to name every test, and to go on after a failure.
"use strict";

const fs = require("fs");
const path = require("path");

/**
 * The arguments without these options, and without a following value that fits.
 * @param {string[]} args @param {RegExp} option @param {RegExp} value
 */
function without(args, option, value) {
  const isOption = (/** @type {string} */ arg) => option.test(arg);
  return args.filter((arg, at) => !isOption(arg) && !(isOption(args[at - 1] || "") && value.test(arg)));
}

/** @param {string[]} args */
function withoutBail(args) {
  return without(args, /^(-b|--bail)(=.*)?$/, /^(\d+|true|false)$/);
}

/** @param {string[]} args */
function jest(args) {
  const rest = without(withoutBail(args), /^--verbose(=.*)?$/, /^(true|false)$/);
  return [...rest, "--verbose", "--bail=0"];
}

/** @param {string[]} args @param {string} program */
function mocha(args, program) {
  // Mocha's own reader knows every place that settings can stand in. Before version 6 there is none.
  const reader = path.join(fs.realpathSync(program), "../../lib/cli/options.js");
  if (!fs.existsSync(reader)) return withoutBail(args);
  const { reporter = "spec" } = require(reader).loadOptions(args);
  const rest = [...withoutBail(args), "--no-bail"];
  // Any other reporter may write a file that the check needs.
  if (!/^(spec|dot|min|list|progress|nyan|landing|tap)$/.test(reporter)) return rest;
  if (!args.some((arg) => /^(-[hV]|--(help|version|list-.*)|init)$/.test(arg))) {
    fs.writeSync(1, "# veridiff: mocha starts\n");
  }
  return [...without(rest, /^(-R|--reporter)(=.*)?$/, /^[a-z]+$/), "--reporter=tap"];
}

/** @param {string[]} args */
function vitest(args) {
  const files = fs.readdirSync(".").filter((name) => /^vite(st)?\.config\./.test(name));
  const settings = files.map((name) => fs.readFileSync(name, "utf8")).join("\n");
  const rest = [...withoutBail(args), ...(/\bbail\b/.test(settings) ? ["--bail=0"] : [])];
  const forPeople = /^--reporter=(default|basic|dot|verbose|tree)$/;
  const joined = rest.join("\0").replace(/--reporter\0/g, "--reporter=").split("\0").filter(Boolean);
  // A reporter among the arguments would switch off those in the settings.
  const writesFiles = /outputFile/.test(settings) && !joined.some((arg) => arg.startsWith("--reporter"));
  if (writesFiles || /^(bench|list|init)$/.test(args[0])) return rest;
  return [...joined.filter((arg) => !forPeople.test(arg)), "--reporter=verbose"];
}

/** @param {string[]} args */
function ava(args) {
  if (args.some((arg) => /^(-w|--(watch|help|version)|debug|reset-cache)$/.test(arg))) return args;
  fs.writeSync(1, "# veridiff: ava starts\n");
  return [...args.filter((arg) => !/^(-[tv]|--(tap|verbose|fail-fast))$/.test(arg)), "--tap", "--no-fail-fast"];
}

const [, program = "", ...args] = process.argv;
const isAva = /\/ava\/(entrypoints\/)?cli\.m?js$/.test(program);
const name = isAva ? "ava" : path.basename(program).replace(/^_|\.[cm]?js$/g, "");
const adjust = new Map([["jest", jest], ["mocha", mocha], ["vitest", vitest], ["ava", ava]]).get(name);
const isInstalled = program.includes("node_modules") || /(^|\/)s?bin$/.test(path.dirname(program));

if ((adjust && isInstalled) || process.execArgv.includes("--test") || process.env.NODE_TEST_CONTEXT) {
  // The tests, and the programs that they start, see the environment as the task set it.
  const options = (process.env.NODE_OPTIONS || "").replace(`--require=${__filename}`, "").trim();
  if (options) process.env.NODE_OPTIONS = options;
  else delete process.env.NODE_OPTIONS;
}
if (adjust && isInstalled) {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  try {
    process.argv.splice(2, end, ...adjust(args.slice(0, end), program));
  } catch {
    // Settings that cannot be read are the runner's to complain of.
  }
}
