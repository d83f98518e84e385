// Every piece of a user's text reaches the page through `h`, as a text node.

const token = new URLSearchParams(location.search).get("token");
const $ = (id) => document.getElementById(id);

/** Shows the characters that would reorder or hide their neighbours. */
const visible = (text) =>
  String(text).replace(/[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g, (character) =>
    `\\u{${character.codePointAt(0).toString(16)}}`);

/** An element, from `tag.class.class`, its properties and its children. Absent children are skipped. */
function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  element.append(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return element;
}

const badge = (tone, text = tone) => h(`span.badge.${tone}`, {}, text);
const when = (instant) => instant != null && new Date(instant).toLocaleString();
const count = (number, one, many) => `${number.toLocaleString()} ${number === 1 ? one : many}`;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (ms < 1000) return `${ms} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}m ${seconds % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

/** A list of the facts that are known. */
function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h("dl", {}, known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

async function ask(path, parameters = {}, body) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  const response = await fetch(`/api/${path}?${new URLSearchParams(given)}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).message : await response.text());
}

function showProblem(error) {
  $("problem").textContent = error ? visible(error.message) : "";
  $("problem").hidden = !error;
}

/** Replaces an element's contents if they differ, and keeps the focus on its like. */
function redraw(element, ...children) {
  const fresh = h("div", {}, ...children);
  if (fresh.innerHTML === element.innerHTML) return;
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren(...fresh.childNodes);
  if (focused) ($(focused) ?? element).focus();
}

/** The side panel. `load` gives its title and contents, again whenever the ledger changes. */
const detail = {
  async open(load) {
    this.load = load;
    this.opener = document.activeElement.id;
    showProblem();
    await this.refresh().catch(showProblem);
    $("detail").focus();
  },
  async refresh() {
    const load = this.load;
    if (!load) return;
    const [title, ...contents] = await load();
    if (load !== this.load) return;
    const close = h("button", { id: "close", onclick: () => this.close() }, "Close");
    redraw($("detail"), h("div.top", {}, h("h2", {}, title), close), contents);
    $("detail").hidden = false;
  },
  close() {
    if (this.load) $(this.opener)?.focus();
    this.load = null;
    $("detail").hidden = true;
  },
};
