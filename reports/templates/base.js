// The page's data, and how elements are made. Text only ever becomes text nodes, never markup.

const byId = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const FAILING = ["fail", "crash", "timeout"];

function filled(node, attributes = {}, ...children) {
  for (const name in attributes) node.setAttribute(name, attributes[name]);
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}
const html = (tag, ...rest) => filled(document.createElement(tag), ...rest);
const svg = (tag, ...rest) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);

const data = JSON.parse(byId("data").textContent);
const word = (index) => data.strings[index];
const places = data.places.map(word);
const families = data.families.map(([family, ops]) => [word(family), ops.map(word)]);
const familyOf = new Map(families.flatMap(([family, ops]) => ops.map((op) => [op, family])));
const dtypes = new Map(data.dtypes.map((names) => names.map(word)));

// The order of each row is that of page.py.
const cells = data.cells.map(([place, op, dtype, verdict, checks, kernel, tolerances, kinds, failures, curve]) => ({
  place: word(place), op: word(op), dtype: word(dtype), verdict: word(verdict), curve,
  checks: checks.map(([name, verdict, cases, failed, declined, ulp, share, reason]) => (
    { name: word(name), verdict: word(verdict), cases, failed, declined, ulp, share, reason: word(reason) })),
  kernels: kernel[0].map(word), libraries: kernel[1].map(word), tolerances: tolerances.map(word),
  kinds: new Map(kinds.map(([kind, count]) => [word(kind), count])),
  failures: failures.map((row) => row.map(word)).map(([id, kind, message, rerun, script, known]) => (
    { id, kind, message, rerun, script, known })),
}));

const keyOf = (place, op, dtype) => `${place}\0${op}\0${dtype}`;
const indexed = (some) => new Map(some.map((cell) => [keyOf(cell.place, cell.op, cell.dtype), cell]));
const linkTo = ({ place, op, dtype }) => `#${new URLSearchParams({ place, op, dtype })}`;
const mark = (verdict) => html("span", { class: `mark ${verdict}`, "aria-hidden": true }, data.verdicts[verdict].mark);
const figure = (value) => (Math.abs(value) >= 1000 ? value.toExponential(0).replace("+", "") : String(value));

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
});
