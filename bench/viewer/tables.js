// Asks the viewer's server for every table of a long recording, and for some queries. The exit status is 1 if it takes
// too much memory.
//
//     cargo build --release -p gpuwhy && node bench/viewer/tables.js FILE

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { inRepository, serve } from "../../crates/gpuwhy/tests/browser/viewer.js";

const MOST_MB = 3000;
const QUERIES = [
  "SELECT * FROM kernels LIMIT 20",
  "SELECT short_name, count(*), sum(duration_ns) FROM kernels GROUP BY 1",
  "SELECT * FROM kernels ORDER BY duration_ns DESC LIMIT 20",
  "SELECT k.name, k.start_ns - c.end_ns FROM kernels k JOIN calls c ON c.id = k.call_id ORDER BY 2 DESC LIMIT 10",
  `SELECT s.name, sum(k.duration_ns) FROM spans s
    JOIN calls c ON c.process_id = s.process_id AND c.thread = s.thread AND c.start_ns BETWEEN s.start_ns AND s.end_ns
    JOIN kernels k ON k.call_id = c.id WHERE s.kind = 'range' GROUP BY 1`,
  "SELECT count(*), sum(bytes) FROM allocations",
];

const server = await serve(inRepository("target/release/gpuwhy"), process.argv[2]);

/** `fetch` would give up on an answer after five minutes. */
function ask(question) {
  return new Promise((resolve, reject) => {
    const asked = request(`${server.url}ask`, { method: "POST" }, (answer) => resolve(json(answer)));
    asked.on("error", reject).end(JSON.stringify(question));
  });
}

/** Prints the time and the peak of resident memory while it is answered, and returns that. */
async function measure(label, question) {
  writeFileSync(`/proc/${server.pid}/clear_refs`, "5");
  const beganMs = performance.now();
  assert.ifError((await ask(question)).error);
  const seconds = (performance.now() - beganMs) / 1e3;
  const peakMb = (Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${server.pid}/status`, "utf8"))[1]) * 1024) / 1e6;
  console.log(`${seconds.toFixed(1).padStart(6)} s ${peakMb.toFixed(0).padStart(6)} MB  ${label}`);
  return peakMb;
}

try {
  const peaksMb = [await measure("the overview", { ask: "report" })];
  for (const { name, by } of (await ask({ ask: "outline" })).tables) {
    peaksMb.push(await measure(by ? `${name} --by ${by}` : name, { ask: "table", name, by }));
  }
  for (const query of QUERIES) peaksMb.push(await measure(query.split("\n")[0], { ask: "sql", query }));
  const peakMb = Math.max(...peaksMb);
  console.log(`${peakMb <= MOST_MB ? "met   " : "MISSED"} peak memory, MB: ${peakMb.toFixed(0)} (at most ${MOST_MB})`);
  if (peakMb > MOST_MB) process.exitCode = 1;
} finally {
  await server.stop();
}
