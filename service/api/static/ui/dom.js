// Building the page. Text only ever enters it as text nodes.

const present = (children) => children.flat().filter(Boolean);

/** `el("p.note.small", {hidden: true}, ...children)`. Children that are false or null are left out. */
export function el(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

export const button = (classes, content, onclick, properties) =>
  el(`button${classes}`, { type: "button", onclick, ...properties }, content);

export const fill = (parent, ...children) => parent.replaceChildren(...present(children));

/** Leaves equal text alone, since a screen reader announces every change to a status. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** A function that redraws `parent` only for other data, since redrawing loses the focus. */
export function redrawing(parent, draw) {
  let drawn;
  return (...data) => {
    const wanted = JSON.stringify(data);
    if (wanted !== drawn) fill(parent, draw(...data));
    drawn = wanted;
  };
}

/** Rows that outlive an update, with their focus and their errors. `build` gives {element, show}. */
export class KeyedList {
  #rows = new Map();

  constructor(element, keyOf, build) {
    Object.assign(this, { element, keyOf, build });
  }

  show(items) {
    const old = this.#rows;
    this.#rows = new Map(
      items.map((item) => [this.keyOf(item), old.get(this.keyOf(item)) ?? this.build(item)]),
    );
    for (const [key, row] of old) if (!this.#rows.has(key)) row.element.remove();
    items.forEach((item, place) => {
      const row = this.#rows.get(this.keyOf(item));
      const occupant = this.element.children[place] ?? null;
      row.show?.(item);
      if (occupant !== row.element) this.element.insertBefore(row.element, occupant);
    });
  }
}

export function saveFile(blob, filename) {
  const link = el("a", { href: URL.createObjectURL(blob), download: filename });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000); // nothing tells when the download has begun
}
