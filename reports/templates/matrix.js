// The op x dtype matrices of verdicts and of errors, with the places side by side.

// The families with the most to fix come first.
const failingOps = cells.filter((cell) => FAILING.includes(cell.verdict)).map((cell) => cell.op);
const toFix = Map.groupBy(failingOps, (op) => familyOf.get(op));
families.sort(([a], [b]) => (toFix.get(b)?.length ?? 0) - (toFix.get(a)?.length ?? 0));

function drawMatrix(container, shown, columns, drawCell, emptyText) {
  const found = indexed(shown);
  const used = new Set(columns.map((cell) => cell.dtype));
  const names = [...dtypes.keys()].filter((dtype) => used.has(dtype));
  const sides = places.filter((place) => columns.some((cell) => cell.place === place));
  const across = (draw) => sides.flatMap((place) => [html("td", { class: "gap" }), ...names.map((d) => draw(place, d))]);
  const rows = new Set(shown.map((cell) => cell.op));
  const tables = families.map(([family, members]) => {
    const ops = members.filter((op) => rows.has(op));
    return ops.length > 0 && html("div", { class: "family", style: `--rows: ${ops.length}` }, html("table", {},
      html("thead", {},
        html("tr", {}, html("th", { class: "name", rowspan: 2 }, family), sides.flatMap((place) => [
          html("td", { class: "gap" }),
          html("th", { class: "side", colspan: names.length, scope: "colgroup", title: place }, place)])),
        html("tr", {}, across((_, dtype) => html("th", { scope: "col", title: dtype }, dtypes.get(dtype))))),
      html("tbody", {}, ops.map((op) => html("tr", {},
        html("th", { class: "name", scope: "row", title: op }, op),
        across((place, dtype) => {
          const cell = found.get(keyOf(place, op, dtype));
          return html("td", {}, cell && drawCell(cell));
        }))))));
  });
  container.style.setProperty("--sides", sides.length);
  container.style.setProperty("--columns", sides.length * names.length);
  container.replaceChildren(...(shown.length ? tables.filter(Boolean) : [html("p", { class: "quiet" }, emptyText)]));
  container.classList.toggle("overflows", container.scrollWidth > container.clientWidth);
  container.querySelector("a")?.setAttribute("tabindex", 0);
}

function cellLink(cell, says, attributes, content) {
  const label = `${cell.op} ${cell.dtype} on ${cell.place}: ${says}`;
  return html("a", { href: linkTo(cell), tabindex: -1, title: label, "aria-label": label, ...attributes }, content);
}

function verdictLink(cell) {
  const { word, mark } = data.verdicts[cell.verdict];
  return cellLink(cell, [word, ...cell.kinds.keys()].join(", "), { class: cell.verdict }, mark);
}

const forward = (cell) => cell.checks.filter((check) => check.name !== "grad");
const worstOf = (cell, name) => Math.max(0, ...forward(cell).map((check) => check[name]));
const ofBound = (share) => (share < 10 ? `${Math.round(100 * share)}%` : `${figure(Math.round(share))}×`);

function errorLink(cell) {
  const [ulp, share] = [worstOf(cell, "ulp"), worstOf(cell, "share")];
  const verdicts = forward(cell).map((check) => check.verdict);
  const verdict = verdicts.some((each) => FAILING.includes(each)) ? "fail" : verdicts.includes("known") ? "known" : "";
  const sign = verdict && html("span", {}, data.verdicts[verdict].mark);
  return cellLink(cell, `${verdict && `${verdict}, `}${ulp} ULP${share ? `, ${ofBound(share)} of the bound` : ""}`,
    { class: verdict, style: `--value: ${Math.min(share, 1)}` }, [sign, sign && !ulp ? "" : figure(ulp)]);
}

function drawMatrices(shown, columns) {
  drawMatrix(byId("verdicts"), shown, columns, verdictLink, "Nothing matches the filters.");
  const inexact = columns.filter((cell) => worstOf(cell, "ulp") > 0);
  const [ops, kinds] = ["op", "dtype"].map((name) => new Set(inexact.map((cell) => cell[name])));
  const measured = (cell) => ops.has(cell.op) && kinds.has(cell.dtype) && forward(cell).some((check) => check.cases);
  drawMatrix(byId("errors"), shown.filter(measured), columns.filter(measured), errorLink, "No error was measured.");
}

// A matrix is one tab stop, and the arrow keys move within it.
function neighbour(link, key) {
  const cell = link.parentElement;
  const vertical = key === "ArrowUp" || key === "ArrowDown";
  const line = vertical
    ? [...link.closest(".matrix").querySelectorAll("tbody tr")].map((row) => row.cells[cell.cellIndex])
    : [...cell.parentElement.cells];
  const links = line.map((each) => each.querySelector("a")).filter(Boolean);
  const step = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 }[key];
  return { Home: links[0], End: links.at(-1) }[key] ?? links[links.indexOf(link) + step];
}

for (const matrix of document.querySelectorAll(".matrix")) {
  matrix.addEventListener("keydown", (event) => {
    if (!event.target.matches("a") || event.altKey || !/^(Arrow|Home|End)/.test(event.key)) return;
    event.preventDefault();
    neighbour(event.target, event.key)?.focus();
  });
  matrix.addEventListener("focusin", ({ target }) => {
    if (!target.matches("a")) return;
    matrix.querySelector("a[tabindex='0']").tabIndex = -1;
    target.tabIndex = 0;
  });
}
