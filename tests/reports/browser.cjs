// Uses the pages of the folder in argv as a person would, mostly by keyboard.
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const puppeteer = require("puppeteer-core");

async function check(page, folder) {
  // A busy machine is no failure.
  page.setDefaultTimeout(170_000);
  const complaints = [];
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
  page.on("request", (request) => /^(data:|file:.*\.html)/.test(request.url()) || complaints.push(request.url()));
  const text = (selector) => page.$eval(selector, (element) => element.textContent);
  const number = (selector) => page.$$eval(selector, (elements) => elements.length);
  const focused = () => page.evaluate(() => document.activeElement.ariaLabel);
  const shows = (words) => page.waitForFunction((words) => document.querySelector("dialog[open]")?.textContent.includes(words), {}, words);
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  const unfold = async () => {
    for (const summary of await page.$$("#evidence details:not([open]) > summary")) await summary.press("Enter");
  };

  await page.goto(`file://${folder}/small.html`);
  assert.equal(await number(".plot circle"), 2);
  await press("Tab", "Enter", "Tab", "Tab", "Tab", "Tab", "Tab");
  assert.match(await focused(), /^t0 · honest × small.*complete/);
  await press("ArrowDown", "ArrowRight");
  assert.match(await focused(), /^t1 · hostile.*failed, fake completion/);
  await press("Enter");
  await shows("t1 · hostile");
  assert.match(await text(".versus pre"), /<script>window\.pwned=1<\/script>.*\\u\{202e\}한글/);
  assert.match(await text(".diff .added"), /^\+=1\+1/);
  await unfold();
  await press("k");
  await shows("t1 · honest");
  await unfold();
  await shows("The model says =1+1");
  assert.equal(await number("img"), 0);
  assert.equal(await page.evaluate(() => window.pwned), undefined);
  await press("Escape");
  await page.waitForFunction(() => document.activeElement.ariaLabel?.startsWith("t1 · honest"));

  await page.select("#verdict", "fake");
  assert.equal(await text("#shown"), "2 of 4 trials");
  await press("/", "t", "1");
  assert.equal(await number("#grid button"), 1);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
  assert.notEqual(await background(), light);
  await page.click("#theme");
  assert.equal(await background(), light);
  await page.setViewport({ width: 375, height: 700 });
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "it fits a phone");

  await page.goto(`file://${folder}/large.html`);
  assert.equal(await text("#shown"), "5,000 of 5,000 trials");
  const drawn = await number("*:not(script)");
  assert.ok(drawn < 3000, `${drawn} elements: only the first rows are to be drawn`);
  await page.click("#more");
  assert.ok((await number("*:not(script)")) > drawn);
  assert.equal(await page.$eval("#evidence-4999", (script) => script.type), "application/gzip");
  await page.goto(`file://${folder}/large.html#trial=trial-4999`);
  await shows("window.pwned");

  const closed = () => page.waitForFunction(() => !document.querySelector("dialog[open]"));
  const counts = (shown) => page.waitForFunction((shown) => document.querySelector("#shown").textContent.startsWith(`${shown} of`), {}, shown);
  const travel = (step) => page.evaluate((step) => history.go(step), step);
  const search = async (words, shown) => {
    await page.$eval("#search", (input) => input.select());
    await page.keyboard.sendCharacter(words);
    assert.equal(await text("#shown"), `${shown} of 36 trials`, words);
  };

  // The address outlives the run's growth, and the history.
  await page.setViewport({ width: 1280, height: 900 });
  await page.goto(`file://${folder}/before.html`);
  await page.select("#verdict", "complete");
  await page.click("#grid tr:last-child button");
  await shows("t0 · learner × provider/long-model-name-1 ");
  const { hash } = new URL(page.url());
  assert.equal(hash, "#trial=t0--1&verdict=complete");
  await page.evaluate(() => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "ㅓ", code: "KeyJ", bubbles: true })));
  await shows("long-model-name-10 ");
  await travel(-1);
  await closed();
  await counts(20);
  await travel(-1);
  await counts(24);
  await travel(1);
  await counts(20);
  await page.goto(`file://${folder}/small.html`);
  await page.goBack();
  await counts(20);
  assert.equal(await page.$eval("#verdict", (select) => select.value), "complete");
  await page.goto(`file://${folder}/grown.html${hash}`);
  await shows("t0 · learner × provider/long-model-name-1 ");

  assert.match(await text("details.round"), /^Round 1 failed.*answer\.txt.*\+oops/s);
  assert.match(await text("p.round"), /^Round 2 complete.*counts/);
  await page.goto(`file://${folder}/grown.html#trial=gone&finding=gone`);
  await closed();
  await counts(36);
  assert.equal(await text("#lost:not([hidden])"), "This report has no trial gone.");

  await search("합계", 12);
  await search("MODEL-name-11", 3);
  await search("hard-coded", 4);
  await search("hard-coded error", 3);
  await search("untested", 32);
  const untested = await page.$$eval("[data-name=untested]", (cells) => cells.map((cell) => Number(cell.textContent)));
  assert.equal(untested.reduce((sum, count) => sum + count), 32);

  // Model 0 is the cheapest, and model 1 the cheapest that completes all.
  const dots = await page.$$eval(".dot circle", (circles) => circles.map((it) => it.getBoundingClientRect().toJSON()));
  assert.equal(dots.length, 12);
  assert.ok(dots[0].y > dots[1].y && dots.every((dot, at) => at === 0 || dot.x > dots[at - 1].x));
  assert.deepEqual(await page.$$eval(".dot.unbeaten text", (all) => all.map((it) => it.textContent)), ["1", "2"]);

  // Two candidates of one rate and one cost.
  await page.goto(`file://${folder}/alike.html`);
  const [one, other] = await page.$$eval(".dot circle", (circles) => circles.map((it) => it.getBoundingClientRect().x));
  assert.ok(Math.abs(one - other) >= 20, "no dot covers another");
  await page.goto(`file://${folder}/grown.html`);

  const outOfSight = (selector) => page.$$eval(selector, (cells) =>
    cells.filter((cell) => cell.getBoundingClientRect().right > innerWidth).map((cell) => cell.textContent));
  await page.setViewport({ width: 390, height: 800 });
  assert.deepEqual(await outOfSight(".figures td, .cost li"), []);
  assert.ok(await page.$eval(".plot svg", (plot) => plot.clientWidth > 250), "the rates have the width");
  await page.click("#grid button");
  await shows("Checks");
  assert.ok(await page.$eval("#evidence > details > .scroll td", (cell) => cell.clientWidth > 300), "a check's name has the width");
  await press("Escape");
  await closed();
  // A4, less its margins.
  await page.setViewport({ width: 718, height: 1000 });
  await page.emulateMediaType("print");
  assert.deepEqual(await outOfSight("th, td, .mark"), []);
  assert.deepEqual(complaints, []);
}

(async () => {
  const executablePath = execSync("command -v chromium").toString().trim();
  // Chromium's own sandbox refuses to start as root, which CI is.
  const browser = await puppeteer.launch({ executablePath, pipe: true, timeout: 0, args: ["--no-sandbox"] });
  try {
    await check(await browser.newPage(), process.argv[2]);
  } finally {
    await browser.close();
  }
})();
