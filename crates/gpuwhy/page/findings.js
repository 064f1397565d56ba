// The overview's answer: where a step goes, and what to fix.

import * as address from "./address.js";
import { card, div, element, facts, faint } from "./dom.js";
import { NOT_IN_FILE, isOnTimeline } from "./links.js";
import { css, ink, swatch } from "./paints.js";
import { duration, moment, percent, shareOf } from "./units.js";

/** @import { Finding, Outline, Report } from "./answers.js" */

/** A narrower part of the bar has no room for its name. */
const NAMED_PERCENT = 12;

/** The steps, or else what repeats and may be a model's layers. @param {Report} report */
export const iterations = ({ steps, repeats }) => steps ?? repeats;

/** @param {Report} report */
export const noun = ({ steps, repeats }) => (!steps && repeats ? "repeat" : "step");

/** By the step, where there are steps. @param {Report} report @param {number} totalNs */
export const perStep = (report, totalNs) => duration(Math.trunc(totalNs / (iterations(report)?.count ?? 1)));

/** @param {Report} report */
export const aStep = (report) => (iterations(report) ? ` a ${noun(report)}` : "");

/** The base of the savings, where the tracer's cost sets it visibly apart from the time measured. @param {Report} report */
export function untraced(report) {
  const { elapsed_ns, baseline_ns, held_up_launches } = report;
  return held_up_launches === 0 && elapsed_ns > baseline_ns && elapsed_ns >= 1.01 * baseline_ns
    ? perStep(report, baseline_ns)
    : null;
}

/** The rest of the time never goes, however little it is. @param {Finding} finding */
const shareSaved = ({ saving_percent }) => (saving_percent < 99.5 ? `${saving_percent.toFixed(0)}%` : "over 99%");

/** @param {Finding} finding */
const costsNothing = ({ saving_percent }) => saving_percent < 0.5;

/** @param {Report} report @param {Finding} finding */
export const savingOf = (report, finding) =>
  costsNothing(finding)
    ? "No cost in this run"
    : `Save ${perStep(report, finding.saving_ns)}${aStep(report)} (${shareSaved(finding)})`;

/** The terminal's lines on the kinds of step, the slow steps and the start-up. @param {Report} report */
export const stepLines = ({ step_lines }) =>
  step_lines.length > 0 && facts(step_lines.map(([label, parts]) => [label, parts.join(" · ")]));

/** Those on why `gpuwhy watch` saved the recording. @param {Report} report */
export const watchLines = ({ watch_lines }) =>
  watch_lines.length > 0 && div("banner", facts(watch_lines.map(([label, parts]) => [label, parts.join(" ")])));

/** @param {Report} report */
export function tooLong({ stopped_ns }) {
  if (stopped_ns === null) return null;
  return `The findings are of the whole run. The list of steps, the critical path and the causes on the timeline stop at ${moment(stopped_ns, 1e6)}; to see a later part of those, open it with --from.`;
}

/** @param {Report} report @param {Outline} outline */
export function breakdown(report, { tracks }) {
  const shares = report.breakdown.map((share, at) => ({ ...share, ...report.causes[at] }));
  const shown = shares.filter((share) => share.total_ns > 0);
  if (shown.length === 0) return null;
  const parts = shown.map(({ label, paint, time_percent }) => {
    const style = `flex: ${time_percent}; background: ${css(paint)}; color: ${ink(paint)}`;
    const title = `${label}, ${percent(time_percent / 100)}`;
    return element("span", { style, title }, time_percent >= NAMED_PERCENT && label);
  });
  const legend = shown.map(({ label, paint, total_ns, time_percent }) =>
    element(
      "li",
      {},
      swatch(paint),
      `${label} `,
      element("b", {}, perStep(report, total_ns)),
      faint(` ${percent(shareOf({ time_percent, total_ns }))}`),
    ),
  );
  return card(
    iterations(report) ? `Where a ${noun(report)} goes` : "Where the time goes",
    div("breakdown", ...parts),
    element("ul", { class: "legend" }, ...legend),
    report.summary.gpus.length > 1 && faint("The mean of all GPUs."),
    shown.some(({ cause }) => cause === "unknown") &&
      !tracks.some(({ kind }) => kind === "calls") &&
      faint("This trace holds no API calls, so it cannot tell why the GPU was idle. Trace CUDA or HIP calls too."),
    stepLines(report),
  );
}

/** @param {Report} report @param {Finding} finding @param {number} at @param {Outline} outline */
function findingRow(report, finding, at, outline) {
  const earlier = finding.overlaps.filter((other) => other < at).map((other) => other + 1);
  const isLine = finding.sources.some(({ source }) => source.split(" ")[0] === finding.place?.split(/[ ,]/)[0]);
  const notes = [
    finding.rule,
    finding.place && `${isLine ? "at" : "in"} ${finding.place}`,
    finding.ranks.length > 0 && `on ${finding.ranks.length > 1 ? "ranks" : "rank"} ${report.finding_ranks[at]}`,
    earlier.length > 0 && `removes some of the same time as ${earlier.join(" and ")}`,
  ];
  const hasEvidence = !outline.cut || report.instances[at].some((instance) => isOnTimeline(outline, instance));
  const base = untraced(report) ? `${untraced(report)} untraced` : aStep(report).trim() || "the time";
  return element(
    "a",
    { class: "finding", ...(hasEvidence && address.linkTo(address.onTimeline({ finding: at + 1 }))) },
    div("rank", String(at + 1)),
    div(
      "",
      element("b", {}, costsNothing(finding) ? "No cost" : `Save ${perStep(report, finding.saving_ns)}`),
      faint(costsNothing(finding) ? "in this run" : `${shareSaved(finding)} of ${base}`),
    ),
    div(
      "",
      element("p", {}, finding.message),
      element("p", {}, finding.remedy),
      element("p", { class: "faint" }, notes.filter(Boolean).join(" · ")),
    ),
    hasEvidence ? div("action", "Evidence →") : div("action faint", `Evidence ${NOT_IN_FILE}`),
  );
}

/** @param {Report} report @param {Outline} outline */
export function findings(report, outline) {
  const { findings: list, together_ns, baseline_ns, verdict } = report;
  if (list.length === 0 && !verdict) return null;
  const which = ["With that fix", "With both fixes"][list.length - 1] ?? "With all these fixes";
  return card(
    "What to fix",
    ...list.map((finding, at) => findingRow(report, finding, at, outline)),
    together_ns !== null &&
      element(
        "p",
        {},
        `${which}: `,
        element("b", {}, `${perStep(report, baseline_ns)} → ${perStep(report, together_ns)}${aStep(report)}`),
        faint(". Savings are predicted, for a run without the tracer."),
      ),
    verdict && element("p", {}, verdict),
  );
}
