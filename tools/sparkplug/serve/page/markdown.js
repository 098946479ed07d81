// The Markdown that models write, as elements. HTML in it stays text, and a picture becomes a link,
// as loading it would tell its host what the model put into its address.
import { element } from "./common.js";

const DEEPEST = 12;
const FENCE = /^( *)(`{3,}(?!.*`)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const DIVIDER = /^[ |:]*-[ |:-]*$/;
// A span's length is bounded, so that one that never closes costs little.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_~|#[\]<>])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,2000}?)\k<ticks>/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<address>https?:\/\/[^\s)]{1,2000})\)/,
    /\*\*(?<strong>\S.{0,2000}?)(?<=\S)\*\*(?!\*)/,
    /~~(?<del>\S.{0,2000}?)(?<=\S)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,500}?)(?<=[^\s*])\k<mark>(?![\w*])/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

function span({ escaped, code, label, address, ...styles }, depth) {
  if (escaped) return escaped;
  if (code) return element("code", [code]);
  if (address) {
    const properties = { href: address, title: address, target: "_blank", rel: "noreferrer" };
    return element("a", [label || address], properties);
  }
  const tag = ["strong", "del", "em"].find((name) => styles[name]);
  return element(tag, inline(styles[tag], depth + 1));
}

function inline(text, depth = 0) {
  const nodes = [];
  let done = 0;
  for (const match of depth < DEEPEST ? text.matchAll(INLINE) : []) {
    nodes.push(text.slice(done, match.index), span(match.groups, depth));
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)];
}

const indentOf = (line) => line.length - line.trimStart().length;
const outdent = (line, most) => line.slice(Math.min(most, indentOf(line)));

// The readers below take their block off the end of `lines`, which is in reverse order.

function takeWhile(lines, holds) {
  const taken = [];
  while (lines.length > 0 && holds(lines.at(-1))) taken.push(lines.pop());
  return taken;
}

function readFence(lines) {
  const [, indent, fence] = FENCE.exec(lines.pop());
  const closes = (line) => line.trim().startsWith(fence) && !/[^`~]/.test(line.trim());
  const code = takeWhile(lines, (line) => !closes(line)).map((line) => outdent(line, indent.length));
  lines.pop();
  return element("pre", [element("code", [code.join("\n")])]);
}

function readList(lines, depth) {
  const [, indent, first] = ITEM.exec(lines.at(-1));
  const isNumber = (marker) => /\d/.test(marker);
  const list = isNumber(first) ? element("ol", [], { start: parseInt(first) }) : element("ul");
  for (let item; (item = ITEM.exec(lines.at(-1) ?? "")) && isNumber(item[2]) === isNumber(first); ) {
    const head = lines.pop().slice(item[0].length);
    const rest = takeWhile(lines, (line) => !line.trim() || indentOf(line) > indent.length + 1);
    const own = [head, ...rest.map((line) => outdent(line, item[0].length))];
    list.append(element("li", blocks(own, depth + 1)));
  }
  return list;
}

const opensTable = (lines) =>
  lines.at(-1).includes("|") && lines.at(-2)?.includes("|") && DIVIDER.test(lines.at(-2));

function readTable(lines) {
  const row = (line, tag) => {
    const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
    return element("tr", cells.map((cell) => element(tag, inline(cell.trim()))));
  };
  const [head, , ...body] = takeWhile(lines, (line) => line.includes("|"));
  return element("table", [row(head, "th"), ...body.map((line) => row(line, "td"))]);
}

function readParagraph(lines) {
  const goesOn = (line) =>
    line.trim() && !opensTable(lines) &&
    ![FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line));
  return element("p", inline([lines.pop(), ...takeWhile(lines, goesOn)].join("\n").trim()));
}

function readBlock(lines, depth) {
  const line = lines.at(-1);
  if (FENCE.test(line)) return readFence(lines);
  if (HEADING.test(line)) {
    const [, marks, text] = HEADING.exec(lines.pop());
    return element(`h${marks.length}`, inline(text));
  }
  if (RULE.test(line)) {
    lines.pop();
    return element("hr");
  }
  if (depth < DEEPEST && QUOTE.test(line)) {
    const quoted = takeWhile(lines, (each) => QUOTE.test(each));
    return element("blockquote", blocks(quoted.map((each) => each.replace(QUOTE, "")), depth + 1));
  }
  if (depth < DEEPEST && ITEM.test(line)) return readList(lines, depth);
  return opensTable(lines) ? readTable(lines) : readParagraph(lines);
}

function blocks(forwards, depth) {
  const lines = [...forwards].reverse();
  const nodes = [];
  while (takeWhile(lines, (line) => !line.trim()), lines.length > 0) {
    nodes.push(readBlock(lines, depth));
  }
  return nodes;
}

export const markdown = (text) => element("div", blocks(text.split(/\r?\n/), 0));
