// The flame graph page: GPU time under the stack of its launch, outermost at the top.

import * as address from "./address.js";
import { ask } from "./backend.js";
import { Slot, button, div, element, empty, faint, fill } from "./dom.js";
import { bottomUp, leavesUnder, matchedNs, nodeAt, pathTo } from "./flametree.js";
import { eventLink } from "./links.js";
import { css, ink, swatch } from "./paints.js";
import { exactWork, matcher } from "./pattern.js";
import { ALL_STACKS } from "./stack.js";
import { Table, keepingEnd, numeric, painted, shareColumn } from "./table.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { count, duration, percent } from "./units.js";

/** @import { Flame as Answer, FlameNode } from "./answers.js" */

const LEVEL_PIXELS = 22;
const NARROWEST_SHARE = 0.001;
/** @type {Record<string, string>} */
const OPTIONAL = { operator: "Operators", code: "Your code", library: "Framework code" };

/** Where less of the GPU's time has code, a line's box would be far narrower than the time that the line causes. */
const ENOUGH_CODE_SHARE = 0.9;

/** @type {import("./table.js").Column<import("./flametree.js").Leaf>[]} */
const COLUMNS = [
  {
    title: "GPU work inside",
    kind: "wide",
    sortBy: (row) => row.label.toLowerCase(),
    show: (row) => painted(row.paint, keepingEnd(row.label)),
  },
  shareColumn("Of the box", (row) => row.share),
  numeric("Total", (row) => row.total_ns, duration),
  numeric("Count", (row) => row.count),
];

export class Flame {
  #box = element("input", { type: "search", placeholder: "Highlight by name", "aria-label": "Highlight frames" });
  #status = element("span", { class: "faint clip grow", role: "status" });
  #graph = div("flame");
  #inside = new Table(COLUMNS, [], (row) => {
    this.#box.value = exactWork(row.label);
    this.#highlight();
  });
  #direction = button("Bottom up", () => {
    address.note({ up: address.text("up") ? null : 1, zoom: null });
    this.show();
  });
  #slot = new Slot(div("fill"));
  #toggles;
  #outline;
  /** The kinds of frame that are shown besides ranges. @type {string[]} */
  #kinds = [];
  /** @type {Answer | null} */
  #answer = null;
  /** @type {number | null} */
  #focus = null;
  /** @type {string | null} */
  #asked = null;

  /** @param {HTMLElement} section @param {import("./answers.js").Outline} outline */
  constructor(section, outline) {
    this.#outline = outline;
    this.#toggles = outline.frame_kinds.map((kind) => ({
      kind,
      toggle: button(OPTIONAL[kind], () => this.#toggle(kind)),
    }));
    fill(
      section,
      div("toolbar", this.#box, this.#status, ...this.#toggles.map(({ toggle }) => toggle), this.#direction),
      this.#slot.container,
    );
    this.#box.addEventListener("input", () => this.#highlight());
    this.#graph.addEventListener("pointerleave", hideTooltip);
    this.#graph.addEventListener("keydown", (event) => event.key === "Escape" && this.#zoom(null));
    addEventListener("themechange", () => this.#drawBoxes());
  }

  #highlight() {
    address.note({ highlight: this.#box.value });
    this.#drawBoxes();
  }

  /** @param {string} kind */
  #toggle(kind) {
    const kinds = this.#kinds.includes(kind) ? this.#kinds.filter((other) => other !== kind) : [...this.#kinds, kind];
    address.note({ frames: ["range", ...kinds].join("_"), zoom: null });
    this.show();
  }

  /** @param {string[]} wanted @param {AbortSignal} signal */
  #ask(wanted, signal) {
    const kinds = (this.#kinds = this.#outline.frame_kinds.filter((kind) => wanted.includes(kind)));
    for (const { kind, toggle } of this.#toggles) toggle.ariaPressed = String(kinds.includes(kind));
    return ask("flame", { kinds }, signal);
  }

  show() {
    const [chosen, isUp] = [address.text("frames"), address.text("up") !== ""];
    this.#box.value = address.text("highlight");
    this.#direction.ariaPressed = String(isUp);
    if (this.#asked === `${chosen} ${isUp}`) return this.#zoomAsAddressed();
    this.#asked = `${chosen} ${isUp}`;
    this.#answer = null;
    this.#slot.load("Following each launch to its stack…", async (signal) => {
      let answer = await this.#ask(chosen ? chosen.split("_") : ["operator", "code"], signal);
      const codeShare = answer.with_code_ns / answer.total_ns;
      const lacksCode = this.#outline.frame_kinds.includes("code") && codeShare < ENOUGH_CODE_SHARE;
      if (lacksCode && !chosen && !signal.aborted) answer = await this.#ask(["operator"], signal);
      if (signal.aborted) return [];
      if (answer.total_ns === 0)
        return [empty("No GPU time", "This trace, or the part that was selected, holds no GPU work.")];
      this.#answer = isUp ? bottomUp(answer) : answer;
      this.#inside.element.hidden = isUp;
      this.#zoomAsAddressed();
      const isFlat = answer.nodes.every((node) => node.kind === "work");
      const notes = [
        isFlat && "Nothing of the chosen kinds was recorded around the launches. NVTX ranges would group them.",
        lacksCode &&
          `The code behind ${percent(1 - codeShare)} of the GPU's time was not recorded. ${this.#outline.has_recorded_stacks ? ALL_STACKS : ""}`,
        answer.nodes_left_out > 0 &&
          `The ${count(answer.nodes_left_out, "smallest box", "smallest boxes")} are left out; their time is in their parents.`,
      ];
      return [this.#graph, ...notes.map((note) => note && div("more faint", note)), this.#inside.element];
    });
  }

  #zoomAsAddressed() {
    if (this.#answer) this.#zoom(nodeAt(this.#answer.nodes, address.text("zoom").split("\n")));
  }

  /** @param {number | null} focus */
  #zoom(focus) {
    const nodes = this.#answer?.nodes ?? [];
    this.#focus = focus;
    address.note({
      zoom: pathTo(nodes, focus)
        .map((at) => nodes[at].label)
        .join("\n"),
    });
    this.#drawBoxes()?.focus({ preventScroll: true });
    if (this.#answer) this.#inside.show(leavesUnder(this.#answer, focus));
  }

  /** @returns {HTMLElement | undefined} The box that is zoomed to. */
  #drawBoxes() {
    if (!this.#answer) return;
    const { nodes, total_ns: allNs } = this.#answer;
    const matches = matcher(this.#box.value);
    /** @param {FlameNode} node */
    const wanted = ({ label, kind }) => matches([label], kind === "work");
    const path = pathTo(nodes, this.#focus);
    const shownNs = this.#focus === null ? allNs : nodes[this.#focus].total_ns;

    const root = button(`All GPU work · ${duration(allNs)}`, () => this.#zoom(null));
    root.style.cssText = "width: 100%; background: var(--band)";
    const boxes = [root, ...path.map((at, level) => this.#boxOf(at, level + 1, 0, 1, wanted))];
    // By node: its level, and where its next child starts. A parent comes before its children.
    const placed = new Map([[this.#focus, { level: path.length, left: 0 }]]);
    let deepest = path.length;
    nodes.forEach((node, at) => {
      const [parent, share] = [placed.get(node.parent), node.total_ns / shownNs];
      if (!parent || !(share >= NARROWEST_SHARE)) return;
      boxes.push(this.#boxOf(at, parent.level + 1, parent.left, share, wanted));
      placed.set(at, { level: parent.level + 1, left: parent.left });
      parent.left += share;
      deepest = Math.max(deepest, parent.level + 1);
    });
    fill(this.#graph, ...boxes);
    this.#graph.style.height = `${(deepest + 1) * LEVEL_PIXELS}px`;

    const focus = this.#focus === null ? null : nodes[this.#focus];
    const link = focus && eventLink("Show its longest work on the timeline", focus.example, this.#outline);
    const highlighted =
      this.#box.value.trim() && `${percent(matchedNs(nodes, wanted) / allNs)} of GPU time is highlighted. `;
    fill(this.#status, highlighted, link ?? "Width is GPU time. Click a box to zoom to it.");
    return boxes[path.length];
  }

  /** @param {number} at @param {number} level @param {number} left @param {number} share @param {(node: FlameNode) => boolean} wanted */
  #boxOf(at, level, left, share, wanted) {
    const { nodes, total_ns: allNs } = /** @type {Answer} */ (this.#answer);
    const { label, paint, total_ns, count: pieces } = nodes[at];
    const amount = `${duration(total_ns)} · ${percent(total_ns / allNs)}`;
    const place = `top: ${level * LEVEL_PIXELS}px; left: ${left * 100}%; width: ${share * 100}%`;
    const opacity = wanted(nodes[at]) ? 1 : 0.3;
    const attributes = {
      style: `${place}; background: ${css(paint)}; color: ${ink(paint)}; opacity: ${opacity}`,
      "aria-label": `${label}, ${amount}`,
      onclick: () => this.#zoom(at),
      onpointermove: (/** @type {PointerEvent} */ event) =>
        showTooltip(
          event,
          element("strong", {}, swatch(paint), label),
          amount,
          faint(count(pieces, "kernel or copy", "kernels and copies")),
        ),
    };
    return element("button", attributes, share > 0.015 && label, share > 0.2 && ` · ${duration(total_ns)}`);
  }
}
