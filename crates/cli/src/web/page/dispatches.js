
// The tree. Only the rows in view exist, so its size costs nothing to scroll.

const ROW_PIXELS = 32;
const LIMITS = [500, 5000, 25000, 100000];
const shown = { nodes: [], limit: LIMITS[0], session: null, selected: null };

const keyOf = (node) => node.id ?? `${node.node} ${node.childId ?? node.session}`;
const sum = ({ known, incomplete }, format) => (known == null ? "" : format(known) + (incomplete ? "+" : ""));

function endOf(node) {
  if (node.status === "running") return Math.max(Date.now(), node.startedAt);
  return Math.max(node.endedAt ?? 0, node.startedAt + (node.durationMs ?? 0));
}

/** Puts the newest session first, and gives each its own span of time. */
function arrange(nodes) {
  const sessions = [];
  for (const node of nodes) {
    if (node.depth === 0) sessions.push({ nodes: [], from: Infinity, to: -Infinity });
    const session = (node.span = sessions.at(-1));
    session.nodes.push(node);
    if (node.node !== "dispatch") continue;
    session.from = Math.min(session.from, node.startedAt);
    session.to = Math.max(session.to, node.status === "running" ? node.startedAt : endOf(node));
  }
  return sessions.reverse().flatMap((session) => session.nodes);
}

function timeline(node) {
  if (node.node === "root") return h("span.faint.name", {}, Number.isFinite(node.span.from) && when(node.span.from));
  if (node.node !== "dispatch") return h("span", {});
  const { from, to } = node.span;
  const percent = (instant) => Math.min(100, (100 * (instant - from)) / Math.max(1, to - from));
  const bar = h(`div.bar.${node.status}`, {});
  const left = Math.min(99, percent(node.startedAt));
  bar.style.left = `${left}%`;
  bar.style.width = `${percent(endOf(node)) - left}%`;
  return h("div.track", {}, bar);
}

function row(node, place) {
  const [kind, label] = {
    root: ["session", node.session],
    dispatch: [node.role, node.label ?? node.callId],
    unlinked: ["no call known", node.label ?? node.childId],
  }[node.node];
  const name = h("span.name", { title: visible(label) }, kind && h("span.faint", {}, kind), label);
  name.style.paddingLeft = `${Math.min(node.depth, 12) * 20}px`;
  const own = node.node === "dispatch";
  const element = h(`div.row.${node.node}`, { id: `row-${place}`, onclick: () => choose(place) },
    name,
    node.status ? badge(node.status) : h("span", {}),
    h("span.figure", {}, own ? node.durationMs != null && duration(node.durationMs) : sum(node.totals.durationMs, duration)),
    h("span.figure", {}, sum(node.totals.tokens, compact)),
    timeline(node));
  Object.assign(element, { role: "treeitem", ariaLevel: node.depth + 1, ariaSelected: keyOf(node) === shown.selected });
  element.style.top = `${place * ROW_PIXELS}px`;
  return element;
}

function drawRows() {
  const first = Math.max(0, Math.floor($("tree").scrollTop / ROW_PIXELS) - 5);
  const inView = shown.nodes.slice(first, first + Math.ceil(innerHeight / ROW_PIXELS) + 10);
  $("rows").style.height = `${shown.nodes.length * ROW_PIXELS}px`;
  // A row that is replaced between press and release takes no click, so unchanged rows stay.
  const rows = inView.map((node, offset) => row(node, first + offset));
  redraw($("rows"), rows);
  $("tree").setAttribute("aria-activedescendant", $("rows").querySelector("[aria-selected=true]")?.id ?? "");
}

function select(place) {
  const node = shown.nodes[Math.max(0, Math.min(place, shown.nodes.length - 1))];
  if (!node) return;
  shown.selected = keyOf(node);
  const [tree, top] = [$("tree"), shown.nodes.indexOf(node) * ROW_PIXELS];
  tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top + ROW_PIXELS - tree.clientHeight));
  drawRows();
}

function choose(place) {
  const node = shown.nodes[place];
  if (!node) return;
  select(place);
  if (node.node === "dispatch") detail.open(() => evidence(node.id));
  else showSession(node.childId ?? node.session);
}

function showSession(session) {
  shown.session = session;
  location.hash = "dispatches";
  refresh();
}

async function evidence(id) {
  const { dispatch, evidence } = await ask("dispatch", { id });
  const words = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const event = ({ kind, dispatch, session, at, ordinal, ...rest }) => [
    h("strong", {}, kind),
    facts(Object.fromEntries(Object.entries(rest).map(([name, value]) => [name, value != null && words(value)]))),
  ];
  const commit = ({ seq, at, events, source }) =>
    h("div.step", {},
      h("p.faint", {}, `Commit ${seq}, ${when(at)}`),
      events.filter((each) => (each.dispatch ?? id) === id).map(event),
      source && h("p.id", {}, `${source.file}:${source.line}`));
  return [
    dispatch.label ?? dispatch.callId,
    facts({
      Status: [badge(dispatch.status), dispatch.late && " after it was lost"],
      "Ended by": dispatch.endedBy, "Lost to": dispatch.lostCause, "Host says": dispatch.hostStatus,
      Role: dispatch.role, Mode: dispatch.mode, Caller: dispatch.session, Child: dispatch.childId,
      "Linked by": dispatch.linkedBy && words(dispatch.linkedBy),
      Started: when(dispatch.startedAt), Ended: when(dispatch.endedAt),
      Duration: dispatch.durationMs != null && duration(dispatch.durationMs),
      Tokens: dispatch.tokens?.toLocaleString(), Workflow: dispatch.workflow, Id: h("span.id", {}, id),
    }),
    h("h3", {}, "Evidence"),
    evidence.map(commit),
  ];
}

async function refreshDispatches() {
  const { limit, session } = shown;
  const { nodes, totals, hasOlder } = await ask("tree", { limit, session, status: !session && $("status").value });
  shown.nodes = arrange(nodes);
  const tokens = sum(totals.tokens, compact);
  $("totals").textContent = [
    (hasOlder ? "Newest " : "") + count(totals.dispatches, "dispatch", "dispatches"),
    `${totals.running.toLocaleString()} running`,
    tokens && `${tokens} tokens`,
  ].filter(Boolean).join(" · ");
  $("older").hidden = !hasOlder || limit === LIMITS.at(-1);
  $("all-sessions").hidden = !session;
  $("status").disabled = Boolean(session);
  $("no-dispatches").hidden = nodes.length > 0;
  $("tree").hidden = nodes.length === 0;
  drawRows();
}

$("tree").onscroll = drawRows;
$("tree").onkeydown = (event) => {
  const place = shown.nodes.findIndex((node) => keyOf(node) === shown.selected);
  const page = Math.floor($("tree").clientHeight / ROW_PIXELS);
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity }[event.key];
  if (step) select(place + step);
  else if (event.key === "Enter") choose(place);
  else return;
  event.preventDefault();
};
$("status").onchange = () => refresh();
$("all-sessions").onclick = () => showSession(null);
$("older").onclick = () => {
  shown.limit = LIMITS.find((limit) => limit > shown.limit) ?? shown.limit;
  refresh();
};
