// Whatever one page names opens on the timeline, and from there in the other pages.

import { expect } from "@playwright/test";
import { duration } from "../../page/units.js";
import {
  BOTH_WAYS,
  card,
  cellsOf,
  cli,
  colourAt,
  details,
  goTo,
  paint,
  pathOf,
  pointAt,
  simulate,
  test,
} from "./fixtures.js";
import { withModules } from "./traces.js";

const TWO_STEPS = "page=timeline&view=10000000_12000000";
const chosenRow = (page) => page.locator("tr[aria-current]:visible");

for (const [from, html] of BOTH_WAYS) {
  test(`an operator, a module and a step on the timeline lead to their rows, from ${from}`, async ({ page, open }) => {
    const path = pathOf(withModules());
    const follow = async (track, timeNs, name, down = 0) => {
      const [x, y] = await pointAt(page, track, timeNs);
      await page.mouse.click(x, y + down);
      await details(page).getByRole("link", { name }).click();
    };
    await open(path, { html, hash: TWO_STEPS });
    await follow("Operators", 10_025_000, "Its shapes and speed");
    const operator = cli("stats", "operators", path).find((row) => row.operator === "aten::mm");
    const rows = page.locator("tbody tr:visible");
    await expect(rows).toHaveText([/^aten::mm/]);
    expect((await cellsOf(rows)).Total).toBe(duration(operator.total_ns));
    await rows.getByRole("link", { name: "Timeline" }).click();
    await expect(page.getByText(`${operator.count} matches`)).toBeVisible();

    await page.goBack();
    await page.goBack();
    await follow("Modules", 10_025_000, "In the tree", 36);
    const module = cli("stats", "modules", "--by", "path", path).find((row) => row.module.endsWith("/Linear_0"));
    expect(await cellsOf(chosenRow(page))).toMatchObject({ Module: "Linear_0", Total: duration(module.total_ns) });

    await page.goBack();
    await follow("Steps", 10_300_000, "Among the steps");
    const step = cli("stats", "steps", path).findLast((row) => row.start_ns < 10_300_000);
    expect(await cellsOf(chosenRow(page))).toMatchObject({
      Step: `${step.step}`,
      Duration: duration(step.duration_ns),
    });
    await expect(chosenRow(page)).toBeInViewport();
  });
}

test("a host cause has its own colour on the timeline, and the time that stats idle gives it", async ({
  page,
  open,
}) => {
  const path = pathOf(withModules());
  const { total_ns } = cli("stats", "idle", path).find(({ cause }) => cause === "data_loading");
  await open(path, { hash: TWO_STEPS });
  const [x, y] = await pointAt(page, "Critical path", 10_850_000);
  expect(await colourAt(page, [x, y + 7])).toBe(await paint(page, "loading"));
  await expect(page.locator(".key")).toContainText("Data loading");
  await page.mouse.click(...(await pointAt(page, "Gaps by cause", 10_850_000)));
  await expect(details(page).getByRole("heading").first()).toContainText("data loading");
  for (const key of ["Escape", "0"]) await page.keyboard.press(key);
  await expect(details(page)).toBeHidden();
  await page.keyboard.press("m");
  await details(page).getByLabel("Kind of event").selectOption("gap in compute");
  expect((await cellsOf(details(page).getByRole("row", { name: "data loading" }))).Total).toBe(duration(total_ns));
});

test("a kernel leads to its counters, and back", async ({ page, open }) => {
  const path = pathOf("examples/recordings/kernels.gpuwhy");
  const { name, kernel, verdict } = cli("stats", "counters", path).at(-1);
  await open(path, { hash: `page=kernels&kernel=${encodeURIComponent(name)}` });
  await page.getByRole("link", { name: "Its counters" }).click();
  await expect(page.locator("aside.profile")).toContainText(verdict);
  await page.getByRole("link", { name: "Its durations" }).click();
  await expect(chosenRow(page)).toContainText(kernel);
});

test("a row of the metrics leads to its kernel, and one of a comparison to the timeline", async ({ page, open }) => {
  await open("crates/gpuwhy/tests/recordings/older/gpt2-training.gpuwhy", { hash: "page=metrics" });
  const link = card(page, "Kernels against the GPU's peaks").getByRole("link").nth(3);
  const name = await link.textContent();
  await link.click();
  await expect(chosenRow(page)).toContainText(name);

  const [before, after] = [simulate("monday", "ranks=2"), simulate("tuesday", "ranks=2", "kernel_ns=300000")];
  const { count } = cli("stats", "kernels", after.path).find((row) => row.short_name === "gemm_kernel");
  await open(after.path, { args: ["--before", before.path] });
  await goTo(page, "Diff");
  await page.getByRole("link", { name: "gemm_kernel" }).click();
  await expect(page.getByText(`${count.toLocaleString("en-US")} matches`)).toBeVisible();
});
