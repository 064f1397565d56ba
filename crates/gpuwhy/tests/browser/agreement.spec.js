// The page must say what the command line says, and say what its figures are of.

import { expect } from "@playwright/test";
import { duration } from "../../page/units.js";
import {
  BOTH_WAYS,
  card,
  cellsOf,
  cli,
  details,
  drawn,
  goTo,
  pathOf,
  pointAt,
  printed,
  reportOf,
  runSql,
  savedCsv,
  simulate,
  test,
} from "./fixtures.js";
import { STEPS, knownJob, knownRank, knownTrace, withSlowSteps } from "./traces.js";

test("each instance of a finding names and shows the rank that the report gives it", async ({ page, open }) => {
  const job = pathOf(knownJob(4));
  const { findings } = reportOf(job);
  expect(new Set(findings.flatMap(({ evidence }) => evidence.map(({ rank }) => rank))).size).toBeGreaterThan(1);
  await page.setViewportSize({ width: 1366, height: 650 });
  await open(job);
  for (const [at, { evidence }] of findings.entries()) {
    await card(page, "What to fix").getByRole("link").nth(at).click();
    for (const [place, { rank }] of evidence.entries()) {
      await expect(card(page, "Evidence")).toContainText(new RegExp(`on Rank ${rank} · [^:]*: ${place + 1} of`));
      await expect(page.getByRole("button", { name: `Rank ${rank} · Host` })).toBeInViewport();
      await page.keyboard.press("n");
    }
    await goTo(page, "Overview");
  }
});

test("a job's overview gives a step's times for one GPU, and names the base of each share", async ({ page, open }) => {
  const job = pathOf(knownJob(3));
  const { top_kernels, steps } = reportOf(job);
  await open(job);
  const top = await cellsOf(card(page, "Top kernels").getByRole("row").nth(1));
  expect(top).toMatchObject({ "Of kernel time": `${top_kernels[0].time_percent.toFixed(1)}%` });
  expect(Object.values(top).at(-1)).toBe(
    duration(top_kernels[0].total_ns / (steps ?? reportOf(job).repeats).count / 3),
  );
  await expect(card(page, "Top kernels")).toContainText("The mean of 3 GPUs");
  await expect(card(page, "Top ranges")).toContainText("Sums over 3 GPUs");
  await expect(card(page, "Critical path").getByRole("row", { name: "launch overhead" })).toContainText("on the path");
  await expect(page.getByRole("columnheader", { name: "Share", exact: true })).toHaveCount(0);
});

test("the time before a rank's trace is not put down to its program", async ({ page, open }) => {
  const job = [knownRank(0), knownRank(1, ({ ts }) => ts >= 105_000)];
  await open(job, { hash: "page=timeline&view=0_199000000&only=Rank 1 ·" });
  await page.mouse.click(...(await pointAt(page, "Gaps by cause", 50_000_000)));
  await expect(details(page).getByRole("heading").first()).toHaveText("another process");
  await expect(details(page)).not.toContainText(/own code|Stack/);
});

test("the overview has the terminal's lines on steps, and a finding's ranks", async ({ page, open }) => {
  const slow = pathOf(withSlowSteps());
  const line = /Slow steps (.*)/.exec(printed("report", slow))[1];
  await open(slow);
  await expect(card(page, "Where a step goes")).toContainText(`Slow steps${line}`);

  const training = "examples/recordings/gpt2-training.gpuwhy";
  await open(training);
  await expect(card(page, "Where a step goes")).toContainText(
    `Start-up${duration(reportOf(training).startup_ns)}, left out`,
  );

  const job = simulate("job", "ranks=4", "loader=1").path;
  const at = reportOf(job).findings.findIndex(({ ranks }) => ranks.join() === "1");
  expect(at).toBeGreaterThanOrEqual(0);
  await open(job);
  await expect(card(page, "What to fix").getByRole("link").nth(at)).toContainText("on rank 1");
});

for (const [from, html] of BOTH_WAYS) {
  test.describe(`from ${from}`, () => {
    test("a span that cuts through kernels counts them as --from and --to do", async ({ page, open }) => {
      const job = pathOf(knownJob(2));
      const [fromNs, toNs] = [10_250_000, 12_500_000];
      const kernels = (...filters) =>
        cli("stats", "kernels", job, "--from", `${fromNs}ns`, "--to", `${toNs}ns`, ...filters);
      const figures = (row) => [
        row.Name,
        ...["Count", "Total (ns)", "Mean (ns)", "Longest (ns)"].map((key) => Number(row[key])),
      ];
      const expected = (row) => [row.short_name, row.count, row.total_ns, row.mean_ns, row.max_ns];
      await open(job, { html, hash: `page=timeline&span=${fromNs}_${toNs}` });
      await drawn(page);
      const rows = await savedCsv(page);
      expect(rows.map(figures)).toEqual(kernels().map(expected));
      expect(rows[0]["In the span (ns)"]).toBe(String(2 * (150_000 + 2 * 300_000)));

      await page.getByRole("button", { name: "By GPU" }).click();
      await expect(details(page)).toContainText("Rank 1 · GPU 0");
      const ofOne = (await savedCsv(page)).filter((row) => row.Where.startsWith("Rank 1"));
      expect(ofOne.map(figures)).toEqual(kernels("--rank", 1).map(expected));

      // Two of the three `forward` ranges have their nested range of 20 µs in the span.
      await details(page).getByLabel("Kind of event").selectOption("range");
      const [forward] = await savedCsv(page);
      expect([forward["In the span (ns)"], forward["Self (ns)"]]).toEqual(["2050000", "2010000"]);
    });

    test("a kernel's links find that kernel, and none whose name contains its own", async ({ page, open }) => {
      const trace = knownTrace();
      for (const event of trace.traceEvents) {
        if (event.cat === "kernel") event.name = event.dur === 300 ? "scale_rows" : "scale";
        if (event.cat === "cpu_op") event.name = "scale";
      }
      const { count, time_percent } = cli("stats", "kernels", pathOf(trace)).find(({ name }) => name === "scale");
      await open(trace, { html, hash: "page=kernels&kernel=scale" });
      await page.getByRole("link", { name: "Find every launch" }).click();
      await expect(page.getByText(`${count} matches`)).toBeVisible();
      await page.goBack();
      await page.getByRole("link", { name: "Who launches it" }).click();
      await expect(page.getByText(`${time_percent.toFixed(1)}% of GPU time is highlighted`)).toBeVisible();
    });

    test("a view that --from and --to cut says so", async ({ page, open }) => {
      const args = ["--from", "20ms", "--to", "50ms"];
      const { summary } = cli("report", pathOf(knownTrace()), ...args);
      await open(knownTrace(), { html, args });
      await expect(page.getByRole("banner")).toContainText("Only from 0.020000 s, to 0.050000 s");
      await expect(page.locator(".figures")).toContainText(`${summary.kernels.count}kernels in the selected part`);
      if (html) return;
      await goTo(page, "SQL");
      await runSql(page, "SELECT count(*) FROM kernels");
      await expect(page.getByRole("cell")).toHaveText([String(summary.kernels.count)]);
    });
  });
}

test("sorting a long result sorts all of it, and a row leads to the timeline", async ({ page, open }) => {
  const job = pathOf(knownJob(3));
  const query = "SELECT short_name, start_ns, end_ns, rank * 1000000000 + start_ns AS key FROM kernels ORDER BY key";
  const [last] = cli("sql", job, `${query} DESC LIMIT 1`);
  await open(job, { hash: "page=sql" });
  await runSql(page, query);
  await page.getByRole("button", { name: "key", exact: true }).click();
  const first = page.locator("tbody tr").first();
  await expect(first).toContainText(String(last.key));
  await first.getByRole("link", { name: "Show" }).click();
  await expect(details(page).locator("tbody tr")).toContainText([last.short_name]);

  await goTo(page, "Tables");
  await page.getByRole("link", { name: "trace", exact: true }).click();
  await expect(page.getByText("These are the first 1,000 rows")).toBeVisible();
  await page.getByRole("button", { name: "Start", exact: true }).click();
  await expect(card(page, "Tables").locator("[aria-busy=false] > table")).toBeVisible();
  expect((await savedCsv(page))[0]["Start (ns)"]).toBe(String((STEPS - 1) * 1e6 + 500_000));
});

test("the metrics' means leave the start-up out", async ({ page, open }) => {
  const training = pathOf("crates/gpuwhy/tests/recordings/older/gpt2-training.gpuwhy");
  const { mean } = reportOf(training).gpu_metrics.find(({ metric }) => metric === "sm_active");
  expect(mean).toBeGreaterThan(50);
  await open(training, { hash: "page=metrics" });
  expect((await cellsOf(page.getByRole("row", { name: /^sm active/ }))).Mean).toBe(`${mean.toFixed(1)}%`);
  await expect(page.getByText("without the start-up")).toBeVisible();
});

test("every kernel with counters is on the roofline, or is named as missing from it", async ({ page, open }) => {
  const path = pathOf("examples/recordings/kernels.gpuwhy");
  const drawnNames = cli("roofline", path).points.map(({ kernel }) => kernel);
  const others = cli("stats", "counters", path)
    .map(({ kernel }) => kernel)
    .filter((name) => !drawnNames.includes(name));
  await open(path, { hash: "page=roofline" });
  await expect(page.locator(".left-out").getByRole("link")).toHaveText(others);
  await expect(page.getByRole("group", { name: "Roofline" }).getByRole("button")).toHaveCount(drawnNames.length);
  await page.getByRole("link", { name: "transpose<0>" }).click();
  await expect(page.locator("aside.profile")).toContainText("Bank conflicts make");
});
