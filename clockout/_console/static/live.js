// Keeping the page current, by asking for it again.

import { morph } from "./morph.js";
import { steadily } from "./steady.js";

const EVERY = 2000;
const WHILE_WORKING = 400;
const main = document.querySelector("main");
const banner = document.querySelector("#banner");
const button = document.querySelector("#live");
export const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "long" });
let timer, latest = 0, isPaused = false, isPressing = false;

// The page stands still while the reader has rows or text selected, or is pressing on something.
function isHeld() {
  const selection = getSelection();
  const hasText = !selection.isCollapsed && selection.containsNode(main, true);
  return isPaused || isPressing || hasText || main.querySelector("td :checked") !== null;
}

function showState() {
  if (!button) return;
  button.textContent = button.dataset.state = !banner.hidden ? "Offline" : isHeld() ? "Paused" : "Live";
  button.setAttribute("aria-pressed", isPaused);
}

function showTrouble(text) {
  if (banner.textContent !== text) banner.textContent = text;
  steadily(() => (banner.hidden = !text));
}

// Times go into the reader's zone. A figure learns its column's name, for a phone, which shows no headings.
function prepared(part) {
  for (const cell of part.querySelectorAll("td.number")) {
    cell.dataset.column = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
  }
  for (const element of part.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const isToday = time.toDateString() === new Date().toDateString();
    element.textContent = (isToday ? "" : `${time.toLocaleDateString("sv")} `) + clock.format(time);
  }
  return part;
}

export async function refresh({ evenIfPaused = false } = {}) {
  clearTimeout(timer);
  if (!main.hasAttribute("data-live")) return;
  const turn = ++latest;
  try {
    if (document.hidden) return;
    const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(10000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (turn !== latest) return;
    const stale = "What you see may be out of date.";
    if (response.status === 503) showTrouble(`Redis cannot be reached. ${stale} This page keeps trying.`);
    else if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) {
      showTrouble(`You are no longer signed in. ${stale} Load the page again.`);
    } else if (!page || response.status >= 500) showTrouble(`The console failed. ${stale} This page keeps trying.`);
    else {
      showTrouble("");
      if (evenIfPaused || !isHeld()) steadily(() => morph(main, prepared(page)));
    }
  } catch {
    if (turn === latest) showTrouble("The console does not answer. What you see may be out of date. This page keeps trying.");
  } finally {
    showState();
    if (turn === latest) later();
  }
}

function later() {
  timer = setTimeout(refresh, main.querySelector("[data-working]") ? WHILE_WORKING : EVERY);
}

// Under the pointer, a chart says its values.
main.addEventListener("pointermove", (event) => {
  main.querySelectorAll(".axis output").forEach((output) => (output.textContent = ""));
  const chart = event.target.closest(".plot svg");
  if (!chart) return;
  const box = chart.getBoundingClientRect();
  const series = [...chart.querySelectorAll("g")].map(({ dataset }) => [dataset.name, dataset.values.split(" ")]);
  const at = Math.round(((event.clientX - box.left) / box.width) * (series[0][1].length - 1));
  const time = new Date(1000 * (Number(chart.dataset.first) + at * chart.dataset.step));
  const day = chart.dataset.step > 60 ? `${time.toLocaleDateString("sv")} ` : "";
  const figures = series.map(([name, values]) => `${name} ${values[at]}`).join(", ");
  chart.closest(".chart").querySelector("output").textContent = `${day}${clock.format(time)}: ${figures}`;
});

button?.addEventListener("click", () => {
  isPaused = !isPaused;
  showState();
});
main.addEventListener("pointerdown", () => (isPressing = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => (isPressing = false));
document.addEventListener("change", showState);
document.addEventListener("visibilitychange", () => refresh());
prepared(main);
showState();
later();
