import { listen } from "../canvas/gestures.js";
import { Surface } from "../canvas/surface.js";
import { fitted, textWidth } from "../canvas/text.js";
import { BACKWARD, FORWARD } from "../enum-codes.js";
import { formatNs, formatRatio } from "../ui/format.js";
import { BOLD_FONT, FONT } from "../ui/theme.js";

/** @import { Group } from "./link-groups.js" */
/** @import { Shell } from "../shell.js" */
/** @import { Point } from "../canvas/surface.js" */

const SLOT_PX = 16;
const GAP_PX = 3;
const BRACKET_PX = 17;
const END_PX = 7;
const HEAD_PX = 22;
const TIME_PX = 54;
const LEAST_RIBBON_SHARE = 0.2;
// Below this width there is room for one name a ribbon, so the forward times and the right-hand names go.
const NARROW_PX = 560;

/**
 * @typedef {{ topPx: number, bottomPx: number, thickPx: number }} End One end of a ribbon: its vertical slot,
 *   and the thickness of the bar centred in it.
 * @typedef {{ group: Group, first: number, last: number, depth: number }} Bracket Spans an expanded module.
 *
 * @typedef {object} RibbonStyle
 * @property {(group: Group) => boolean} isMarked
 * @property {(group: Group) => boolean} isFaded
 * @property {(group: Group) => import("../ui/tooltip.js").Tip} tip
 * @property {(group: Group) => void} pick
 */

/** Ribbons from forward time on the left to backward time on the right. A slow backward widens its ribbon. */
export class Ribbons {
  /** @type {Set<string>} */
  unfolded = new Set();
  /** @type {Group[]} */
  #roots = [];
  /** @type {Group[]} */
  #shown = [];
  /** @type {Bracket[]} */
  #brackets = [];
  /** @type {[End[], End[]]} */
  #ends = [[], []];
  #leftPx = 0;
  #rightPx = 0;
  #ratioPx = 0;
  /** @type {Group | null} */
  #cursor = null;

  /**
   * @param {Shell} shell
   * @param {RibbonStyle} style
   */
  constructor(shell, style) {
    this.shell = shell;
    this.style = style;
    this.surface = new Surface("Forward and backward, by module", (ctx) => this.#draw(ctx), shell.signal);
    listen(this.surface, null, {
      hover: (point, event) => {
        this.#cursor = point && this.#hit(point);
        shell.tooltip.show(this.#cursor && style.tip(this.#cursor), event);
        this.surface.canvas.style.cursor = this.#cursor ? "pointer" : "";
        this.surface.invalidate();
      },
      click: (point) => {
        const group = this.#hit(point);
        shell.tooltip.hide();
        if (group?.children.length && point.xPx < this.#leftPx - this.#forwardTimePx) this.toggle(group);
        else if (group) style.pick(group);
      },
      key: (key) => this.#onKey(key),
    });
  }

  /** @param {Group[]} roots */
  show(roots) {
    [this.#roots, this.#shown, this.#brackets] = [roots, [], []];
    const hasTime = roots.some((root) => root.forwardNs + root.backwardNs > 0);
    /** @type {(groups: Group[], depth: number) => void} */
    const add = (groups, depth) => {
      for (const group of groups) {
        if (!this.unfolded.has(group.key) || group.children.length === 0) {
          // Views and transposes take no GPU time, so their empty ribbons are left out.
          if (group.forwardNs + group.backwardNs > 0 || !hasTime) this.#shown.push(group);
          continue;
        }
        const first = this.#shown.length;
        add(group.children, depth + 1);
        if (this.#shown.length > first)
          this.#brackets.push({ group, first, last: this.#shown.length - 1, depth });
      }
    };
    add(roots, 0);
    this.surface.fit(this.#leastHeightPx(), Math.min(340, 120 + 32 * this.#shown.length), 480);
    this.surface.invalidate();
  }

  /** @param {Group} group */
  toggle(group) {
    this.unfolded[this.unfolded.has(group.key) ? "delete" : "add"](group.key);
    this.show(this.#roots);
  }

  #arrange() {
    this.#ends = stack(this.#shown, Math.max(this.surface.heightPx, this.#leastHeightPx()) - 4);
  }

  /**
   * A ribbon's labels on the backward side. A module with a slow backward also names its slowest node.
   * @param {Group} group
   */
  #rightLabels(group) {
    if (group.children.length === 0 || !group.isLinked) return [group.nodeLabel];
    return group.isCostly ? [group.label, group.nodeLabel] : [group.label];
  }

  /** @param {Group} group */
  #fontOf(group) {
    return group.isCostly ? BOLD_FONT : FONT;
  }

  get #forwardTimePx() {
    return this.surface.widthPx < NARROW_PX ? 0 : TIME_PX;
  }

  #leastHeightPx() {
    return HEAD_PX + this.#shown.length * SLOT_PX + 150;
  }

  /** @param {string} key */
  #onKey(key) {
    let index = this.#cursor ? this.#shown.indexOf(this.#cursor) : -1;
    const group = this.#shown[index];
    const around = this.#brackets.find(({ first, last }) => first <= index && index <= last);
    if (key === "Enter" && group) this.style.pick(group);
    else if (key === "ArrowRight" && group?.children.length) this.toggle(group);
    else if (key === "ArrowLeft" && around) {
      index = around.first;
      this.toggle(around.group);
    } else if (key === "ArrowDown" || key === "ArrowUp") index += key === "ArrowUp" ? -1 : 1;
    else return key.startsWith("Arrow");
    index = Math.max(0, Math.min(this.#shown.length - 1, index));
    this.#cursor = this.#shown[index] ?? null;
    if (!this.#cursor) return true;
    this.#arrange();
    const end = this.#ends[0][index];
    this.surface.reveal(end.topPx - HEAD_PX, end.bottomPx);
    const place = () => ({ xPx: this.#leftPx, yPx: middle(end) });
    if (key !== "Enter") this.shell.tooltip.showOn(this.style.tip(this.#cursor), this.surface, place);
    return true;
  }

  /** @param {Point} point */
  #hit({ xPx, yPx: viewPx }) {
    const yPx = viewPx + this.surface.scrollPx;
    const [left, right] = this.#ends;
    const bracket = this.#brackets.find(
      ({ first, last, depth }) =>
        Math.floor(xPx / BRACKET_PX) === depth && left[first]?.topPx <= yPx && yPx < left[last]?.bottomPx,
    );
    if (bracket) return bracket.group;
    const across = Math.max(0, Math.min(1, (xPx - this.#leftPx) / (this.#rightPx - this.#leftPx)));
    const share = across * across * (3 - 2 * across);
    const index = left.findIndex(
      (end, at) => yPx < end.bottomPx + (right[at].bottomPx - end.bottomPx) * share,
    );
    return yPx < HEAD_PX ? null : (this.#shown[index] ?? null);
  }

  /** @param {CanvasRenderingContext2D} ctx */
  #draw(ctx) {
    const { widthPx, heightPx, scrollPx } = this.surface;
    const { colours } = this.shell.theme;
    const shown = this.#shown;
    if (shown.length === 0) return;
    const gutterPx = BRACKET_PX * Math.max(0, ...this.#brackets.map(({ depth }) => depth + 1));
    // The labels get the width that they need, as long as enough is left for the ribbons.
    const widest = (/** @type {(group: Group) => string} */ textOf) =>
      shown.reduce((most, group) => Math.max(most, textWidth(textOf(group), this.#fontOf(group))), 0);
    this.#ratioPx = widest(ratioText) + 12;
    const namesPx = [widest(leftLabel), widest((group) => this.#rightLabels(group).join("  "))];
    if (widthPx < NARROW_PX) namesPx[1] = 0;
    const [leftPx, rightPx] = [gutterPx + this.#forwardTimePx + 32, END_PX + TIME_PX + this.#ratioPx + 16];
    const roomPx = Math.max(0, (1 - LEAST_RIBBON_SHARE) * widthPx - leftPx - rightPx);
    const share = Math.min(1, roomPx / (namesPx[0] + namesPx[1] || 1));
    this.#leftPx = Math.round(leftPx + share * namesPx[0]);
    this.#rightPx = Math.round(widthPx - rightPx - share * namesPx[1]);
    this.#arrange();

    ctx.translate(0, -scrollPx);
    ctx.font = BOLD_FONT;
    ctx.fillStyle = colours.ink;
    const [forward, backward] = sides(shown).map((times) => formatNs(times.reduce((sum, ns) => sum + ns, 0)));
    ctx.fillText(`Backward  ${backward}`, this.#rightPx, 10);
    ctx.textAlign = "right";
    ctx.fillText(`Forward  ${forward}`, this.#leftPx, 10);
    for (const [index, group] of shown.entries()) {
      const [from, to] = this.#ends.map((ends) => ends[index]);
      if (
        Math.max(from.bottomPx, to.bottomPx) < scrollPx ||
        Math.min(from.topPx, to.topPx) > scrollPx + heightPx
      )
        continue;
      ctx.globalAlpha = this.style.isFaded(group) ? 0.25 : 1;
      this.#drawRibbon(ctx, group, from, to);
      this.#drawLabels(ctx, group, middle(from), middle(to), gutterPx);
    }
    Object.assign(ctx, { globalAlpha: 1, font: FONT, textAlign: "center" });
    for (const bracket of this.#brackets) this.#drawBracket(ctx, bracket);
  }

  /**
   * @param {CanvasRenderingContext2D} ctx
   * @param {Group} group
   * @param {End} from
   * @param {End} to
   */
  #drawRibbon(ctx, group, from, to) {
    const { theme, info } = this.shell;
    const costly = group.isCostly;
    const ahead = theme.pick(info.phases[FORWARD].colours);
    const back = theme.pick(costly ? info.costly.colours : info.phases[BACKWARD].colours);
    const [leftPx, rightPx] = [this.#leftPx, this.#rightPx];
    const [fromPx, toPx] = [from, to].map((end) => middle(end) - end.thickPx / 2);
    ctx.fillStyle = back;
    ctx.fillRect(rightPx, toPx, END_PX, to.thickPx);
    const path = new Path2D();
    if (group.isLinked) {
      ctx.fillStyle = ahead;
      ctx.fillRect(leftPx - END_PX, fromPx, END_PX, from.thickPx);
      const halfPx = (leftPx + rightPx) / 2;
      path.moveTo(leftPx, fromPx);
      path.bezierCurveTo(halfPx, fromPx, halfPx, toPx, rightPx, toPx);
      path.lineTo(rightPx, toPx + to.thickPx);
      path.bezierCurveTo(
        halfPx,
        toPx + to.thickPx,
        halfPx,
        fromPx + from.thickPx,
        leftPx,
        fromPx + from.thickPx,
      );
      path.closePath();
      const strength = group === this.#cursor ? "e6" : costly ? "c0" : "8c";
      ctx.fillStyle = ctx.createLinearGradient(leftPx, 0, rightPx, 0);
      ctx.fillStyle.addColorStop(0, ahead + strength);
      ctx.fillStyle.addColorStop(0.8, back + strength);
      ctx.fill(path);
    } else path.rect(rightPx, toPx, END_PX, to.thickPx);
    ctx.strokeStyle = theme.colours.ink;
    if (this.style.isMarked(group)) ctx.stroke(path);
  }

  /**
   * @param {CanvasRenderingContext2D} ctx
   * @param {Group} group
   * @param {number} fromPx
   * @param {number} toPx
   * @param {number} gutterPx
   */
  #drawLabels(ctx, group, fromPx, toPx, gutterPx) {
    const { colours } = this.shell.theme;
    const costly = group.isCostly;
    const strong = group === this.#cursor ? colours.accent : costly ? colours.warning : colours.ink;
    const labelColour = group.isModule || costly || group === this.#cursor ? strong : colours.muted;
    /** @type {(text: string, xPx: number, yPx: number, colour: string, align?: CanvasTextAlign) => void} */
    const write = (text, xPx, yPx, fillStyle, textAlign = "left") =>
      Object.assign(ctx, { fillStyle, textAlign }).fillText(text, xPx, yPx);
    const font = this.#fontOf(group);
    ctx.font = font;
    const label = fitted(leftLabel(group), this.#leftPx - this.#forwardTimePx - gutterPx - 30, font);
    if (group === this.#cursor || this.style.isMarked(group)) {
      ctx.fillStyle = colours.chosen;
      ctx.fillRect(gutterPx, fromPx - SLOT_PX / 2, this.#leftPx - END_PX - gutterPx, SLOT_PX);
    }
    if (group.children.length) write("▸", gutterPx + 5, fromPx, colours.muted);
    write(label, gutterPx + 16, fromPx, labelColour);
    if (group.isLinked && this.#forwardTimePx)
      write(formatNs(group.forwardNs), this.#leftPx - END_PX - 5, fromPx, colours.muted, "right");

    let xPx = this.#rightPx + END_PX + TIME_PX;
    write(formatNs(group.backwardNs), xPx, toPx, strong, "right");
    xPx += this.#ratioPx;
    write(ratioText(group), xPx, toPx, costly ? strong : colours.muted, "right");
    xPx += 10;
    const [name, node] = this.#rightLabels(group);
    const title = fitted(name, this.surface.widthPx - xPx - 4, font);
    write(title, xPx, toPx, labelColour);
    xPx += textWidth(title, font) + 6;
    ctx.font = FONT;
    if (node) write(fitted(node, this.surface.widthPx - xPx - 4), xPx, toPx, strong);
  }

  /**
   * @param {CanvasRenderingContext2D} ctx
   * @param {Bracket} bracket
   */
  #drawBracket(ctx, { group, first, last, depth }) {
    const { colours } = this.shell.theme;
    const { scrollPx, heightPx } = this.surface;
    const topPx = Math.max(scrollPx, this.#ends[0][first].topPx + 1);
    const bottomPx = Math.min(scrollPx + heightPx, this.#ends[0][last].bottomPx - 1);
    if (bottomPx <= topPx) return;
    ctx.fillStyle = group === this.#cursor ? colours.chosen : colours.panel;
    ctx.fillRect(depth * BRACKET_PX, topPx, BRACKET_PX - 2, bottomPx - topPx);
    ctx.save();
    ctx.translate(depth * BRACKET_PX + BRACKET_PX / 2 - 0.5, (topPx + bottomPx) / 2);
    ctx.rotate(-Math.PI / 2);
    ctx.fillStyle = colours.ink;
    ctx.fillText(fitted(group.label, bottomPx - topPx - 4), 0, 0);
    ctx.restore();
  }
}

/** @param {Group} group */
function leftLabel({ label, children, links }) {
  return children.length === 0 && links.length > 1 && label ? `${label} (${links.length})` : label;
}

/** @param {Group} group */
function ratioText({ isLinked, forwardNs, backwardNs }) {
  return isLinked ? formatRatio(backwardNs / forwardNs) : "";
}

/** @param {End} end */
function middle({ topPx, bottomPx }) {
  return (topPx + bottomPx) / 2;
}

/** @param {Group[]} groups */
function sides(groups) {
  return [groups.map((group) => group.forwardNs), groups.map((group) => group.backwardNs)];
}

/**
 * Position the ribbons' forward and backward ends at the largest scale that fits, with room for each label.
 * @param {Group[]} groups
 * @param {number} bottomPx
 */
function stack(groups, bottomPx) {
  const availablePx = bottomPx - HEAD_PX;
  const times = sides(groups);
  /** @type {(side: number[], scale: number) => number[]} */
  const slots = (side, scale) => side.map((ns) => Math.max(SLOT_PX, ns * scale + GAP_PX));
  const sum = (/** @type {number[]} */ values) => values.reduce((total, value) => total + value, 0);
  let [scale, tooLarge] = [0, availablePx / Math.max(1, ...times.map(sum))];
  for (let round = 0; round < 20; round++) {
    const tried = (scale + tooLarge) / 2;
    if (times.every((side) => sum(slots(side, tried)) <= availablePx)) scale = tried;
    else tooLarge = tried;
  }
  const ends = times.map((side) => {
    const heights = slots(side, scale);
    const sparePx = (availablePx - sum(heights)) / side.length;
    let atPx = HEAD_PX;
    return heights.map((slotPx, index) => {
      const topPx = atPx;
      atPx += slotPx + sparePx;
      return { topPx, bottomPx: atPx, thickPx: Math.max(1, side[index] * scale) };
    });
  });
  return /** @type {[End[], End[]]} */ (ends);
}
