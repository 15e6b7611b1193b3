// The filters, and the first drawing of all that they govern.

const form = byId("filters");

function offer(name, values, label = (value) => value) {
  form.elements[name].append(new Option("all", ""), ...values.map((value) => new Option(label(value), value)));
}

function searchable(cell) {
  const failures = cell.failures.flatMap((failure) => [failure.id, failure.message, failure.known]);
  const reasons = cell.checks.map((check) => check.reason);
  const words = [cell.op, cell.dtype, dtypes.get(cell.dtype), ...cell.kinds.keys(), ...cell.libraries, ...reasons];
  return cell.text ??= words.concat(failures).join("\n").toLowerCase();
}

function applyFilters() {
  const { text, family, verdict, kind, place } = Object.fromEntries(new FormData(form));
  const terms = text.toLowerCase().split(/\s+/).filter(Boolean);
  const columns = cells.filter((cell) => !place || cell.place === place);
  const shown = columns.filter((cell) => (!family || familyOf.get(cell.op) === family)
    && (!verdict || cell.verdict === verdict) && (!kind || cell.kinds.has(kind))
    && terms.every((term) => searchable(cell).includes(term)));
  byId("matches").value = `${number(shown.length)} of ${counted(cells.length, "pair")}`;
  drawMatrices(shown, columns);
  drawPlots(shown);
}

const kindsFound = new Set(cells.flatMap((cell) => [...cell.kinds.keys()]));
offer("family", families.map(([family]) => family).sort());
offer("verdict", Object.keys(data.verdicts), (verdict) => data.verdicts[verdict].word);
offer("kind", [...new Set([...Object.keys(data.kinds), ...kindsFound])].filter((kind) => kindsFound.has(kind)));
offer("place", places);
form.addEventListener("input", applyFilters);
form.addEventListener("reset", () => setTimeout(applyFilters)); // the fields are cleared after the event
form.addEventListener("submit", (event) => event.preventDefault());
byId("plot-dtype").addEventListener("input", applyFilters);
applyFilters();
followLink();
