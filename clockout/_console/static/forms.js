// A form's fields: reading them, showing their errors, and keeping them in step with one another.

import { get } from "./api.js";
import { sentence, tell } from "./dialog.js";
import { refresh } from "./live.js";
import { steadily } from "./steady.js";

// `ids[]` makes a list, and `texts.name` a member of an object. A blank field is left out.
export function fieldsOf(form, ignored = []) {
  const fields = {};
  for (const [name, value] of new FormData(form)) {
    if (value === "" || ignored.includes(name)) continue;
    const [, group, member] = name.match(/^(\w+)\.(.+)/) ?? [];
    if (name.endsWith("[]")) (fields[name.slice(0, -2)] ??= []).push(value);
    else if (group) (fields[group] ??= {})[member] = value;
    else fields[name] = value;
  }
  return fields;
}

function clearError(field) {
  document.getElementById(field.getAttribute("aria-describedby"))?.remove();
  for (const name of ["aria-invalid", "aria-describedby"]) field.removeAttribute(name);
}

export const clearErrors = (form) => form.querySelectorAll("[aria-invalid]").forEach(clearError);

// Each goes under its field, and the first field gets the focus. Returns those for which the form has no field.
export function showErrors(form, errors) {
  const left = new Map(Object.entries(errors));
  for (const field of form.querySelectorAll(":is(input, select, textarea):enabled:not([type=hidden])")) {
    if (!left.has(field.name)) continue;
    const id = `error-${[...document.forms].indexOf(form)}-${field.name}`;
    field.after(Object.assign(document.createElement("span"), { id, className: "field-error", textContent: sentence(left.get(field.name)) }));
    field.setAttribute("aria-invalid", "true");
    field.setAttribute("aria-describedby", id);
    left.delete(field.name);
  }
  form.querySelector("[aria-invalid]")?.focus();
  return [...left.values()];
}

export function hasUnappliedFilter() {
  const shown = (field) => field.defaultValue ?? (field.querySelector("[selected]") ?? field.options[0]).value;
  const fields = document.querySelectorAll("[data-filters] :is(input, select)");
  return [...fields].some((field) => field.value !== shown(field));
}

// A filter is tried first, so that a bad one stays in its form. The address has only the filters that are in use.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.hasAttribute("data-filters")) return;
  event.preventDefault();
  clearErrors(form);
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim() !== ""));
  const address = location.pathname + (query.size ? `?${query}` : "");
  const response = await fetch(address, { headers: { Accept: "application/json" } }).catch(() => null);
  if (response?.status !== 400) return location.assign(address);
  const problem = await response.json();
  const others = problem.fields ? showErrors(form, problem.fields) : [problem.error];
  if (others.length) tell("That filter cannot be used", { details: others, state: "refused" });
});

document.addEventListener("input", ({ target }) => target.hasAttribute("aria-invalid") && clearError(target));

// Rows that are ticked take the place of the fields that are marked `data-unless-ticked`.
export function showTicks(form) {
  const ticked = form.querySelectorAll("td :checked").length;
  form.querySelectorAll("[data-unless-ticked]").forEach((field) => (field.disabled = ticked > 0));
  form.querySelectorAll("output.ticked, .selection output").forEach((it) => (it.textContent = ticked ? `${ticked} selected` : ""));
}

// A form that `data-follows` one of its fields is drawn anew for each value of that.
function follow(form) {
  const name = form.dataset.follows, value = form.elements[name].value;
  if (value === (new URLSearchParams(location.search).get(name) ?? "")) return;
  history.replaceState(null, "", `?${new URLSearchParams({ [name]: value })}`);
  form.querySelector("[data-for]")?.remove();
  refresh({ evenIfPaused: true });
}

document.addEventListener("change", ({ target }) => {
  if (target.hasAttribute("data-selects-all")) {
    target.form.querySelectorAll("td [type=checkbox]").forEach((box) => (box.checked = target.checked));
  }
  if (target.type === "checkbox") showTicks(target.form);
  if (target.form?.dataset.follows) follow(target.form);
}, true);

// The reader may have begun before this script had loaded, or the browser may have put earlier choices back.
addEventListener("pageshow", () => {
  document.querySelectorAll("form[data-follows]").forEach(follow);
  document.querySelectorAll("form:has(td :checked)").forEach(showTicks);
});

// A run is asked what it takes only when somebody is about to talk to it, since a worker may have to replay it.
async function offerHandlers(target) {
  const part = target?.closest("[data-offers]");
  if (!part || !target.matches("input") || Date.now() - part.offeredAt < 5000) return;
  part.offeredAt = Date.now();
  const handlers = await get(part.dataset.offers);
  for (const form of handlers.error ? [] : part.querySelectorAll("form")) {
    const its = handlers.filter((it) => it.kind === form.dataset.kind);
    form.querySelector("datalist").replaceChildren(...its.map((it) => new Option(it.payload, it.name)));
    const said = its.map((it) => `${it.name} (${it.payload})`).join(", ");
    steadily(() => (form.querySelector(".offers").textContent = said && `It takes ${said}.`));
  }
}

for (const name of ["focusin", "input"]) document.addEventListener(name, ({ target }) => offerHandlers(target));
offerHandlers(document.activeElement); // Somebody may have begun before this script had loaded.

document.addEventListener("keydown", (event) => {
  // Enter would press the form's first button, which the reader has not chosen.
  if (event.key === "Enter" && event.target.matches("input") && event.target.form?.querySelectorAll("[data-action]").length > 1) {
    event.preventDefault();
  }
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("#find")?.focus();
  }
});
