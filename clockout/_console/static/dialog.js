// Asking before an action, showing its progress, and telling how it went.

import { root } from "./api.js";
import { steadily } from "./steady.js";

const dialog = document.querySelector("#dialog");
const part = (name) => document.querySelector(`#dialog-${name}`);
const toast = document.querySelector("#toast");
let toastTimer, onClose = () => {};

// A message may begin with a name, such as that of an argument, which must keep its case.
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());

const item = (text, className = "") => Object.assign(document.createElement("li"), { textContent: sentence(text), className });

function open(title, { state = "", notice = "", items = [], close = "Close", confirm = null, page = null, isDanger = false }) {
  steadily(() => {
    dialog.dataset.state = state;
    part("title").textContent = sentence(title);
    part("notice").textContent = sentence(notice);
    part("details").replaceChildren(...items);
    part("progress").hidden = state !== "working";
    Object.assign(part("page"), { hidden: !page, href: root + page });
    part("close").textContent = close;
    Object.assign(part("confirm"), { hidden: confirm === null, textContent: confirm });
    part("confirm").classList.toggle("danger", isDanger);
    if (!dialog.open) dialog.showModal();
  });
  part("close").focus();
}

function question(title, options) {
  return new Promise((answer) => {
    onClose = () => answer(false);
    part("confirm").onclick = () => {
      answer(true);
      showProgress({});
    };
    open(title, options);
  });
}

// If it takes the place of an `earlier` preview, the `notice` says why, and the lines that differ are marked.
export function ask(preview, { confirm, isDanger, notice, earlier }) {
  const linesOf = (it) => [...Object.values(it.warnings), ...it.details];
  const warnings = Object.values(preview.warnings);
  const classOf = (line) => `${warnings.includes(line) ? "warning" : ""} ${earlier && !linesOf(earlier).includes(line) ? "new" : ""}`;
  const items = linesOf(preview).map((line) => item(line, classOf(line)));
  return question(`${preview.message}?`, { notice, items, close: "Go back", confirm, isDanger });
}

export function askToTryAgain(problem, close) {
  const items = [item(problem.error), item("Trying again is safe: it is done only once.")];
  return question("It is not known whether that was done", { state: "unknown", items, close, confirm: "Try again" });
}

// With no way to `stop` it, closing the dialog only hides it.
export function showProgress({ done, total }, stop) {
  onClose = stop ?? (() => {});
  const title = total ? `Working: ${done.toLocaleString("en")} of about ${total.toLocaleString("en")}` : "Working";
  open(title, { state: "working", close: stop ? "Stop" : "Hide" });
  Object.assign(part("progress"), { value: done ?? 0, max: total || 1 });
}

export function tell(title, { details = [], state = "done", page = null } = {}) {
  onClose = () => {};
  if (details.length || !["done", "asked"].includes(state)) return open(title, { state, page, items: details.map((it) => item(it)) });
  close();
  toast.textContent = sentence(title);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), 8000);
}

export function tellOnNextPage(title, page) {
  sessionStorage.clockoutTold = title;
  location.assign(root + page);
}

export function close() {
  steadily(() => dialog.close());
}

function leave() {
  close();
  onClose();
}

part("close").addEventListener("click", leave);
dialog.addEventListener("cancel", leave);

if (sessionStorage.clockoutTold) tell(sessionStorage.clockoutTold);
sessionStorage.removeItem("clockoutTold");
