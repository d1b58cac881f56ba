// A click presses only the button that its owner was aiming at.

const SETTLING = 600;
let pointer = null;

const underPointer = () => pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("button, [type=checkbox]");
const meaningOf = (button) => button && `${button.textContent} ${button.disabled}`;

// For whatever changes the page by itself. A button that comes under the pointer then ignores it for a moment.
export function steadily(change) {
  const before = underPointer(), meant = meaningOf(before);
  change();
  const after = underPointer();
  if (!after || (after === before && meaningOf(after) === meant)) return;
  after.ariaDisabled = "true";
  setTimeout(() => (after.ariaDisabled = null), SETTLING);
}

for (const name of ["pointermove", "pointerdown"]) addEventListener(name, ({ x, y }) => (pointer = { x, y }), true);

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  const isSecondOfTwo = event.detail > 1 && button?.matches("[data-action], dialog button");
  if (isSecondOfTwo || (event.detail && event.target.closest("[aria-disabled=true]"))) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}, true);

// A key that is held down would otherwise go on to answer the question that it has opened.
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && !event.target.matches("textarea") && event.preventDefault(), true);
