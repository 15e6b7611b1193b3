// Error against input. Each place has its own shape as well as its own colour.

const SHAPES = [
  "m-2.4 0a2.4 2.4 0 1 0 4.8 0a2.4 2.4 0 1 0-4.8 0", "m0-3 3 5.4h-6z", "m-2.2-2.2h4.4v4.4h-4.4z",
  "m0-3 3 3-3 3-3-3z", "m-3 0h6m-3-3v6", "m-2.4-2.4 4.8 4.8m0-4.8-4.8 4.8",
];
const PLOT = { width: 280, height: 124, left: 34, right: 262, top: 10, bottom: 102 };

function markers(place, points) {
  const series = places.indexOf(place) % SHAPES.length;
  return svg("path", { class: `series s${series}`, d: points.map(([x, y]) => `M${x} ${y}${SHAPES[series]}`).join("") });
}

// Magnitudes are laid out by their logarithm, with the negative ones mirrored about zero.
function inputScale(inputs) {
  const exponents = inputs.filter(Boolean).map((x) => Math.log10(Math.abs(x)));
  const floor = Math.min(0, ...exponents) - 1;
  const along = (x) => x && Math.sign(x) * (Math.log10(Math.abs(x)) - floor);
  const [low, high] = [Math.min(...inputs), Math.max(...inputs)];
  const position = (x) => PLOT.left + (PLOT.right - PLOT.left) * (along(x) - along(low)) / (along(high) - along(low) || 1);
  const ticks = [];
  for (const x of [low, high, 0, 1, -1]) {
    if (x >= low && x <= high && ticks.every((tick) => Math.abs(position(tick) - position(x)) > 24)) ticks.push(x);
  }
  return { position, ticks };
}

function errorScale(worst) {
  const linear = worst <= 8;
  const top = linear ? 2 ** Math.ceil(Math.log2(Math.max(worst, 1))) : 10 ** Math.min(Math.ceil(Math.log10(worst)), 308);
  const share = (error) => (linear ? error / top : Math.log1p(error) / Math.log1p(top));
  const ticks = [0, linear ? top / 2 : 10 ** Math.floor(Math.log10(top) / 2), top];
  return { position: (error) => PLOT.bottom - (PLOT.bottom - PLOT.top) * share(Math.max(error, 0)), ticks };
}

function plot(series) {
  const points = series.flatMap((cell) => cell.curve);
  const worst = Math.max(...points.map(([, error]) => error));
  const [x, y] = [inputScale(points.map(([input]) => input)), errorScale(worst)];
  const label = (value) => (value && Math.abs(value) < 0.01 ? value.toExponential(0) : figure(value));
  const { op, dtype } = series[0];
  return html("figure", { class: "card" },
    html("figcaption", { class: "between" }, html("b", {}, op), html("small", {}, `up to ${figure(worst)} ULP`)),
    svg("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": `Error of ${op} in ${dtype}` },
      y.ticks.flatMap((tick) => [
        svg("path", { class: "rule", d: `M${PLOT.left} ${y.position(tick)}H${PLOT.right}` }),
        svg("text", { x: PLOT.left - 7, y: y.position(tick) + 3, "text-anchor": "end" }, figure(tick))]),
      x.ticks.flatMap((tick) => [
        svg("path", { class: "rule", d: `M${x.position(tick)} ${PLOT.top}V${PLOT.bottom + 4}` }),
        svg("text", { x: x.position(tick), y: PLOT.bottom + 16, "text-anchor": "middle" }, label(tick))]),
      series.map((cell) => markers(cell.place, cell.curve.map(([at, error]) => [x.position(at), y.position(error)])))));
}

function drawPlots(shown) {
  const curves = shown.filter((cell) => cell.curve.length && cell.dtype === byId("plot-dtype").value);
  const plots = [...Map.groupBy(curves, (cell) => cell.op).values()].map(plot);
  byId("plots").replaceChildren(...(plots.length ? plots : [html("p", { class: "quiet" }, "No plot matches the filters.")]));
}

const plotted = cells.filter((cell) => cell.curve.length);
byId("curves").hidden = !plotted.length;
for (const dtype of dtypes.keys()) {
  if (plotted.some((cell) => cell.dtype === dtype)) byId("plot-dtype").add(new Option(dtype, dtype, false, dtype === "float32"));
}
filled(byId("series"), {}, places.map((place) => (
  html("li", {}, svg("svg", { viewBox: "-5 -5 10 10", width: 14, "aria-hidden": true }, markers(place, [[0, 0]])), place))));
