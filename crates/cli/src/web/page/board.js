
// The board's columns, and one card with its runs and their acceptance.

const COLUMNS = { backlog: "Backlog", todo: "To do", running: "Running", done: "Done", failed: "Failed" };

const act = (action, expectedRevision) => ask("act", {}, { requestId: crypto.randomUUID(), action, expectedRevision });
const openRun = (task) => task.executions.findLast((execution) => execution.endedAt == null);
const isHeld = (task) => openRun(task)?.verification?.heldAt != null;
const score = (value) => Number(value).toFixed(2);

function card({ marks = [], tags = [], ...task }) {
  return h("button.card", { id: `card-${task.id}`, onclick: () => detail.open(() => cardDetail(task.id)) },
    h("strong", {}, task.title),
    task.parentId && h("span.faint", {}, `Subtask of ${task.parentId}`),
    h("span.actions", {},
      marks.map((mark) => badge(mark, mark === "pending" ? "needs confirming" : mark)),
      tags.map((tag) => badge("tag", tag))));
}

function attempt({ stage, passed, score: total, criteria, findings, checks = [], error, usage, evidence }) {
  const [tone, verdict] = stage !== "quality" ? ["anomaly", "no verdict"] : passed ? ["passed"] : ["failed"];
  const scored = criteria.map((each) => [each.name, `${score(each.score)} of ${score(each.threshold)} needed`]);
  return h(`div.step.${tone}`, {},
    h("p", {}, badge(tone, verdict), criteria.length > 0 && ` score ${score(total)}`),
    facts({
      ...Object.fromEntries(scored),
      Checks: checks.length > 0 && count(checks.length, "command", "commands"),
      Judge: usage.calls > 0 && `${count(usage.calls, "call", "calls")}, ${compact(usage.inputTokens + usage.outputTokens)} tokens`,
      Evidence: evidence.hash && h("span.id", {}, evidence.hash.slice(0, 16)),
    }),
    [error, ...findings].map((text) => text && h("p.quote", {}, text)));
}

function run(execution) {
  const { result = "running", sessionId, verification, error } = execution;
  return h("div.step", {},
    h("p", {}, badge(result), " ", h("span.faint", {}, when(execution.startedAt))),
    [error, verification?.heldReason].map((text) => text && h("p.quote", {}, text)),
    verification?.attempts.map(attempt),
    sessionId && h("p", {}, h("button", { onclick: () => showSession(sessionId) }, "Show its dispatches")));
}

async function cardDetail(id) {
  const { task, revision } = await ask("card", { id });
  const button = (name, kind, expectedRevision) => {
    const onclick = () => act({ kind, taskId: id }, expectedRevision).then(() => showProblem(), showProblem).then(refresh);
    // The values make it another button for another card or revision.
    return h("button", { id: kind, value: `${id} ${expectedRevision}`, onclick }, name);
  };
  const pins = { ...task, ...task.handover };
  return [
    task.title,
    h("div.actions", {},
      openRun(task) ? button("Cancel run", "settle") : button("Run", "run"),
      task.permissionPending && button("Confirm permission", "confirm-permission", revision),
      isHeld(task) && button("Reset acceptance", "reset-acceptance")),
    facts({
      Status: [badge(task.status), " "], Id: task.id, Parent: task.parentId, Subtasks: task.subtasks?.join(", "),
      Workspace: pins.workspaceId, Model: task.model,
      Permission: pins.permission ?? (task.inheritedPermission && `${task.inheritedPermission}, inherited`),
      Schedule: task.schedule?.enabled && `${task.schedule.cron} (${task.schedule.timeZone})`,
      "Next run": when(task.schedule?.nextRunAt),
    }),
    task.description && h("p", {}, task.description),
    task.prompt && [h("h3", {}, "Prompt"), h("p.quote", {}, task.prompt)],
    h("h3", {}, count(task.executionCount, "run", "runs")),
    task.executions.toReversed().map(run),
  ];
}

async function refreshBoard() {
  const query = $("search").value;
  const { summary, columns } = await ask("board", { query });
  const isEmpty = !query && Object.values(columns).every((column) => column.total === 0);
  const usual = isEmpty ? "No cards yet. A card is a task for an agent to run." : `Baseline permission: ${summary.baseline}`;
  $("board-note").textContent = visible(summary.schedulerError ?? usual);
  redraw($("columns"), Object.entries(COLUMNS).map(([status, name]) => {
    const { total, tasks } = columns[status];
    return h("section.column", { ariaLabel: name },
      h(`h3.${status}`, {}, `${name} · ${total.toLocaleString()}`),
      tasks.map(card),
      total > tasks.length && h("p.faint", {}, `${(total - tasks.length).toLocaleString()} more; search to find one`));
  }));
}

$("search").oninput = () => refresh();
$("new-card").onclick = () => $("creating").showModal();
$("stop-creating").onclick = () => $("creating").close();
$("creating").onsubmit = async (event) => {
  event.preventDefault();
  const input = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value));
  const slug = input.title.toLowerCase().match(/[a-z0-9]+/g)?.join("-").slice(0, 32) ?? "card";
  try {
    await act({ kind: "create", id: `${slug}-${crypto.randomUUID().slice(0, 6)}`, input: { description: "", prompt: "", ...input } });
    event.target.reset();
    $("creation-problem").textContent = "";
    $("creating").close();
  } catch (error) {
    $("creation-problem").textContent = visible(error.message);
  }
};
