// What a button with `data-action` does. It gets a preview, asks if the button `data-asks` or the preview has a
// warning, sends the change under a key, and tells what came of it.

import { get, newKey, post } from "./api.js";
import { ask, askToTryAgain, close, showProgress, tell, tellOnNextPage } from "./dialog.js";
import { clearErrors, fieldsOf, hasUnappliedFilter, showErrors, showTicks } from "./forms.js";
import { clock, refresh } from "./live.js";

// The same request within this many milliseconds of its outcome is taken for a slip of the finger.
const REPEAT = 1000;
const TITLES = { refused: "Nothing was changed", failed: "That failed", unknown: "It is not known whether that was done" };
// The last change that was sent. Its key is used again for a repeat, and until its outcome is known.
let last = {};

async function change(button, fields) {
  const { action, asks } = button.dataset, request = JSON.stringify([action, fields]);
  if (last.request === request && last.unknown) {
    if (await askToTryAgain(last.unknown, "Forget that try")) return send(button, last);
    last = {};
    return null;
  }
  if (last.request === request && Date.now() < last.until) return send(button, last);
  const preview = await post(action, { ...fields, dry_run: true }, newKey(), showProgress);
  if (preview?.error) return { ...preview, state: "refused" };
  if (preview && !preview.count) return { error: `This would ${preview.message}.`, state: "refused", details: preview.details };
  const needsAsking = preview && (asks || Object.keys(preview.warnings).length);
  if (!preview || (needsAsking && !(await confirmed(button, preview)))) return null;
  return send(button, { request, fields, preview, key: newKey() });
}

async function confirmed(button, preview, more = {}) {
  const confirm = button.dataset.asks?.replace(" them", preview.count === 1 ? " it" : " them") ?? `${button.textContent} anyway`;
  if (await ask(preview, { confirm, isDanger: button.matches(".danger"), ...more })) return true;
  showErrors(button.form, preview.warnings);
  return false;
}

async function send(button, sent) {
  const { fields, preview, key } = (last = sent);
  const answer = await post(button.dataset.action, { ...fields, ...preview.confirm }, key, showProgress);
  const outcome = answer ?? (await outcomeOfStopped(key));
  if (outcome.preview) {
    last = {};
    const goesOn = await confirmed(button, outcome.preview, { notice: outcome.error, earlier: preview });
    return goesOn ? send(button, { ...sent, preview: outcome.preview, key: newKey() }) : null;
  }
  sent.unknown = outcome.state === "unknown" && outcome;
  sent.until = outcome.error ? 0 : Date.now() + REPEAT;
  if (!sent.unknown) return outcome;
  return (await askToTryAgain(outcome, "Close")) ? send(button, sent) : null;
}

async function outcomeOfStopped(key) {
  const outcome = await get(`/api/actions/${key}`);
  return outcome.error ? { error: "It was stopped, and its outcome is not on record.", state: "unknown" } : outcome;
}

function show(button, outcome) {
  const form = button.form, page = outcome.page ?? button.dataset.then;
  if (outcome.error) {
    close();
    const others = outcome.fields ? showErrors(form, outcome.fields) : [outcome.error, ...(outcome.details ?? [])];
    const title = form.hasAttribute("data-reads") ? "There is no answer" : TITLES[outcome.state ?? "refused"];
    return others.length && tell(title, { details: others, state: outcome.state ?? "refused" });
  }
  form.querySelectorAll("[type=checkbox]").forEach((box) => (box.checked = false));
  showTicks(form);
  const message = outcome.message + (outcome.is_repeat ? " (once, though it was sent twice)" : "");
  if (page && outcome.state !== "merged" && outcome.count !== 0) return tellOnNextPage(message, page);
  if (!outcome.text) return tell(message, { ...outcome, page: outcome.page });
  close();
  const when = Object.assign(document.createElement("div"), { className: "faint", textContent: `${message}, at ${clock.format(new Date())}` });
  form.querySelector(".answer").replaceChildren(when, outcome.text);
}

function outcomeOf(button) {
  const form = button.form, fields = fieldsOf(form, button.dataset.ignores?.split(" "));
  if (form.hasAttribute("data-reads")) return get(button.dataset.action, fields);
  if (form.hasAttribute("data-at-once")) return post(button.dataset.action, fields, newKey());
  if (form.hasAttribute("data-takes-filters") && !form.querySelector("td :checked") && hasUnappliedFilter()) {
    return { error: "Press Filter first. A filter has been changed, but the list is still that of the old ones." };
  }
  return change(button, fields);
}

document.addEventListener("submit", async (event) => {
  const form = event.target, button = event.submitter;
  if (!button?.dataset.action) return;
  event.preventDefault();
  if (form.isBusy) return;
  form.isBusy = true;
  button.ariaBusy = "true";
  try {
    clearErrors(form);
    form.querySelector(".answer")?.replaceChildren("Waiting for the answer…");
    const outcome = await outcomeOf(button);
    form.querySelector(".answer")?.replaceChildren();
    if (outcome) show(button, outcome);
  } finally {
    form.isBusy = false;
    button.ariaBusy = null;
    if (!form.hasAttribute("data-reads")) refresh({ evenIfPaused: !form.querySelector("td :checked") });
  }
});

document.documentElement.classList.add("ready");
