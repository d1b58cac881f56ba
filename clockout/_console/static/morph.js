// Changing a part of the page into a newer drawing of it, in place, so that the reader loses nothing.

// These are set by scripts, and are not in the server's drawing.
const OURS = ["open", "aria-disabled", "aria-busy", "aria-invalid", "aria-describedby"];

// A button is known by its action, so that it never turns into another.
const keyOf = (node) => node.dataset?.key ?? node.dataset?.action ?? node.getAttribute?.("id");

export function morph(present, wanted) {
  if (present.nodeType !== Node.ELEMENT_NODE) {
    if (present.data !== wanted.data) present.data = wanted.data;
    return;
  }
  if (present.hasAttribute("data-keep")) return;
  if (present.matches("select") && present === document.activeElement) return; // Its menu may be open.
  copyAttributes(present, wanted);
  morphChildren(present, wanted);
}

// What was typed or ticked is no attribute, and so stays.
function copyAttributes(present, wanted) {
  for (const name of new Set([...present.getAttributeNames(), ...wanted.getAttributeNames()])) {
    if (OURS.includes(name)) continue;
    const value = wanted.getAttribute(name);
    if (value === null) present.removeAttribute(name);
    else if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
}

function morphChildren(present, wanted) {
  const spare = new Map();
  // An option is known by its value, so that the one which was chosen never comes to mean another.
  const identity = (node) => `${node.nodeName} ${keyOf(node) ?? (node.nodeName === "OPTION" ? node.value : "")}`;
  for (const node of present.childNodes) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const pairs = [...wanted.childNodes].map((node) => [spare.get(identity(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.className === "field-error" || node.remove());
  let place = present.firstChild;
  for (const [kept, node] of pairs) {
    if (place?.className === "field-error") place = place.nextSibling;
    if (kept) morph(kept, node);
    if (kept && (kept === place || kept.contains(document.activeElement))) place = stepPast(kept, place);
    else present.insertBefore(kept ?? node, place);
  }
}

// Moving a node would take the focus from it, so those that are in its way move instead.
function stepPast(kept, place) {
  const inTheWay = [];
  for (let node = place; node !== kept; node = node.nextSibling) inTheWay.push(node);
  kept.after(...inTheWay);
  return kept.nextSibling;
}
