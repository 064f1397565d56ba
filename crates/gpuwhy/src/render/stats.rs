//! A table of `gpuwhy stats`, with the pages of the few that have more to show than their rows.

use std::io;

use anyhow::Result;
use gpuwhy_analysis::base::units;
use gpuwhy_analysis::kernels::CounterRow;
use gpuwhy_analysis::memory::table::{AllocationsRow, Memory};
use gpuwhy_analysis::memory::{Heap, by_category};
use gpuwhy_analysis::stats::summary::{Summary, Total};
use gpuwhy_engine::Session;
use gpuwhy_engine::column::{Column, Row};
use gpuwhy_engine::rows::{Detail, Rows};

use super::table::{Screen, table};
use super::text::{printable, wrap};
use super::{Format, PLAIN_WIDTH, RowOptions, figures, say_notes, terminal_width, to_stdout, write_json};

const ALLOCATIONS_SHOWN: usize = 8;
const VERDICTS_SHOWN: usize = 20;

pub fn print(mut rows: Rows, session: &Session, options: &RowOptions) -> Result<()> {
    let notes = rows.notes.clone();
    let print_page = |page: String| to_stdout(|out| Ok(out.write_all(page.as_bytes())?));
    match (rows.detail.take(), options.format) {
        (Some(Detail::Summary(summary)), Format::Json) => {
            to_stdout(|out| write_json(out, &session.answer(summary, notes.clone())))?
        }
        (Some(Detail::Summary(summary)), Format::Table) => print_page(summary_page(&summary))?,
        (Some(Detail::Memory(memory)), Format::Json) => {
            let memory = with_fewer_allocations(memory, options.limit_or(usize::MAX));
            to_stdout(|out| write_json(out, &session.answer(memory, notes.clone())))?
        }
        (Some(Detail::Memory(memory)), Format::Table) => {
            let most_rows = options.limit_or(ALLOCATIONS_SHOWN);
            print_page(memory_page(&with_fewer_allocations(memory, most_rows), rows, most_rows))?
        }
        (Some(Detail::Verdicts { kernels, with_figures }), Format::Table) => {
            let verdicts = kernels.iter().take(options.limit_or(VERDICTS_SHOWN)).map(|row| verdict(row, with_figures));
            return options.print_above(rows, session.filter(), &String::from_iter(verdicts));
        }
        _ => return options.print(rows, session.filter()),
    }
    say_notes(&notes);
    Ok(())
}

fn whole(rows: Rows) -> String {
    table(rows, usize::MAX, Screen { width: terminal_width(io::stdout()), full_names: false })
}

fn summary_page(Summary { kernels, copies, memsets, graphs, gpus, .. }: &Summary) -> String {
    let size = |bytes: Option<u64>| bytes.map_or("size unknown".to_owned(), units::bytes);
    let total = |total: &Total| format!("{} in {}", units::number(total.count), units::duration(total.total_ns));
    let mut page = format!("Kernels  {}\n", total(kernels));
    page += &format!("Copies   {}, {}\n", total(&copies.total), size(copies.bytes));
    page += &format!("Memsets  {}, {}\n", total(&memsets.total), size(memsets.bytes));
    page.extend((graphs.count > 0).then(|| format!("Graphs   {}\n", total(graphs))));
    let rows = Rows::copied(gpus, |c| {
        [c.device, c.ranks.optional(), c.time.span_ns, c.time.busy_ns, c.time.idle_ns, c.time.busy_percent, c.name]
    });
    page.extend((!gpus.is_empty()).then(|| format!("\n{}", whole(rows))));
    page
}

fn with_fewer_allocations(mut memory: Memory, most: usize) -> Memory {
    memory.largest.truncate(most);
    memory.never_freed.truncate(most);
    memory
}

fn memory_page(memory: &Memory, timeline: Rows, most_rows: usize) -> String {
    if memory.heaps.is_empty() {
        return String::new();
    }
    let heap = [Heap::COLUMNS.rank.optional(), Heap::COLUMNS.pid, Heap::COLUMNS.device, Heap::COLUMNS.allocator];
    let mut page = whole(Rows::copied(&memory.heaps, |c| {
        let reserved = c.peak_reserved_bytes.optional();
        [&heap[..], &[c.peak_bytes, c.peak_at_ns, reserved, c.final_bytes, c.allocations, c.frees]].concat()
    }));
    let mut peak = super::page::Page::new(terminal_width(io::stdout()), false);
    peak.parts("At peak", &super::memory::categories(&by_category(&memory.at_peak)));
    super::memory::fixes(&memory.fixes).iter().for_each(|fix| peak.paragraph("Fix", fix));
    let live = Rows::copied(memory.at_peak.iter().take(most_rows), |c| {
        [c.bytes, c.count.optional(), c.category, c.module.optional(), c.source.optional()]
    });
    page.extend((!memory.at_peak.is_empty()).then(|| format!("\n{}\n{}", peak.text, whole(live))));
    page += &format!("\nThe most in use, over time\n{}", whole(timeline));
    // With one heap, the first table has named it.
    let heap = if memory.heaps.len() > 1 { &heap[..] } else { &[] };
    let lists = [
        ("Largest", &memory.largest, AllocationsRow::COLUMNS.bytes),
        ("Never freed", &memory.never_freed, AllocationsRow::COLUMNS.total_bytes),
    ];
    for (title, rows, size) in lists.into_iter().filter(|(_, rows, _)| !rows.is_empty()) {
        let rows = Rows::copied(rows, |c| {
            [heap, &[size, c.count, c.start_ns], &[c.source, c.operator, c.range].map(Column::optional)].concat()
        });
        page += &format!("\n{title}\n{}", whole(rows));
    }
    page
}

fn verdict(row: &CounterRow, with_figures: bool) -> String {
    let saving = row.saving_ns.map(|saving| format!("That would save about {} a launch.", units::duration(saving)));
    let floor = row.floor_ns.map(|floor| format!("Its bytes and its arithmetic need {}.", units::duration(floor)));
    let text: Vec<_> = [Some(row.verdict.clone()), row.remedy.clone(), saving, floor].into_iter().flatten().collect();
    let screen = terminal_width(io::stdout()).unwrap_or(usize::MAX);
    let text = wrap(&text.join(" "), screen.clamp(40, PLAIN_WIDTH) - 2).join("\n  ");
    let mut page = format!("\n{}\n  {text}\n", printable(&row.kernel));
    let figures = if with_figures { figures::figures(row) } else { Vec::new() };
    let width = figures.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let cells: Vec<_> =
        figures.iter().map(|(name, value)| format!("    {:width$}  {value:>14}", printable(name))).collect();
    let two_fit = width <= 36 && cells.iter().all(|cell| 2 * cell.chars().count() <= screen);
    let (columns, lines) = if two_fit { (2, cells.len().div_ceil(2)) } else { (1, cells.len()) };
    for line in 0..lines {
        page.extend((0..columns).filter_map(|column| cells.get(column * lines + line).cloned()));
        page += "\n";
    }
    page
}
