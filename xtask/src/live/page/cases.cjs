// usage: node cases.cjs FLOWLEDGER SCREENSHOT_FOLDER

const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const path = require("node:path");
const readline = require("node:readline");
const { chromium } = require("playwright-core");

const [binary, screenshots] = process.argv.slice(2);
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "flowledger-page-"));
const MARKUP = `<img src=x onerror="window.injected=1"><b>bold</b>`;
const env = { PATH: process.env.PATH, FLOWLEDGER_TOKEN: "a-token-for-this-test" };
const servers = [];

const flowledger = (dir, words, input) =>
  execFileSync(binary, [...words, "--dir", path.join(scratch, dir)], { env, input, encoding: "utf8", maxBuffer: 1 << 28 });
const drive = (dir, words, requests) => flowledger(dir, ["drive", ...words], requests.map((each) => JSON.stringify(each)).join("\n"));

async function serve(dir, ...words) {
  const options = { env, stdio: ["ignore", "pipe", "inherit"] };
  const server = spawn(binary, ["serve", "--json", "--dir", path.join(scratch, dir), ...words], options);
  servers.push(server);
  const [line] = await once(readline.createInterface(server.stdout), "line", { signal: AbortSignal.timeout(60_000) });
  return { server, url: new URL(JSON.parse(line).page) };
}

async function status(url, { body, ...options } = {}) {
  const request = http.request(url, options).on("error", () => {});
  const [response] = await once(request.end(body), "response");
  return response.resume().statusCode;
}

/** A held run, a card that needs confirming, and a card that passed at its second attempt. */
function fillBoard() {
  let requests = 0;
  const act = (action) => ({ op: "board", requestId: `r${requests++}`, action });
  const create = (id, title, more) => act({ kind: "create", id, input: { title, description: "", prompt: `${title}.`, ...more } });
  const claim = (taskId, judge) => ({ op: "claim", taskId, judge });
  const simulated = ["--simulate", new Date().toISOString(), "--judge", "scripted"];
  drive("small", simulated, [
    create("held", "Upgrade the schema"), act({ kind: "run", taskId: "held" }), claim("held", "outage"), claim("held", "outage"),
    create("raised", "Publish the release", { permission: "workspace-write" }),
  ]);
  // The scripted judge gives no findings, so they are added to a copy of its card.
  const replies = drive("judged", simulated, [
    create("passed", "Fix the flaky test"), act({ kind: "run", taskId: "passed" }), claim("passed", "fail"), claim("passed", "pass"),
    { op: "turn-ended", taskId: "passed", reason: "completed" }, { op: "task", taskId: "passed" },
  ]);
  const { task } = JSON.parse(replies.trim().split("\n").at(-1));
  const [failed, passed] = task.executions[0].verification.attempts;
  [failed.findings, passed.findings] = [["The last test run exits with 1."], [MARKUP]];
  const file = path.join(scratch, "board.json");
  fs.writeFileSync(file, JSON.stringify({ schemaVersion: 5, revision: 1, tasks: [task], scheduler: { timeZone: "UTC" } }));
  flowledger("small", ["board", "import", file]);
}

async function strangersAreRefused(url) {
  const at = (target) => new URL(target, url);
  for (const target of ["/", "/api/changes", "/api/tree?limit=1", "/?token=wrong"]) assert.equal(await status(at(target)), 401);
  assert.equal(await status(url, { headers: { host: `elsewhere.example:${url.port}` } }), 403);
  const headers = { authorization: `Bearer ${env.FLOWLEDGER_TOKEN}`, "content-type": "application/json" };
  const post = (more, body) => status(at("/api/act"), { method: "POST", headers: { ...headers, ...more }, body });
  const action = JSON.stringify({ requestId: "x", action: { kind: "confirm-permission", taskId: "raised" } });
  assert.equal(await post({ authorization: "" }, action), 401);
  assert.equal(await post({ origin: "http://127.0.0.1:1" }, action), 403);
  assert.equal(await post({}, " ".repeat(130 << 10) + action), 413);
}

async function showsDispatchesLive(page) {
  await page.getByRole("treeitem").nth(3).waitFor();
  await page.getByRole("tree").focus();
  for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.locator("#detail").getByText("started", { exact: true }).waitFor();
  await shoot(page, "dispatches");
  await page.keyboard.press("Escape");
  assert.equal(await page.evaluate(() => document.activeElement.id), "tree");

  hook("PreToolUse", MARKUP);
  const row = page.getByRole("treeitem").filter({ hasText: MARKUP });
  await row.getByText("running").click();
  await page.getByRole("heading", { name: MARKUP }).waitFor();
  hook("PostToolUse", MARKUP, { tool_response: { status: "completed", agentId: "a1" } });
  await row.getByText("ok", { exact: true }).waitFor();
}

function hook(event, description, more) {
  const call = { tool_name: "Agent", tool_use_id: `call ${description}`, tool_input: { description, prompt: "Go." } };
  flowledger("small", ["hook"], JSON.stringify({ hook_event_name: event, session_id: "live", ...call, ...more }));
}

async function actsOnTheBoard(page) {
  const button = (name) => page.getByRole("button", { name });
  await page.getByRole("link", { name: "Board" }).click();
  await button("Publish the release").getByText("needs confirming").waitFor();
  await button("Upgrade the schema").getByText("held").waitFor();
  await button("Fix the flaky test").click();
  await page.locator("#detail .badge.passed").waitFor();
  assert.match(await page.locator("#detail .step.failed").innerText(), /score 0\.\d\d[^]*needed/);
  assert.deepEqual(await page.locator("#detail .step .quote").allInnerTexts(), ["The last test run exits with 1.", MARKUP]);
  await shoot(page, "board");

  for (const [card, act] of [["Publish the release", "Confirm permission"], ["Upgrade the schema", "Reset acceptance"], ["Upgrade the schema", "Cancel run"]]) {
    await button(card).click();
    await button(act).click();
    await button(act).waitFor({ state: "detached" });
  }
  await button("New card").click();
  await page.keyboard.type(MARKUP);
  await page.keyboard.press("Enter");
  await page.getByRole("region", { name: "To do" }).getByText(MARKUP).click();
  await page.getByRole("heading", { name: MARKUP }).waitFor();
  await page.locator("#run").click();
  await page.locator("#problem").waitFor();
}

async function resumesAndRuns(page, { server, url }) {
  server.kill("SIGKILL");
  await page.getByText("Reconnecting").waitFor();
  flowledger("small", ["board", "create", "late", "--title", "Made while away"]);
  fs.mkdirSync(path.join(scratch, "work"));
  await serve("small", "--port", url.port, "--agent", "false", "--workspace", path.join(scratch, "work"));
  await page.getByRole("button", { name: "Made while away" }).click();
  await page.getByRole("heading", { name: "Made while away" }).waitFor();
  await page.locator("#run").click();
  await page.getByRole("region", { name: "Failed" }).getByText("Made while away").waitFor();
}

async function copesWithNoneAndMany(page) {
  await page.goto((await serve("empty")).url.href);
  await page.getByText("No dispatches to show").waitFor();
  const start = (_, n) => ({ op: "call-started", session: `s${Math.floor(n / 50)}`, callId: `c${n}`, label: `Job ${n}.` });
  drive("large", [], Array.from({ length: 100_000 }, start));
  await page.goto((await serve("large")).url.href);
  await page.getByText("Job 99950.").waitFor();
  for (const shown of ["5,000", "25,000", "100,000"]) {
    await page.getByRole("button", { name: "Show older" }).click();
    await page.getByText(`${shown} dispatches`).waitFor();
  }
  await page.getByRole("tree").press("End");
  await page.getByText("Job 49.").waitFor();
  assert.ok((await page.getByRole("treeitem").count()) < 100, "only the rows in view exist");
}

async function shoot(page, name) {
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: path.join(screenshots, `${name}-${colorScheme}.png`) });
  }
}

async function main() {
  flowledger("small", ["import", "samples"]);
  fillBoard();
  const serving = await serve("small");
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1280, height: 600 }, locale: "en-GB" });
  page.setDefaultTimeout(60_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => new URL(request.url()).hostname === "127.0.0.1" || faults.push(request.url()));
  await page.goto(serving.url.href);

  const cases = {
    "requests without the token, or from elsewhere, are refused": () => strangersAreRefused(serving.url),
    "the tree updates live, works by keyboard and shows evidence": () => showsDispatchesLive(page),
    "cards are created, confirmed, reset and cancelled": () => actsOnTheBoard(page),
    "markup stays text": async () => assert.equal(await page.evaluate(() => window.injected ?? document.querySelector("img, b")), null),
    "the page resumes after a dropped connection, and runs a card": () => resumesAndRuns(page, serving),
    "an empty ledger and 100,000 dispatches are shown": () => copesWithNoneAndMany(page),
  };
  for (const [name, check] of Object.entries(cases)) {
    await check().catch(async (error) => {
      await shoot(page, "failure");
      throw new Error(`${name}: ${error.stack}\n${faults.join("\n")}`);
    });
    assert.deepEqual(faults, []);
    console.log(`ok: ${name}`);
  }
  await browser.close();
}

process.on("exit", () => {
  servers.forEach((server) => server.kill("SIGKILL"));
  fs.rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
});
main().then(() => process.exit(0), (error) => {
  console.error(error.message);
  process.exit(1);
});
