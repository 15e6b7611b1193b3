// The panel that a cell's link opens.

const panel = byId("cell");
const everyCell = indexed(cells);
const LISTED_FAILURES = 4; // of each kind, before the fold

function copyable(title, text) {
  const [button, block] = [html("button", { type: "button", "aria-label": `Copy: ${title}` }, "Copy"), html("pre", {}, text)];
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch { // a page served over plain HTTP has no clipboard
      getSelection().selectAllChildren(block);
      button.textContent = "Selected: press Ctrl+C";
    }
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  });
  return html("div", { class: "copyable" }, html("div", { class: "between" }, html("small", {}, title), button), block);
}

function failureEntry(failure, index) {
  const entry = html("details", { class: "failure" }, html("summary", {}, html("code", {}, failure.id)),
    failure.known && html("p", {}, mark("known"), ` Known: ${failure.known}`),
    html("pre", {}, failure.message),
    failure.rerun && copyable("Rerun", failure.rerun),
    failure.script && copyable("Standalone reproducer", failure.script));
  entry.open = index === 0;
  return entry;
}

function failuresOfKind(cell, kind, first) {
  const failures = cell.failures.filter((failure) => failure.kind === kind);
  failures.sort((a, b) => (b.id === first) - (a.id === first));
  const missing = cell.kinds.get(kind) - failures.length;
  const entries = failures.map(failureEntry);
  const folded = entries.splice(LISTED_FAILURES);
  const meaning = Object.hasOwn(data.kinds, kind) ? `: ${data.kinds[kind]}` : "";
  return html("section", {},
    html("h3", {}, kind, " ", html("small", {}, counted(cell.kinds.get(kind), "case") + meaning)),
    entries,
    folded.length > 0 && html("details", { class: "more" }, html("summary", {}, `${number(folded.length)} more`), folded),
    missing > 0 && html("p", { class: "quiet" }, `${number(missing)} more ${missing > 1 ? "are" : "is"} in results.json.`));
}

function checkTable(cell) {
  const headings = ["Check", "Verdict", "Cases", "Failed", "Declined", "Worst ULP", "Of bound"];
  return html("table", { class: "plain checks" },
    html("tr", {}, headings.map((heading) => html("th", {}, heading))),
    cell.checks.map((check) => html("tr", {},
      html("th", { scope: "row" }, check.name),
      html("td", {}, mark(check.verdict), ` ${data.verdicts[check.verdict].word}`),
      [check.cases, check.failed, check.declined].map((count) => html("td", {}, count ? number(count) : "")),
      html("td", {}, check.ulp ? figure(check.ulp) : ""),
      html("td", {}, check.share ? ofBound(check.share) : ""))));
}

function cellFacts(cell) {
  const reasons = new Set(cell.checks.map((check) => check.reason).filter(Boolean));
  const facts = { kernel: cell.kernels, library: cell.libraries, tolerance: cell.tolerances, declined: [...reasons] };
  return html("dl", {}, Object.entries(facts).flatMap(([name, values]) => (
    values.length ? [html("dt", {}, name), html("dd", {}, values.map((value) => html("p", {}, value)))] : [])));
}

function followLink() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const cell = everyCell.get(keyOf(...["place", "op", "dtype"].map((name) => wanted.get(name))));
  if (!cell) return panel.close();
  const order = [wanted.get("kind"), ...Object.keys(data.kinds), ...cell.kinds.keys()];
  const others = cells.filter((other) => other.op === cell.op && other.dtype === cell.dtype && other !== cell);
  panel.replaceChildren(html("div", {},
    html("form", { method: "dialog", class: "between" },
      html("h2", { id: "cell-title" }, mark(cell.verdict), ` ${cell.op} ${cell.dtype} `, html("small", {}, `on ${cell.place}`)),
      html("button", {}, "Close")),
    html("ul", { class: "tally" }, others.map((other) => html("li", {},
      mark(other.verdict), html("a", { href: linkTo(other) }, other.place), data.verdicts[other.verdict].word))),
    html("div", { class: "scrolls" }, checkTable(cell)),
    cellFacts(cell),
    [...new Set(order)].filter((kind) => cell.kinds.has(kind)).map((kind) => failuresOfKind(cell, kind, wanted.get("case"))),
    cell.curve.length > 0 && plot([cell])));
  if (!panel.open) panel.showModal();
  panel.querySelector("button").focus();
}

// Without its link in the address, the same cell can be opened again.
panel.addEventListener("close", () => {
  if (!panel.open && location.hash.includes("=")) history.replaceState(null, "", location.href.split("#")[0]);
});
panel.addEventListener("mousedown", (event) => { if (event.target === panel) panel.close(); });
addEventListener("hashchange", followLink);
