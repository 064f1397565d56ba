// The first page: the answer, and then the largest tables.

import * as address from "./address.js";
import { askReport } from "./backend.js";
import { Slot, card, div, element, faint, figures } from "./dom.js";
import { aStep, breakdown, findings, iterations, noun, perStep, tooLong, watchLines } from "./findings.js";
import { exactly } from "./pattern.js";
import { stepChart } from "./steps.js";
import { Table, keepingEnd, numeric, painted, shareColumn } from "./table.js";
import { bytes, count, duration, number, percent, rate, shareOf, words } from "./units.js";

/** @import { Outline, Report } from "./answers.js" */

const ROWS = 6;

const BUSY_CAUSES = ["compute", "collective", "copy"];

/** @param {number} value From 0 to 100. */
const asPercent = (value) => percent(value / 100);

/** @param {string} text */
const sentence = (text) =>
  text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/\.?$/, ".");

/** @param {string[]} lines */
const list = (lines) => element("ul", {}, ...lines.map((line) => element("li", {}, line)));

/** `gpuwhy kernel` stops the program at some launches, so its traced times are mostly ours. @param {Report} report */
const isHeldUp = (report) => report.held_up_launches > 0;

/** @param {Report} report @param {Outline} outline */
function heading(report, { filters }) {
  const { command, summary, elapsed_ns, baseline_ns } = report;
  const steps = iterations(report);
  const { gpus } = summary;
  const name = gpus.every((gpu) => gpu.name === gpus[0].name) ? gpus[0]?.name : null;
  const title =
    gpus.length === 0
      ? (report.check_headline ?? "No GPU work")
      : !name
        ? count(gpus.length, "GPU")
        : gpus.length === 1
          ? name
          : `${gpus.length} × ${name}`;
  const busy = report.breakdown.filter((share) => BUSY_CAUSES.includes(share.cause));
  const busyPercent = busy.reduce((sum, share) => sum + share.time_percent, 0);
  const leftOut = steps?.warm_up ? `, after ${number(steps.warm_up)} of warm-up` : "";
  const over = steps ? `, over ${count(steps.count, noun(report))}${leftOut}` : "";
  const times = isHeldUp(report)
    ? [[perStep(report, baseline_ns), `${aStep(report)} without profiling${over}`.trim()]]
    : [
        [perStep(report, elapsed_ns), steps ? `a ${noun(report)}${over}` : "analysed"],
        [busy.length ? `${busyPercent.toFixed(0)}%` : "unknown", "of that the GPU is busy"],
        ...utilization(report),
      ];
  const where = filters.length > 0 ? "in the selected part" : "in all";
  const counts = [
    [number(summary.kernels.count), `kernels ${where}`],
    [number(summary.copies.count), `copies ${where}`],
  ];
  return [
    div("", element("h1", {}, title), command && element("code", { class: "faint" }, command)),
    gpus.length > 0 && figures([...times, ...counts]),
  ];
}

/** Decoding is bound by memory, so its MFU alone would mislead. @param {Report} report */
function utilization({ model, steps }) {
  const [mfu, bandwidth] = [model?.mfu_percent ?? null, model?.bandwidth_percent ?? null];
  return [
    mfu !== null && [mfu < 1 ? "under 1%" : `${mfu.toFixed(0)}%`, "MFU"],
    bandwidth !== null &&
      steps?.kinds[0]?.kind === "decode" && [`${bandwidth.toFixed(0)}%`, "of the memory's bandwidth"],
  ];
}

/** @param {Report} report */
function errors({ errors, summary, memory_lines }) {
  const unfinished = summary.trust.first_unfinished.map(
    ({ name, rank, device, stream }) =>
      `Never finished: ${name} on ${rank === null ? "" : `rank ${rank}, `}GPU ${device}, stream ${stream}`,
  );
  /** @param {Report["errors"][number]} error */
  const describe = ({ kernel, file, line, message }) => {
    const place = [kernel, file && `${file.split("/").at(-1)}:${line}`].filter(Boolean).join(" at ");
    return place ? `${place}: ${message}` : message;
  };
  const lines = [...errors.flatMap((error, at) => [describe(error), ...memory_lines[at]]), ...unfinished];
  return lines.length > 0 && div("card alarm", element("h2", {}, "The run went wrong"), list(lines));
}

/** @param {Report} report */
function ranks({ job }) {
  const link = job && element("a", address.linkTo({ page: "ranks" }), job.verdict[0]);
  return job && div(job.hangs.length > 0 ? "banner alarm" : "banner", link);
}

/** @param {Report} report @param {Outline} outline */
function tables(report, outline) {
  const { top_kernels, top_ranges, copies, critical_path, transfers } = report;
  const { gpus } = report.summary;
  /** @param {string} text @param {import("./address.js").Changes} changes */
  const link = (text, changes) => element("a", address.linkTo(changes), keepingEnd(text));
  /** @template Row @param {(row: Row) => number} totalNs */
  const timeColumn = (totalNs) =>
    numeric(iterations(report) ? `A ${noun(report)}` : "Total", totalNs, (ns) => perStep(report, ns));
  const warmUp = iterations(report)?.warm_up ? "The warm-up is left out." : "";
  /** @param {string} ofSeveral What the figures are where there are several GPUs. */
  const basis = (ofSeveral) => {
    const text = `${gpus.length > 1 ? `${ofSeveral} ${count(gpus.length, "GPU")}.` : ""} ${warmUp}`.trim();
    return text && faint(text);
  };
  const moved = copies.filter((row) => row.direction);
  return [
    top_kernels.length > 0 &&
      card(
        "Top kernels",
        new Table(
          [
            {
              title: "Kernel",
              kind: "wide",
              show: (row) => link(row.short_name, { page: "kernels", filter: null, kernel: row.name }),
            },
            shareColumn("Of kernel time", shareOf),
            timeColumn((row) => row.total_ns / Math.max(1, gpus.length)),
          ],
          top_kernels.slice(0, ROWS),
        ).element,
        basis("The mean of"),
      ),
    critical_path.length > 0 &&
      !isHeldUp(report) &&
      card(
        "Critical path",
        new Table(
          [
            {
              title: "Made of",
              kind: "wide",
              show: ([{ short_name, cause }, { label, paint }]) => {
                const text = !short_name
                  ? `${label} on the path`
                  : BUSY_CAUSES.includes(cause)
                    ? short_name
                    : `${label}: ${short_name}`;
                return painted(paint, link(text, address.onTimeline({ path: 1 })));
              },
            },
            shareColumn("Of the path", ([row]) => shareOf(row)),
            timeColumn(([row]) => row.total_ns),
          ],
          critical_path.slice(0, ROWS),
        ).element,
        faint("The one chain of work and waits that sets the length. Its waits are not the GPU's idle time above."),
      ),
    !isHeldUp(report) &&
      report.step_list.bars.length > 1 &&
      card("Steps", ...stepChart(report, outline), element("a", address.linkTo({ page: "steps" }), "Each step →")),
    top_ranges.length > 0 &&
      card(
        "Top ranges",
        new Table(
          [
            {
              title: "Range",
              kind: "wide",
              show: (row) => link(row.name, address.onTimeline({ find: exactly(row.name) })),
            },
            numeric("Count", (row) => row.count),
            numeric("Host time", (row) => row.host_ns, duration),
            numeric("GPU time", (row) => row.gpu_ns, duration),
          ],
          top_ranges.slice(0, ROWS),
        ).element,
        basis("Sums over"),
      ),
    moved.length > 0 &&
      card(
        "Copies",
        new Table(
          [
            {
              title: "Direction",
              kind: "wide",
              show: (row) =>
                element("span", {}, words(row.direction ?? ""), row.host_memory && faint(` · ${row.host_memory}`)),
            },
            numeric("Count", (row) => row.count),
            numeric("Size", (row) => row.bytes, bytes),
            numeric("Rate", (row) => row.bytes_per_s, rate),
          ],
          moved.slice(0, ROWS),
        ).element,
        basis("Sums over"),
      ),
    transfers.length > 0 &&
      !isHeldUp(report) &&
      card(
        "Transfer rates",
        new Table(
          [
            { title: "Direction", show: (row) => words(row.direction) },
            numeric("In flight", (row) => row.time_percent, asPercent),
            numeric("Rate", (row) => row.achieved_bytes_per_s, rate),
            numeric("Of the link", (row) => row.link_percent, asPercent),
            numeric("Behind kernels", (row) => row.hidden_percent, asPercent),
          ],
          transfers,
        ).element,
      ),
    gpus.length > 1 &&
      !isHeldUp(report) &&
      card(
        "GPUs",
        new Table(
          [
            {
              title: "GPU",
              kind: "wide",
              show: (gpu) => `${gpu.ranks.length ? `Rank ${gpu.ranks.join(", ")} · ` : ""}GPU ${gpu.device}`,
            },
            numeric("Busy", (gpu) => gpu.busy_percent, asPercent),
            numeric("Idle", (gpu) => gpu.idle_ns, duration),
          ],
          gpus,
        ).element,
        faint("Each from its own first work to its last."),
      ),
  ];
}

/** @param {Report} report */
function trust(report) {
  const { summary, replay, tracer_cost, elapsed_ns, baseline_ns, check_limits } = report;
  const { trust, warnings } = summary;
  const lost =
    trust.records_lost === null
      ? "This file does not say whether records were lost."
      : `${count(trust.records_lost, "record")} lost.`;
  const lines = [lost, ...check_limits.map(([label, text]) => sentence(`${label}: ${text}`))];
  if (isHeldUp(report)) {
    lines.push(`Profiling delayed ${count(report.held_up_launches, "launch", "launches")}.`);
  } else if (tracer_cost && baseline_ns > 0) {
    const added = ((100 * (elapsed_ns - baseline_ns)) / baseline_ns).toFixed(0);
    lines.push(`Tracing added ${tracer_cost.measured ? "about" : "an estimated"} ${added}%.`);
  }
  if (replay) {
    const error = Math.max(1, Math.ceil(replay.length_error_percent * 10)) / 10;
    const fit =
      error <= 5 ? `replays this run within ${error.toFixed(1)}` : `misses this run's length by ${error.toFixed(0)}`;
    lines.push(`The model ${fit}%.`, ...replay.limits.map(sentence));
  }
  return card("How far to trust this", list([...lines, ...warnings.map(sentence)]));
}

export class Overview {
  /** @param {HTMLElement} section @param {Outline} outline */
  constructor(section, outline) {
    new Slot(section).load("Analysing the run. The timeline can be used meanwhile.", async () => {
      const report = await askReport();
      const limit = tooLong(report);
      const answer = [
        watchLines(report),
        errors(report),
        ranks(report),
        limit && div("banner", limit),
        !isHeldUp(report) && breakdown(report, outline),
        findings(report, outline),
      ];
      return [
        div("overview", ...heading(report, outline), ...answer, div("pair", ...tables(report, outline)), trust(report)),
      ];
    });
  }
}
