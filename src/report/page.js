
"use strict";
// Draws the page's charts at the width that they have. Users' text only ever becomes text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const COLOURS = 7;
const DASHES = ["none", "7 5", "2 5", "10 4 2 4"];
// Of more lines than this, only the best show at first. It is also the most that a pointer lists.
const MANY = 14;
const MARGIN = { top: 8, right: 14, bottom: 24 };
const SVG_TAGS = ["svg", "g", "path", "line", "text", "circle", "rect"];

/** @typedef {{x: number[], y: number[], spread: number[]}} Curve */
/** @typedef {{at: (value: number) => number, ticks: [number, string][]}} Scale */

/** @type {Set<number>} */
const hidden = new Set(data.lines.length > MANY ? data.lines.keys() : []);
const environments = new Set(data.panels.map(({ environment }) => environment)).size;
for (const { lines } of data.panels.filter(({ y }) => y === data.panels[0].y)) {
  lines.slice(0, Math.ceil(COLOURS / environments)).forEach(({ line }) => hidden.delete(line));
}
/** @type {(() => void)[]} */
const redraws = [];

/** @param {string} tag @param {Object<string, any>} attributes @param {...(Node|string)} children */
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Four significant digits, as in the table. @param {number} value */
function figure(value) {
  const size = Math.abs(value);
  const text = size >= 1e12 || (size < 1e-4 && size > 0)
    ? value.toExponential(3)
    : value.toLocaleString("en", size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
  return text.replace("-", "−");
}

/** @param {number} value @param {number} largest among the ticks, which share their notation */
function tickText(value, largest = Math.abs(value)) {
  const size = Math.abs(value);
  const text = size >= 1e15 || (size < 1e-4 && size > 0)
    ? Number(value.toPrecision(6)).toExponential()
    : value.toLocaleString("en", { notation: largest >= 1e4 ? "compact" : "standard", maximumSignificantDigits: 6 });
  return text.replace("-", "−");
}

/** @param {number[]} values @param {number} padding @returns {[number, number]} */
function extent(values, padding) {
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  if (low > high) return [0, 1];
  const isSpan = high - low > 1e-9 * Math.max(Math.abs(low), Math.abs(high));
  const spare = isSpan ? padding * (high - low) : 0.1 * Math.abs(low) || 1;
  return [low - spare, high + spare];
}

/** @param {[number, number]} ends @param {number} from @param {number} to @param {number} gap @returns {Scale} */
function linear([low, high], from, to, gap) {
  const least = (high - low) / Math.max(2, Math.abs(to - from) / gap);
  const unit = 10 ** Math.floor(Math.log10(least));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= least);
  const first = Math.ceil(low / step);
  const values = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step + 0);
  return {
    at: (value) => from + ((value - low) / (high - low)) * (to - from),
    ticks: values.map((value) => [value, tickText(value, Math.max(-low, high))]),
  };
}

/**
 * Clears `svg` and draws axes into it.
 * @param {SVGElement} svg @param {number[]} ys @param {(from: number, to: number) => Scale} across
 */
function axes(svg, ys, across) {
  const { width, height } = svg.getBoundingClientRect();
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const y = linear(extent(ys, 0.05), bottom, MARGIN.top, 34);
  const left = 12 + 7.2 * Math.max(3, ...y.ticks.map(([, text]) => text.length));
  const x = across(left, right);
  svg.replaceChildren();
  for (const [value, text] of y.ticks) {
    const at = y.at(value);
    svg.append(make("line", { class: "grid", x1: left, x2: right, y1: at, y2: at }));
    svg.append(make("text", { x: left - 6, y: at + 4, "text-anchor": "end" }, text));
  }
  for (const [value, text] of x.ticks) {
    const at = x.at(value);
    svg.append(make("line", { class: "grid", x1: at, x2: at, y1: MARGIN.top, y2: bottom }));
    const anchor = at + 3.5 * text.length > width ? "end" : "middle";
    svg.append(make("text", { x: anchor === "end" ? width : at, y: bottom + 16, "text-anchor": anchor }, text));
  }
  return { x, y, left, right, bottom };
}

/**
 * Adds a chart to `parent`. `draw` fills it, and gives what says which values lie under a pointer.
 * @param {Element} parent @param {string} caption
 * @param {(svg: SVGElement) => (x: number, y: number) => Element[]} draw
 */
function addChart(parent, caption, draw) {
  const svg = make("svg", { role: "img", "aria-label": caption });
  const values = make("div", { class: "values", hidden: "" });
  const chart = parent.appendChild(make("figure", {}, make("figcaption", {}, caption), svg, values));
  let valuesAt = () => [];
  const redraw = () => (valuesAt = draw(svg));
  const point = (/** @type {PointerEvent} */ event) => {
    const box = svg.getBoundingClientRect();
    const x = event.clientX - box.left;
    document.querySelectorAll(".values").forEach((other) => (other.hidden = true));
    values.replaceChildren(...valuesAt(x, event.clientY - box.top));
    values.hidden = !values.hasChildNodes();
    const beside = x > box.width / 2 ? x - 14 - values.offsetWidth : x + 14;
    values.style.left = `${Math.max(0, Math.min(beside, box.width - values.offsetWidth))}px`;
  };
  svg.addEventListener("pointermove", point);
  svg.addEventListener("pointerdown", point);
  svg.addEventListener("pointerleave", (event) => {
    // A finger leaves as it lifts, which is when its values can first be seen.
    if (event.pointerType === "touch") return;
    values.hidden = true;
    svg.querySelector(".pointer")?.remove();
  });
  new ResizeObserver(redraw).observe(svg);
  redraws.push(redraw);
  return chart;
}

/** @param {number} line */
const colour = (line) => `color: var(--line-${line % COLOURS})`;
/** @param {number} line */
const dashes = (line) => DASHES[Math.floor(line / COLOURS) % DASHES.length];

/** @param {number} line */
function sample(line) {
  const stroke = make("path", { class: "mean", d: "M1 5H21", "stroke-dasharray": dashes(line) });
  return make("svg", { class: "sample", style: colour(line), "aria-hidden": "true" }, stroke);
}

/** The index of the point that is nearest to `x`. @param {number[]} xs @param {number} x */
function nearest(xs, x) {
  return xs.reduce((best, value, index) => (Math.abs(value - x) < Math.abs(xs[best] - x) ? index : best), 0);
}

/** `x` must lie within `xs`. @param {number[]} xs @param {number[]} ys @param {number} x */
function interpolate(xs, ys, x) {
  const next = xs.findIndex((value) => value >= x);
  if (xs[next] === x || !ys.length) return ys[next];
  return ys[next - 1] + ((ys[next] - ys[next - 1]) * (x - xs[next - 1])) / (xs[next] - xs[next - 1]);
}

/** @param {any} panel @param {SVGElement} svg */
function drawCurves(panel, svg) {
  const lines = panel.lines.filter(({ line }) => !hidden.has(line));
  /** @type {Curve[]} */
  const curves = lines.flatMap(({ mean, singles }) => [mean, ...singles]);
  const edge = (/** @type {Curve} */ curve, sign) => curve.spread.map((half, index) => curve.y[index] + sign * half);
  const ys = curves.flatMap((curve) => [curve.y, edge(curve, 1), edge(curve, -1)].flat());
  const steps = curves.flatMap((curve) => curve.x);
  const { x, y, left, right, bottom } = axes(
    svg,
    ys.concat(panel.references.map(({ value }) => value)),
    (from, to) => linear(extent(steps.concat(0), 0), from, to, 60),
  );
  const places = (xs, values) => xs.map((step, index) => `${x.at(step).toFixed(1)} ${y.at(values[index]).toFixed(1)}`);
  // The stroke of no length shows a single point as a dot.
  const path = (/** @type {Curve} */ curve) => `M${places(curve.x, curve.y).join("L")}h0`;
  for (const { line, mean, singles } of [...lines].reverse()) {
    const group = svg.appendChild(make("g", { style: colour(line), "data-line": line }));
    if (mean.spread.length) {
      const outline = places(mean.x, edge(mean, 1)).concat(places(mean.x, edge(mean, -1)).reverse());
      group.append(make("path", { class: mean.x.length > 1 ? "band" : "single", d: `M${outline.join("L")}Z` }));
    }
    singles.forEach((single) => group.append(make("path", { class: "single", d: path(single) })));
    if (mean.x.length) group.append(make("path", { class: "mean", d: path(mean), "stroke-dasharray": dashes(line) }));
  }
  for (const { label, value } of panel.references) {
    const at = y.at(value);
    const [anchor, side] = at < bottom / 2 ? ["start", left + 4] : ["end", right - 4];
    svg.append(make("line", { class: "level", x1: left, x2: right, y1: at, y2: at }));
    svg.append(make("text", { class: "level-name", x: side, y: at < 20 ? at + 14 : at - 4, "text-anchor": anchor }, label));
  }

  const rule = make("line", { class: "pointer", y1: MARGIN.top, y2: bottom });
  const stepPlaces = steps.map(x.at);
  return (/** @type {number} */ pointer) => {
    if (!steps.length) return [];
    const step = steps[nearest(stepPlaces, pointer)];
    for (const end of ["x1", "x2"]) rule.setAttribute(end, x.at(step));
    svg.append(rule);
    const covers = (/** @type {Curve} */ curve) => curve.x[0] <= step && step <= curve.x.at(-1);
    const readings = lines.flatMap(({ line, mean, singles }) =>
      (covers(mean) ? [mean] : singles.filter(covers)).map((curve) => {
        const [value, half] = [curve.y, curve.spread].map((values) => interpolate(curve.x, values, step));
        return { line, value, half, isSingle: curve !== mean };
      }),
    );
    const rows = readings.sort((a, b) => b.value - a.value).slice(0, MANY).map(({ line, value, half, isSingle }) => {
      const reading = make("b", {}, figure(value) + (half === undefined ? "" : ` ± ${figure(half)}`));
      return make("div", {}, sample(line), reading, (isSingle ? "one seed of " : "") + data.lines[line]);
    });
    const more = readings.length > MANY ? [make("div", {}, `and ${readings.length - MANY} more`)] : [];
    return [make("div", {}, `step ${figure(step)}`), ...rows, ...more];
  };
}

/** Where a search's `key` puts its values. @param {any} key @param {number} from @param {number} to @returns {Scale} */
function scaleOf({ scale, values }, from, to) {
  const known = values.filter((value) => value !== null && (scale !== "log" || value > 0));
  if (scale === "linear") return linear(extent(known, 0.05), from, to, 60);
  if (scale === "log") {
    const [low, high] = extent(known.map(Math.log10), 0.05);
    const { at } = linear([low, high], from, to, 60);
    const every = Math.ceil(((high - low) * 60) / (to - from));
    const factors = high - low < 1.2 ? [1, 2, 5] : high - low < 2.5 ? [1, 3] : [1];
    const powers = Array.from({ length: Math.ceil(high) - Math.floor(low) + 1 }, (_, index) => Math.floor(low) + index);
    const ticks = powers.filter((power) => power % every === 0).flatMap((power) => factors.map((by) => by * 10 ** power));
    const shown = ticks.filter((tick) => low <= Math.log10(tick) && Math.log10(tick) <= high);
    return { at: (value) => at(Math.log10(value)), ticks: (shown.length ? shown : known.slice(0, 1)).map((tick) => [tick, tickText(tick)]) };
  }
  const options = [...new Set(known)].sort((a, b) => a - b || a.localeCompare(b, "en", { numeric: true }));
  const room = (to - from) / options.length;
  const letters = Math.max(3, Math.floor(room / 6.5));
  return {
    at: (value) => from + (options.indexOf(value) + 0.5) * room,
    ticks: options.map((value) => [value, value.length > letters ? `${value.slice(0, letters - 1)}…` : value]),
  };
}

/** @param {any} search @param {any} key @param {SVGElement} svg */
function drawTrials(search, key, svg) {
  const { x, y } = axes(svg, search.trials.map(({ value }) => value), (from, to) => scaleOf(key, from, to));
  const dots = search.trials.map((trial, index) => {
    // Trials with one value would hide each other.
    const aside = key.scale === "list" ? 16 * (((trial.trial * 0.618 + 0.5) % 1) - 0.5) : 0;
    const setting = key.values[index];
    return { ...trial, setting, cx: setting === null ? NaN : x.at(setting) + aside, cy: y.at(trial.value) };
  }).filter(({ cx }) => Number.isFinite(cx));
  for (const { trial, status, cx, cy } of [...dots].reverse()) {
    svg.append(trial === 0
      ? make("rect", { class: "trial given", x: cx - 4, y: cy - 4, width: 8, height: 8 })
      : make("circle", { class: status === "finished" ? "trial" : "trial early", cx, cy, r: 3.5 }));
  }
  return (/** @type {number} */ left, /** @type {number} */ top) => {
    const dot = dots[nearest(dots.map(({ cx, cy }) => Math.hypot(cx - left, cy - top)), 0)];
    if (!dot) return [];
    const score = make("div", {}, make("b", {}, figure(dot.value)), `trial ${dot.trial}, ${dot.status}`);
    return [score, make("div", {}, `${key.key}=${dot.setting}`)];
  };
}

function addLegend() {
  const buttons = data.lines.map((name, line) => make("button", { type: "button" }, sample(line), name));
  const mark = () => buttons.forEach((button, line) => button.setAttribute("aria-pressed", !hidden.has(line)));
  const onPress = (/** @type {Element} */ button, /** @type {() => void} */ change) => {
    button.addEventListener("click", () => {
      change();
      mark();
      redraws.forEach((redraw) => redraw());
    });
    return button;
  };
  buttons.forEach((button, line) => onPress(button, () => hidden.delete(line) || hidden.add(line)));
  const wholesale = data.lines.length <= COLOURS ? [] : [
    onPress(make("button", { type: "button" }, "show all"), () => hidden.clear()),
    onPress(make("button", { type: "button" }, "hide all"), () => buttons.forEach((_, line) => hidden.add(line))),
  ];
  mark();
  document.getElementById("legend").append(...wholesale, ...buttons);
}

addLegend();
data.panels.forEach((panel, index) => {
  const caption = `${panel.y} by step${panel.environment === null ? "" : `, on ${panel.environment}`}`;
  const chart = addChart(document.getElementById("curves"), caption, (svg) => drawCurves(panel, svg));
  chart.classList.toggle("leading", index === 0 && panel.environment === null);
});
document.querySelectorAll(".search").forEach((parent, index) => {
  const search = data.searches[index];
  search.keys.forEach((key) => addChart(parent, key.key, (svg) => drawTrials(search, key, svg)));
});
document.getElementById("download").addEventListener("click", (event) => {
  const letters = atob(document.getElementById("rlkit-payload").textContent);
  const zip = new Blob([Uint8Array.from(letters, (letter) => letter.charCodeAt(0))], { type: "application/zip" });
  event.currentTarget.href = URL.createObjectURL(zip);
});
