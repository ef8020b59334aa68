// Draws a reply from the blocks that the server parsed, and after them, as it is, what it has not parsed yet.

import { copy, directionOf, element, iconButton, setChildren } from "./dom.js";
import { coloured } from "./tokens.js";

const PLAIN_TAGS = new Set("p blockquote ul ol li hr table thead tbody tr th td strong em s code".split(" "));
const DIRECTED = "p, blockquote, ul, ol, table, th, td, h3, h4, h5, h6";
const LINK = /^(https?:\/\/|mailto:)/i;
const DEEPEST = 64;
const NO_LAYOUT = { blocks: [], length: 0 };

function codeBlock(language) {
  const code = element("code");
  const button = iconButton("copy", "Copy code", () => copy(button, code.textContent));
  const bar = element("div", { className: "bar" }, element("span", {}, language), button);
  return [element("div", { className: "code", dir: "ltr" }, bar, element("pre", { tabIndex: 0 }, code)), code];
}

function plainElement({ tag, href, first, align }) {
  if (tag === "a" && LINK.test(href))
    return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
  if (/^h[1-6]$/.test(tag)) return element(`h${Math.min(6, Number(tag[1]) + 2)}`); // below the page's own
  const made = element(PLAIN_TAGS.has(tag) ? tag : "span");
  if (first !== undefined) made.start = first;
  if (align) made.style.textAlign = align;
  return made;
}

// The element that an item opens, and the one that takes its content.
function opened(item) {
  if (item.tag === "pre") return codeBlock(item.language);
  const made = plainElement(item);
  return [item.tag === "table" ? element("div", { className: "table", tabIndex: 0 }, made) : made, made];
}

// A list or a table has one direction, in which its bullets and columns run.
const wholeDirection = (text) => (directionOf(text.replaceAll("\n", " ")) === "rtl" ? "rtl" : "ltr");

function drawBlock({ start, items }, marks) {
  const root = element("div");
  const open = [root];
  let last = null; // where the block's last line would go on
  for (const item of items) {
    const parent = open.at(-1);
    if (item.end) {
      open.pop();
    } else if (!item.tag) {
      parent.append(item.at === undefined ? item.text : coloured(item.text, start + item.at, marks));
    } else if (open.length > DEEPEST) {
      open.push(parent);
    } else {
      const [outer, inner] = opened(item);
      parent.append(outer);
      open.push(inner);
      if (/^(p|pre|li|h\d|td|th)$/.test(item.tag)) last = inner;
    }
  }
  for (const each of root.querySelectorAll(DIRECTED)) {
    const text = each.textContent;
    each.dir = each.matches("ul, ol, table, blockquote") ? wholeDirection(text) : directionOf(text);
  }
  return { node: root.firstElementChild, last };
}

export class Markdown {
  node = element("div", { className: "markdown" });
  #drawn = new Map(); // by block
  #layout = null;
  #length = 0; // of the text that is shown
  #unparsed = [];
  #sink = null; // takes the rest of the last line, or of an open block of code

  draw(text, given, marks) {
    const layout = given?.length <= text.length ? given : NO_LAYOUT;
    if (layout !== this.#layout) this.#drawBlocks(text, layout, marks);
    if (text.length > this.#length && !(layout.isWhole && !text.slice(this.#length).trim())) this.#extend(text, marks);
  }

  #drawBlocks(text, layout, marks) {
    for (const each of this.#unparsed.splice(0)) each.remove();
    this.#drawn = new Map(layout.blocks.map((block) => [block, this.#drawn.get(block) ?? drawBlock(block, marks)]));
    const drawn = [...this.#drawn.values()];
    setChildren(
      this.node,
      drawn.map((each) => each.node),
    );
    const isClosed = /(```|~~~)$/.test(text.slice(Math.max(0, layout.length - 3), layout.length));
    this.#sink = isClosed ? null : drawn.at(-1)?.last?.appendChild(element("span"));
    if (this.#sink) this.#unparsed.push(this.#sink);
    this.#layout = layout;
    this.#length = layout.length;
  }

  #extend(text, marks) {
    const takesLines = this.#sink?.matches("pre *, .unparsed");
    const lineEnd = takesLines ? -1 : text.indexOf("\n", this.#length);
    if (this.#sink) this.#append(text, lineEnd < 0 ? text.length : lineEnd, marks);
    const start = text.slice(this.#length).search(/\S/);
    if (start < 0) return;
    this.#sink = this.node.appendChild(element("p", { className: "unparsed", dir: "auto" }));
    this.#unparsed.push(this.#sink);
    this.#length += start;
    this.#append(text, text.length, marks);
  }

  #append(text, end, marks) {
    this.#sink.append(coloured(text.slice(this.#length, end), this.#length, marks));
    this.#length = end;
  }
}
