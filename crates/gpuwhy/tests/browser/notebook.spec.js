// The Python package shows the HTML file in a sandboxed frame of a notebook's page.

import { expect } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { drawn, goTo, pathOf, printed, test } from "./fixtures.js";
import { withModules } from "./traces.js";
import { inRepository } from "./viewer.js";

test("the viewer works in a notebook's cell, and leaves the notebook's address alone", async ({ page }, info) => {
  const [file, notebook] = ["trace.html", "notebook.html"].map((name) => info.outputPath(name));
  printed("view", pathOf(withModules()), "--html", file);
  const show = "import gpuwhy, sys; print(gpuwhy.Viewer(open(sys.argv[1]).read(), 700)._repr_html_())";
  const cell = execFileSync("python3", ["-c", show, file], { cwd: inRepository("python"), maxBuffer: 1 << 26 });
  writeFileSync(notebook, `<!doctype html><meta charset="utf-8">${cell}`);

  await page.goto(pathToFileURL(notebook).href);
  const frame = page.frameLocator("iframe");
  await goTo(frame, "Timeline");
  await drawn(frame);
  expect(page.url()).toBe(pathToFileURL(notebook).href);
});
