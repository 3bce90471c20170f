// Small helpers for the page. Text only ever enters it as text nodes.

export const $ = (selector, within = document) => within.querySelector(selector);

export function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Leaves equal text alone, since a screen reader announces every change to a status. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Like replaceChildren, but those that stay are not moved, and so keep the focus. */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, place) => {
    if (parent.children[place] !== child) parent.insertBefore(child, parent.children[place] ?? null);
  });
}

export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (n, one, many = `${one}s`) => `${n.toLocaleString()} ${n === 1 ? one : many}`;
export const labelText = (label) => label ?? "none of these";

export function show(view) {
  for (const section of document.querySelectorAll("[data-view]")) section.hidden = section.id !== view;
}

let toastTimer;

export function toast(message, failed = false) {
  $("#toast").replaceChildren(el("p", { className: failed ? "failed" : "" }, message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), failed ? 10000 : 4000);
}

/** An event handler that runs once at a time, looks busy meanwhile and says why it failed. */
export function action(work) {
  return async (event) => {
    event.preventDefault();
    const control = event.submitter ?? event.currentTarget;
    if (control.ariaBusy) return;
    const errorLine = control.closest("dialog")?.querySelector(".error");
    errorLine?.replaceChildren();
    control.ariaBusy = "true";
    try {
      await work(event);
    } catch (error) {
      if (errorLine) errorLine.textContent = error.message;
      else toast(error.message, true);
    } finally {
      control.ariaBusy = null;
    }
  };
}

export function openDialog(dialog) {
  $(".error", dialog)?.replaceChildren();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

export async function confirmed(question, consequence, verb) {
  const dialog = $("#confirm");
  $("h2", dialog).textContent = question;
  $("p", dialog).textContent = consequence;
  $("[value=yes]", dialog).textContent = verb;
  return (await openDialog(dialog)) === "yes";
}

for (const button of document.querySelectorAll("[data-close]")) {
  button.onclick = () => button.closest("dialog").close();
}
