// Draws a scene: the ruler, the rows, and over them the selections and arrows.

import { drawCounter, drawEvents, shortened } from "./lanes.js";
import { colour } from "./paints.js";
import { LANE_HEIGHT, RULER_HEIGHT, TRACK_PADDING } from "./rows.js";
import { duration, moment } from "./units.js";

/** @import { Inspection, Position } from "./answers.js" */
/** @import { Scene } from "./scene.js" */
/** @typedef {CanvasRenderingContext2D} Pen */

const TICK_PIXELS = 125;

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function draw(canvas, scene) {
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const [width, height] = [scene.width, scene.height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.font = `11px ${colour("sans")}`;
  pen.textBaseline = "middle";
  const ticks = ticksOf(scene);
  drawRows(pen, scene, ticks.timesNs, false);
  drawRows(pen, scene, ticks.timesNs, true);
  drawSpan(pen, scene);
  for (const focus of [scene.hovered, scene.selected])
    if (focus) drawFocus(pen, scene, focus, focus === scene.selected);
  drawRuler(pen, scene, ticks);
}

/** @param {Pen} pen @param {string} paint @param {[number, number, number, number]} box */
function fillBox(pen, paint, ...box) {
  pen.fillStyle = colour(paint);
  pen.fillRect(...box);
}

/** @param {Scene} scene */
function ticksOf(scene) {
  const leastNs = Math.max(1, scene.nsPerPixel * TICK_PIXELS);
  const power = 10 ** Math.floor(Math.log10(leastNs));
  const stepNs = power * ([1, 2, 5].find((factor) => factor * power >= leastNs) ?? 10);
  const first = Math.floor(scene.fromNs / stepNs);
  const length = Math.ceil((scene.toNs - scene.fromNs) / stepNs) + 1;
  return { stepNs, timesNs: Array.from({ length }, (_, tick) => (first + tick) * stepNs) };
}

/** @param {Pen} pen @param {Scene} scene @param {number[]} ticksNs @param {boolean} pinned */
function drawRows(pen, scene, ticksNs, pinned) {
  const { tracks, groups } = scene.outline;
  const bottom = pinned ? scene.rows.pinnedBottom : scene.height;
  fillBox(pen, "surface", 0, 0, scene.width, bottom);
  for (const timeNs of ticksNs) fillBox(pen, "grid", Math.round(scene.x(timeNs)), 0, 1, bottom);
  for (const row of scene.visibleRows().filter((row) => row.isPinned === pinned)) {
    const top = scene.top(row);
    if (row.track === null) {
      fillBox(pen, "band", 0, top, scene.width, row.height);
      pen.fillStyle = colour("faint");
      pen.fillText(shortened(pen, groups[row.group].note, scene.width - 16), 8, top + row.height / 2);
    }
    drawInstance(pen, scene, row);
    fillBox(pen, row.track === null ? "line" : "grid", 0, top + row.height - 1, scene.width, 1);
  }
  for (const { row, track, lane, top } of scene.visibleLanes().filter(({ row }) => row.isPinned === pinned)) {
    const [records, { scale, kind }] = [scene.recordsOf(track, lane), tracks[track]];
    if (kind === "path" || kind === "gaps") drawUnanalysed(pen, scene, top);
    if (records && scale) drawCounter(pen, scene, records, scale, top, row.height - 2 * TRACK_PADDING);
    else if (records) drawEvents(pen, scene, records, top, tracks[track]);
  }
  if (pinned) fillBox(pen, "line", 0, bottom, scene.width, 1);
}

/** An empty stretch must not pass for one without gaps. @param {Pen} pen @param {Scene} scene @param {number} top */
function drawUnanalysed(pen, scene, top) {
  const { report, width } = scene;
  /** @param {number} left @param {number} right @param {string} why */
  const cover = (left, right, why) => {
    [left, right] = [Math.max(0, left), Math.min(width, right)];
    if (right <= left) return;
    fillBox(pen, "page", left, top, right - left, LANE_HEIGHT - 1);
    pen.fillStyle = colour("faint");
    if (pen.measureText(why).width < right - left - 8) pen.fillText(why, left + 4, top + LANE_HEIGHT / 2);
  };
  if (!report) return cover(0, width, "Analysing…");
  const before = report.steps?.warm_up ? "start-up and warm-up, not analysed" : "not analysed";
  const after = report.stopped_ns === null ? "not analysed" : "not drawn: the trace is too long";
  cover(0, scene.x(report.start_ns ?? Infinity), before);
  cover(scene.x(report.stopped_ns ?? report.end_ns ?? Infinity), width, after);
}

/** Far beyond the screen, a canvas draws wrongly or slowly. @param {Scene} scene @param {number} timeNs */
const nearX = (scene, timeNs) => Math.max(-40, Math.min(scene.width + 40, scene.x(timeNs)));

/**
 * Behind the events, whose colours mean something, and only in the process that it happened in.
 * @param {Pen} pen @param {Scene} scene @param {import("./rows.js").Row} row
 */
function drawInstance(pen, scene, row) {
  const { instance } = scene;
  const { groups, tracks } = scene.outline;
  const { process } = groups[row.group];
  if (!instance || (instance.near && process !== null && process !== groups[tracks[instance.near.track].group].process))
    return;
  const [left, right, top] = [nearX(scene, instance.from_ns), nearX(scene, instance.to_ns), scene.top(row)];
  fillBox(pen, "alarm-wash", left, top, Math.max(1, right - left), row.height);
  if (right - left > 8) for (const x of [left, right]) fillBox(pen, "alarm", Math.round(x), top, 1, row.height);
}

/** @param {Pen} pen @param {Scene} scene */
function drawSpan(pen, scene) {
  if (!scene.span) return;
  const [left, right] = [nearX(scene, scene.span.from_ns), nearX(scene, scene.span.to_ns)];
  const tracks = new Set(scene.span.tracks);
  for (const row of scene.visibleRows().filter((row) => row.track !== null && tracks.has(row.track))) {
    const top = row.isPinned ? row.top : Math.max(scene.top(row), scene.rows.pinnedBottom);
    fillBox(pen, "accent-wash", left, top, right - left, scene.top(row) + row.height - top);
  }
  for (const x of [left, right]) fillBox(pen, "accent", Math.round(x), 0, 1, scene.height);
}

/** @param {Pen} pen @param {Scene} scene @param {Position | Inspection} focus @param {boolean} isSelected */
function drawFocus(pen, scene, focus, isSelected) {
  /** @param {Position} place */
  const boxOf = (place) => {
    const row = scene.rows.of(place.track);
    const top = row ? scene.laneTop(row, place.lane) : 0;
    const isHidden = !row || row.track === null || (!row.isPinned && top < scene.rows.pinnedBottom);
    const y = row?.isPinned ? top : Math.max(top, scene.rows.pinnedBottom - LANE_HEIGHT / 2);
    return {
      left: nearX(scene, place.start_ns),
      right: nearX(scene, place.end_ns),
      top,
      middle: y + LANE_HEIGHT / 2,
      isHidden,
    };
  };
  const own = boxOf(focus);
  const links = "links" in focus ? focus.links.map((link) => ({ ...boxOf(link), relation: link.relation })) : [];
  pen.strokeStyle = pen.fillStyle = colour("text");
  for (const box of [own, ...links].filter((box) => !box.isHidden)) {
    pen.lineWidth = box === own && isSelected ? 2 : 1;
    pen.strokeRect(box.left - 0.5, box.top - 0.5, Math.max(2, box.right - box.left) + 0.5, LANE_HEIGHT);
  }
  pen.lineWidth = 1.3;
  for (const other of links) {
    // An arrow runs from cause to effect.
    if (other.relation === "launches") drawArrow(pen, own.left, own.middle, other.left, other.middle);
    else if (other.relation === "waits_for") drawArrow(pen, other.right, other.middle, own.right, own.middle);
    else if (other.relation === "held_by") drawArrow(pen, other.right, other.middle, own.left, own.middle);
    else if (other.relation === "launched_by" || other.relation === "recorded_by")
      drawArrow(pen, other.left, other.middle, own.left, own.middle);
  }
}

/** @param {Pen} pen @param {number} fromX @param {number} fromY @param {number} toX @param {number} toY */
function drawArrow(pen, fromX, fromY, toX, toY) {
  const bend = Math.max(24, Math.min(90, Math.abs(toX - fromX) / 2));
  pen.beginPath();
  pen.moveTo(fromX, fromY);
  pen.bezierCurveTo(fromX + bend, fromY, toX - bend - 6, toY, toX - 6, toY);
  pen.stroke();
  pen.beginPath();
  pen.arc(fromX, fromY, 2.5, 0, 2 * Math.PI);
  pen.moveTo(toX, toY);
  pen.lineTo(toX - 7, toY - 4);
  pen.lineTo(toX - 7, toY + 4);
  pen.fill();
}

/** @param {Pen} pen @param {Scene} scene @param {{stepNs: number, timesNs: number[]}} ticks */
function drawRuler(pen, scene, { stepNs, timesNs }) {
  fillBox(pen, "surface", 0, 0, scene.width, RULER_HEIGHT);
  fillBox(pen, "line", 0, RULER_HEIGHT, scene.width, 1);
  for (const timeNs of timesNs) {
    const x = Math.round(scene.x(timeNs));
    fillBox(pen, "line", x, 6, 1, RULER_HEIGHT - 6);
    pen.fillStyle = colour("faint");
    if (x >= 0) pen.fillText(moment(timeNs, stepNs, scene.toNs), x + 5, 13);
  }
  pen.fillStyle = colour("accent");
  for (const x of new Set(scene.matchStartsNs.map((timeNs) => Math.floor(nearX(scene, timeNs)))))
    pen.fillRect(x, RULER_HEIGHT - 5, 2, 5);
  for (const { from_ns, to_ns } of scene.evidence) {
    fillBox(
      pen,
      "alarm",
      nearX(scene, from_ns),
      RULER_HEIGHT - 4,
      Math.max(2, nearX(scene, to_ns) - nearX(scene, from_ns)),
      4,
    );
  }
  if (!scene.span) return;
  const [left, right] = [Math.max(0, scene.x(scene.span.from_ns)), Math.min(scene.width, scene.x(scene.span.to_ns))];
  if (right < left) return;
  const label = duration(scene.span.to_ns - scene.span.from_ns);
  const width = Math.max(right - left, pen.measureText(label).width + 12);
  fillBox(pen, "accent", (left + right - width) / 2, 4, width, 18);
  pen.fillStyle = colour("surface");
  pen.fillText(label, (left + right - pen.measureText(label).width) / 2, 13.5);
}
