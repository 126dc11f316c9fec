// Builds the page. Strings only ever become text nodes, never markup.

import { spelled } from "./format.js";

export const $ = (selector, within = document) => within.querySelector(selector);

/** `el("p.note", {title: "…"}, "text", child)`. The properties are optional; so is any child. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function toned(colour, element) {
  element.style.setProperty("--tone", `var(--${colour})`);
  return element;
}

/** One of our own messages, in which `commands` stand between backticks. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));

export const note = (...children) => el("p.note", ...children);

/** A value from the database, in which null looks like no text. */
export const value = (text) => (text === null ? el("em.null", "null") : spelled(text));

export const legend = (entries) => el("ul.legend", entries.map(([colour, label]) => toned(colour, el("li", label))));

/** The changing part of a card. After a failure its last contents stay, dimmed. */
export class Panel {
  constructor(card) {
    this.card = card;
    this.body = card.appendChild(el("div.body"));
    this.chart = el("div.chart", { role: "img", ariaLabel: $("h2", card).textContent });
    this.reset();
  }

  show(...children) {
    this.card.classList.remove("stale");
    const lists = () => [...this.body.querySelectorAll(".scrolls")];
    const scrolled = lists().map(({ scrollLeft, scrollTop }) => [scrollLeft, scrollTop]);
    // A chart that left the page, even for a moment, would lose its tooltip.
    const stays = children[0] === this.chart && this.chart.isConnected;
    for (const child of [...this.body.childNodes]) if (!(stays && child === this.chart)) child.remove();
    this.body.append(...children.slice(+stays).filter(Boolean));
    lists().forEach((list, index) => list.scrollTo(...(scrolled[index] ?? [0, 0])));
  }

  empty(text, ...more) {
    this.show(el("div.empty", el("p", prose(text)), ...more));
  }

  reset() {
    this.empty("Loading…");
  }

  fail(error) {
    if ($(".empty", this.body)) this.show();
    $(".failure", this.body)?.remove();
    this.card.classList.add("stale");
    const [cause] = error.message.split(/ \(|; |\.$/); // the banner gives the cure
    this.body.append(el("p.failure", { title: error.message }, prose(`${cause}.`)));
  }
}
