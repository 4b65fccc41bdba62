// Uses small.html and large.html of the folder in argv as a person would, mostly by keyboard.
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
  await page.goto(`file://${folder}/large.html#trial-4999`);
  await shows("window.pwned");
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
