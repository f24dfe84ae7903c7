"use strict";
const [chart, axis, selection, reset] =
  ["chart", "axis", "selection", "reset"].map((id) => document.getElementById(id));
const end = Number(chart.dataset.end);
let from = 0, span = end;

function show(start, stop) {
  from = Math.max(start, 0);
  span = Math.max(Math.min(stop, end) - from, 1e-5);
  chart.style.setProperty("--from", from);
  chart.style.setProperty("--span", span);
  reset.disabled = span >= end;
  drawAxis();
}

function drawAxis() {
  const [unit, name] = span > 18000 ? [3600, "h"] : span > 600 ? [60, "min"] : [1, "s"];
  const least = span / unit / Math.max(axis.clientWidth / 90, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((it) => it >= least);
  const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  axis.replaceChildren();
  for (let n = Math.ceil(from / unit / step); n * step * unit < from + span * 0.96; n++) {
    const tick = axis.appendChild(document.createElement("u"));
    tick.style.setProperty("--a", n * step * unit);
    tick.textContent = `${(n * step).toFixed(digits)} ${name}`;
  }
}

function timeAt(event) {
  const { left, width } = axis.getBoundingClientRect();
  return from + span * Math.min(Math.max((event.clientX - left) / width, 0), 1);
}

chart.onpointerdown = (down) => {
  if (down.button !== 0) return;
  const chosen = (event) => [timeAt(down), timeAt(event)].sort((a, b) => a - b);
  chart.setPointerCapture(down.pointerId);
  chart.onpointermove = (event) => {
    const [start, stop] = chosen(event);
    selection.style.cssText = `--a:${start};--b:${stop}`;
    selection.hidden = false;
  };
  chart.onpointerup = chart.onpointercancel = (event) => {
    chart.onpointermove = chart.onpointerup = chart.onpointercancel = null;
    selection.hidden = true;
    const [start, stop] = chosen(event);
    if (event.type === "pointerup" && stop - start > span / 300) show(start, stop);
  };
};

for (const button of document.querySelectorAll("button[data-from]")) {
  const start = Number(button.dataset.from), stop = Number(button.dataset.to);
  button.onclick = () => {
    show(start - (stop - start) / 4, stop + (stop - start) / 4);
    chart.scrollIntoView({ block: "nearest" });
  };
}
reset.onclick = () => show(0, end);
window.onresize = drawAxis;
drawAxis();
