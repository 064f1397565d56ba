import { expect } from "@playwright/test";
import { colourAt, details, goTo, paint, pointAt, runSql, test } from "./fixtures.js";
import { HOSTILE, knownTrace } from "./traces.js";

test("kernels sort, filter and lead to the timeline", async ({ page, open }) => {
  await open(knownTrace(), { hash: "page=kernels" });
  const names = page.locator("tbody td:first-child");
  await expect(names).toHaveText(["ampere_sgemm_64x64_tn", HOSTILE, "needle"]);
  await page.getByRole("button", { name: "Median" }).click();
  await page.getByRole("button", { name: "Median" }).click();
  await expect(names).toHaveText(["needle", HOSTILE, "ampere_sgemm_64x64_tn"]);
  await page.getByRole("searchbox").fill("cublas");
  await expect(names).toHaveText(["ampere_sgemm_64x64_tn"]);
  await expect(page.locator('.histogram.large [title$=": 200 launches"]')).toBeVisible();
  await names.click();
  const panel = page.getByRole("complementary", { name: "Kernel" });
  await page.getByRole("searchbox").fill("absent");
  await expect(panel).toBeEmpty();
  await page.getByRole("searchbox").fill("needle");
  await expect(panel.getByRole("heading").first()).toHaveText("needle");
  await page.getByRole("link", { name: "Show the longest launch" }).click();
  await expect(details(page)).toContainText("Duration7 ns");
  await page.goBack();
  await expect(names).toHaveText(["needle"]);
});

test("every table of stats has a page, with its notes", async ({ page, open }) => {
  await open(knownTrace(), { hash: "page=tables" });
  await expect(page.locator("tbody td:nth-child(2)")).toHaveText(["ampere_sgemm_64x64_tn", HOSTILE, "needle"]);
  await page.getByRole("button", { name: "Median" }).click();
  await page.getByRole("button", { name: "Median" }).click();
  await expect(page.locator("tbody tr").first()).toContainText("7 ns");
  await page.getByRole("link", { name: "cpu", exact: true }).click();
  await expect(page.locator(".banner")).toContainText([/no CPU samples/i]);
  await page.goBack();
  await expect(page.locator("tbody tr")).toHaveCount(3);
});

test("SQL shows exact rows, explains a mistake, and can be stopped", async ({ page, open }) => {
  await open(knownTrace(), { hash: "page=sql" });
  const run = (query) => runSql(page, query);
  await run("SELECT name, sum(duration_ns), 9007199254740993, NULL FROM kernels WHERE duration_ns = 100000");
  await expect(page.getByRole("cell")).toHaveText(["Find", HOSTILE, "20000000", "9007199254740993", "NULL"]);
  await run("SELECT * FROM kernel");
  await expect(page.getByRole("alert")).toContainText("no such table: kernel; there are kernels");
  await run("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n");
  await page.getByRole("button", { name: "Stop" }).click();
  await expect(page.getByText("Stopped")).toBeVisible();
  await run("SELECT a.id FROM kernels a, kernels b");
  await expect(page.getByText("The first 1,000 rows")).toBeVisible();
});

test("a flame graph's widths are GPU time", async ({ page, open }) => {
  await open(knownTrace(), { hash: "page=flame" });
  const box = (name) => page.getByRole("button", { name });
  const share = async (name) => (await box(name).boundingBox()).width / (await box("All GPU work").boundingBox()).width;
  expect(await share("aten::mm, 60.0 ms")).toBeCloseTo(0.75, 2);
  await page.getByRole("searchbox").fill("mm");
  await expect(page.getByRole("status")).toContainText("75.0% of GPU time is highlighted");
  const rows = page.locator("tbody tr");
  await expect(rows).toHaveText([/^ampere_sgemm_64x64_tn75.0%60.0 ms200$/, /onerror.*25.0%20.0 ms200$/, /^needle/]);
  await box("aten::mm").click();
  await expect(rows).toHaveText(["ampere_sgemm_64x64_tn100.0%60.0 ms200"]);
  expect(await share("ampere_sgemm")).toBeCloseTo(1, 2);
  await box("Operators").click();
  await expect(box("ampere_sgemm")).toBeVisible();
  await expect(box("aten::mm")).toHaveCount(0);
});

test("a trace without GPU work says so on each page", async ({ page, open }) => {
  await open({ traceEvents: [{ ph: "X", cat: "cpu_op", name: "aten::add", pid: 1, tid: 1, ts: 5, dur: 9 }] });
  await expect(page.getByRole("heading", { name: "No GPU work" })).toBeVisible();
  for (const [name, text] of [
    ["Kernels", "No kernels"],
    ["Flame graph", "No GPU time"],
    ["Timeline", "Operators"],
  ]) {
    await goTo(page, name);
    await expect(page.getByRole("region", { name, exact: true })).toContainText(text);
  }
});

test("the theme follows the system until it is switched, on the canvas too", async ({ page, open }) => {
  await page.emulateMedia({ colorScheme: "dark" });
  await open(knownTrace(), { hash: "page=timeline&view=10000000_12000000" });
  const gap = await pointAt(page, "Stream 7", 10_830_000);
  expect(await colourAt(page, gap)).toBe(await paint(page, "surface"));
  expect(await colourAt(page, gap)).not.toBe("#ffffff");
  await page.getByRole("button", { name: "Theme" }).click();
  await expect.poll(() => colourAt(page, gap)).toBe("#ffffff");
  await page.reload();
  await expect(page.locator("html")).toHaveAttribute("data-theme", "light");
});

/** The known trace, with Python frames around the GEMM's launch, or else around both of a step's launches. */
function withFrames(aroundBoth) {
  const trace = knownTrace();
  for (const step of trace.traceEvents.filter(({ name }) => name === "forward")) {
    const frame = (name, afterUs, dur) => ({ ...step, cat: "python_function", name, ts: step.ts + afterUs, dur });
    trace.traceEvents.push(
      frame("/home/me/train.py(3): step", 2, aroundBoth ? 76 : 44),
      frame("torch/nn/functional.py(9): linear", 4, 40),
    );
  }
  return trace;
}

for (const html of [undefined, []]) {
  test(`the user's code shows, and the framework's when asked for${html ? ", in an HTML file" : ""}`, async ({
    page,
    open,
  }) => {
    await open(withFrames(true), { html, hash: "page=flame" });
    const box = (name) => page.getByRole("button", { name });
    await expect(box("train.py(3): step, 80.0 ms")).toBeVisible();
    await expect(box("linear")).toHaveCount(0);
    await box("Framework code").click();
    await box("linear, 60.0 ms").click();
    await page.getByRole("link", { name: "Show its longest work" }).click();
    const stack = details(page).getByRole("listitem");
    await expect(stack).toHaveText(["aten::mm", "train.py(3): step", "forward"]);
    await box("Show 1 framework frame").click();
    await expect(stack).toHaveText(["aten::mm", "functional.py(9): linear", "train.py(3): step", "forward"]);
  });
}

test("a flame graph leaves out code that only some launches have, and says so", async ({ page, open }) => {
  await open(withFrames(false), { hash: "page=flame" });
  await expect(page.getByText("The code behind 25.0% of the GPU's time was not recorded.")).toBeVisible();
  await expect(page.getByRole("button", { name: "train.py" })).toHaveCount(0);
  await page.getByRole("button", { name: "Your code" }).click();
  await expect(page.getByRole("button", { name: "train.py(3): step, 60.0 ms" })).toBeVisible();
});

test("a kernel's verdict, guilty line and roofline show, with a server and without", async ({ page, open }) => {
  for (const html of [undefined, ["--with-source"]]) {
    await open("examples/recordings/kernels.gpuwhy", { html });
    await goTo(page, "Counters");
    await page.getByRole("cell", { name: "transpose<0>" }).click();
    await expect(page.locator("aside.profile")).toContainText("Bank conflicts make");
    await expect(page.locator(".source tbody tr").first()).toContainText("tile[threadIdx.x][j]");
    const cutOff = (cells) => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).length;
    expect(await page.locator(".source td").evaluateAll(cutOff)).toBe(0);
    const around = page.getByRole("region", { name: "Around the line" });
    await expect(around).toContainText(/__syncthreads.*tile\[threadIdx.x\]\[j\].*SASS.*LDS/);
    // Only the server has the file, and so the lines that were never sampled.
    await expect(around).toContainText(html ? "Only the sampled lines" : "__shared__ float tile");
    await page.locator(".source").getByRole("button", { name: "Show more" }).click();
    await page.getByRole("cell", { name: "kernels.cu:50" }).click();
    await expect(around).toContainText(/Around line 50.*SASS.*STS/);
    await goTo(page, "Roofline");
    await expect(
      page.getByRole("group", { name: "Roofline" }).getByRole("button", { name: "fma_chain" }),
    ).toBeVisible();
  }
});

test("an HTML file has a kernel's lines, and no column for their text", async ({ page, open }) => {
  await open("examples/recordings/kernels.gpuwhy", { html: [], hash: "page=counters" });
  await expect(page.locator(".source tbody tr").first()).toContainText("kernels.cu:");
  await expect(page.locator(".source thead")).not.toContainText("Source");
});

test("sampled counters have a page and tracks", async ({ page, open }) => {
  await open("crates/gpuwhy/tests/recordings/older/gpt2-training.gpuwhy", { hash: "page=metrics" });
  await expect(page.getByRole("row", { name: /^backward/ })).toContainText("%");
  await expect(page.getByRole("cell", { name: "tensor active" })).toBeVisible();
});

test("a check's errors lead the overview", async ({ page, open }) => {
  await open("examples/recordings/bugs-oob-write.gpuwhy");
  await expect(page.locator(".alarm")).toContainText("write_past_end at bugs.cu:7: A 4-byte global write");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(/^memcheck found 1 error in \d+ launch/);
});

test("the time that kernel profiling took is not shown as the program's", async ({ page, open }) => {
  await open("crates/gpuwhy/tests/recordings/older/kernels.gpuwhy");
  await expect(page.locator(".figures > div").first()).toHaveText("3.76 msa step without profiling, over 3 steps");
  await expect(page.getByRole("region", { name: "How far to trust this" })).toContainText("delayed 39 launches");
  await expect(page.locator(".overview")).not.toContainText(/GPU is busy|Where a step goes|Tracing added/);
});
