
// Choosing the view, and keeping it up to date.

const VIEWS = { dispatches: refreshDispatches, board: refreshBoard };
const currentView = () => (location.hash === "#board" ? "board" : "dispatches");
const refreshing = { isBusy: false, isDue: false, hasFailed: false };

/** One refresh at a time, each followed by as long a rest, so a large view slows no ledger. */
async function refresh() {
  refreshing.isDue = true;
  if (refreshing.isBusy) return;
  refreshing.isBusy = true;
  while (refreshing.isDue && !document.hidden) {
    refreshing.isDue = false;
    const began = performance.now();
    const error = await Promise.all([VIEWS[currentView()](), detail.refresh()]).then(() => null, (error) => error);
    if (error || refreshing.hasFailed) showProblem(error);
    refreshing.hasFailed = Boolean(error);
    await new Promise((rested) => setTimeout(rested, performance.now() - began));
  }
  refreshing.isBusy = false;
}

function showView() {
  for (const view of Object.keys(VIEWS)) {
    $(view).hidden = view !== currentView();
    document.querySelector(`nav [href="#${view}"]`).ariaCurrent = $(view).hidden ? null : "page";
  }
  detail.close();
  showProblem();
  refresh();
}

const changes = new EventSource(`/api/changes?token=${encodeURIComponent(token)}`);
const showConnection = (textContent, className) => Object.assign($("connection"), { textContent, className });
changes.onmessage = () => {
  showConnection("Live", "ok");
  refresh();
};
changes.onerror = () => {
  const isRefused = changes.readyState === EventSource.CLOSED;
  showConnection(isRefused ? "The token has changed; open the new address" : "Reconnecting", "lost");
};

onhashchange = showView;
onresize = drawRows;
document.onvisibilitychange = () => refresh();
document.onkeydown = (event) => void (event.key === "Escape" && !$("creating").open && detail.close());
showView();
