// Measures the viewer in Chromium on a generated recording. The exit status is 1 if a target is missed.
//
//     cargo build --release -p gpuwhy -p xtask && node bench/viewer/run.js [EVENTS | FILE]

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { availableParallelism, loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { inRepository, serve } from "../../crates/gpuwhy/tests/browser/viewer.js";
import { openTab } from "./tab.js";

const REQUESTS_PER_ZOOM = 60;
const ZOOM_STEP = 3;
const NARROWEST_NS = 1000;
const SEARCHED = "kernel<1";
const VIEWPORT = { width: 1920, height: 1080 };

const percentile = (values, share) => values.toSorted((a, b) => a - b)[Math.ceil(share * values.length) - 1];
const peakMb = (pid) => (Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) * 1024) / 1e6;

function meets(target, value, limit) {
  console.log(`${value <= limit ? "met   " : "MISSED"} ${target}: ${value.toFixed(1)} (at most ${limit})`);
  if (!(value <= limit)) process.exitCode = 1;
}

/** Runs in the page. Moves the real timeline to places spread over the trace, and times each request and picture. */
async function visit({ fromNs, roomNs, widthNs, count }) {
  const { go } = await import("./address.js");
  const canvas = document.querySelector(".stage canvas");
  const [requestsMs, picturesMs, sizes] = [[], [], []];
  for (let turn = 1; turn <= count; turn++) {
    // Each view differs from the last, or it would not be asked for.
    const startNs = Math.round(fromNs + ((turn * 0.618034 + Math.log(widthNs)) % 1) * roomNs);
    performance.clearResourceTimings();
    const beganMs = performance.now();
    // With every track shown, the only request is the picture's.
    go({ view: `${startNs}_${startNs + widthNs}`, busy: "all" });
    while (canvas.ariaBusy === "true") await new Promise(requestAnimationFrame);
    picturesMs.push(performance.now() - beganMs);
    for (const request of performance.getEntriesByType("resource")) {
      requestsMs.push(request.duration);
      sizes.push(request.decodedBodySize);
    }
  }
  return { requestsMs, picturesMs, sizes };
}

/** Runs in the page. Changes the address, and returns the time until something shows, and its text. */
async function show({ changes, selector, pattern = "" }) {
  const beganMs = performance.now();
  (await import("./address.js")).go(changes);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 20));
    const alert = document.querySelector("[role=alert]:not([hidden])");
    if (alert) throw new Error(alert.textContent);
    const text = document.querySelector(selector)?.textContent;
    if (text?.match(pattern))
      return { seconds: ((performance.now() - beganMs) / 1e3).toFixed(1), text: text.slice(0, 99) };
  }
}

/** Runs in the page. Counts from the start of the navigation. */
async function firstPictureMs() {
  const mark = () => performance.getEntriesByName("first picture")[0];
  while (!mark() && performance.now() < 60_000) await new Promise((resolve) => setTimeout(resolve, 50));
  return mark().startTime;
}

/** Returns the highest 95th percentile of any zoom. */
async function sweep(tab, { from_ns: fromNs, to_ns: toNs }) {
  console.log("    view (ns)   request p50, p95 (ms)   until drawn p95 (ms)   largest answer (kB)");
  const worst = [];
  for (
    let widthNs = Math.floor((toNs - fromNs) * 0.99);
    widthNs >= NARROWEST_NS;
    widthNs = Math.floor(widthNs / ZOOM_STEP)
  ) {
    const zoom = { fromNs, roomNs: toNs - fromNs - widthNs, widthNs, count: REQUESTS_PER_ZOOM };
    const { requestsMs, picturesMs, sizes } = await tab.run(visit, zoom);
    assert(requestsMs.length >= REQUESTS_PER_ZOOM, "every view makes a request");
    const cells = [
      percentile(requestsMs, 0.5),
      percentile(requestsMs, 0.95),
      percentile(picturesMs, 0.95),
      Math.max(...sizes) / 1e3,
    ];
    console.log(widthNs.toExponential(1).padStart(13), ...cells.map((cell) => cell.toFixed(1).padStart(15)));
    worst.push(cells[1]);
  }
  return Math.max(...worst);
}

async function measure(server, tab, expectedKernels) {
  const ask = async (question) =>
    (await fetch(`${server.url}ask`, { method: "POST", body: JSON.stringify(question) })).json();
  await tab.goTo(`${server.url}#page=timeline`);
  const [pageMs, outline] = [await tab.run(firstPictureMs), await ask({ ask: "outline" })];
  const lanes = outline.tracks.reduce((sum, track) => sum + track.lanes, 0);
  console.log(
    `${lanes} lanes; index ${(outline.indexing_ns / 1e6).toFixed(0)} ms, page to first picture ${pageMs.toFixed(0)} ms`,
  );

  const pages = { overview: ".overview", kernels: ".histogram", flame: ".flame", timeline: "[aria-busy=false]" };
  for (const [page, selector] of Object.entries(pages)) {
    console.log(`${page} ready after a further ${(await tab.run(show, { changes: { page }, selector })).seconds} s`);
  }
  if (expectedKernels) {
    const { from_ns, to_ns } = outline;
    const { rows } = await ask({ ask: "statistics", from_ns, to_ns, tracks: [...outline.tracks.keys()] });
    const indexed = rows.filter((row) => row.kind === "stream").reduce((sum, row) => sum + row.count, 0);
    assert.equal(indexed, expectedKernels, "the index holds every kernel");
  }
  const plainMs = await sweep(tab, outline);
  const search = {
    changes: { find: SEARCHED },
    selector: "[aria-label=Timeline] .toolbar [role=status]",
    pattern: "match",
  };
  const { seconds, text } = await tab.run(show, search);
  console.log(`"${SEARCHED}" has ${text}, found in ${seconds} s`);
  const requestMs = Math.max(plainMs, await sweep(tab, outline));

  const beganMs = performance.now();
  const event = (await ask({ ask: "search", text: SEARCHED, time_ns: Math.floor(outline.to_ns / 2), forwards: true }))
    .hit.event;
  assert.equal((await ask({ ask: "inspect", event })).event, event);
  await ask({ ask: "stack", event });
  console.log(`an event's details and its stack took ${(performance.now() - beganMs).toFixed(0)} ms`);

  const pageMb = Math.max(...(await tab.rendererPids()).map(peakMb));
  assert(pageMb > 0, "the page has a process");
  console.log(`load ${loadavg()[0].toFixed(1)}`);
  meets("peak resident memory of the server, MB", peakMb(server.pid), 3000);
  meets("a viewport request at the slowest zoom, 95th percentile, ms", requestMs, 50);
  meets("index and first picture once the file is read, ms", outline.indexing_ns / 1e6 + pageMs, 2000);
  meets("peak resident memory of the page's process, MB", pageMb, 300);
}

const input = process.argv[2] ?? "100000000";
const folder = mkdtempSync(join(tmpdir(), "gpuwhy-bench-"));
const tab = await openTab(join(folder, "profile"), VIEWPORT);
let server;
try {
  const isCount = /^\d+$/.test(input);
  const file = isCount ? join(folder, "long.gpuwhy") : input;
  const written = isCount
    ? JSON.parse(execFileSync(inRepository("target/release/xtask"), ["recording", input, file]))
    : {};
  console.log(`${availableParallelism()} cores, load ${loadavg()[0].toFixed(1)}, ${tab.version}`);
  const beganMs = performance.now();
  server = await serve(inRepository("target/release/gpuwhy"), file);
  console.log(`${written.events ?? file} read and indexed in ${((performance.now() - beganMs) / 1e3).toFixed(1)} s`);
  await measure(server, tab, written.kernels);
} finally {
  await Promise.all([tab.close(), server?.stop()]);
  rmSync(folder, { recursive: true, maxRetries: 5 });
}
