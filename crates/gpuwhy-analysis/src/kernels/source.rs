//! Stall samples by source line, or by instruction.

use std::collections::BTreeMap;

use gpuwhy_trace::format::Text;
use gpuwhy_trace::symbols::demangle;
use gpuwhy_trace::{Instruction, Stall};
use serde::Serialize;
use ts_rs::TS;

use super::CauseKind;
use super::{Profile, profiles};
use crate::base::durations::percent;
use crate::index::origins::file_name;
use crate::index::scope::Scope;

#[derive(Debug, Default, Serialize, TS)]
pub struct LineRow<'a> {
    pub kernel: String,
    pub name: String,
    /// `kernels.cu:52`; `None` for code without line information.
    pub place: Option<String>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub source: Option<&'a str>,
    /// These two are set in a table of instructions, and for code without line information.
    pub offset: Option<u64>,
    pub sass: Option<&'a str>,
    pub samples: u64,
    /// Of its kernel's samples.
    pub sample_percent: f64,
    /// What a kernel with that cause wastes in its loads or its stores, given to its only line that has such.
    pub bank_conflicts: Option<u64>,
    pub excess_sectors: Option<u64>,
    /// Where several lines have such loads or stores: `bank_conflicts` or `excess_sectors`.
    pub suspected_of: Option<&'static str>,
    /// The commonest reason, and the samples of each.
    pub stall: &'a str,
    pub stalls: BTreeMap<&'a str, u64>,
}

#[derive(Default)]
struct Sampled<'a> {
    at: Instruction,
    stalls: BTreeMap<&'a str, u64>,
    accesses: Vec<&'a str>,
}

/// The counters tell loads from stores, and no more. `accesses` are those of each row.
fn blame(profile: &Profile, rows: &mut [LineRow], accesses: &[Vec<&str>]) {
    let causes = profile.causes();
    let has = |kind| causes.iter().any(|cause| cause.kind == kind);
    for way in ["ld", "st"] {
        let conflicts = |op: &str| profile.sum(&format!("l1tex__data_bank_conflicts_pipe_lsu_mem_shared{op}"));
        let conflicts = conflicts(&format!("_op_{way}")).filter(|&part| Some(4.0 * part) >= conflicts(""));
        let wasted = [
            ("bank_conflicts", "shared", conflicts.filter(|_| has(CauseKind::BankConflicts))),
            ("excess_sectors", "global", profile.excess_sectors(way).filter(|_| has(CauseKind::UncoalescedAccess))),
        ];
        for (what, memory, count) in
            wasted.into_iter().filter_map(|(what, memory, count)| Some((what, memory, count? as u64)))
        {
            let is_it =
                |access: &&str| [memory, "generic"].iter().any(|memory| access.split_once(' ') == Some((memory, way)));
            let mut suspects: Vec<_> = rows.iter_mut().zip(accesses).filter(|(_, all)| all.iter().any(is_it)).collect();
            match &mut suspects[..] {
                [(only, _)] if memory == "shared" => *only.bank_conflicts.get_or_insert(0) += count,
                [(only, _)] => *only.excess_sectors.get_or_insert(0) += count,
                several => several.iter_mut().for_each(|(row, _)| row.suspected_of = Some(what)),
            }
        }
    }
}

/// By kernel; its lines with the most waste and then the most samples first, or its instructions in order.
pub fn lines<'a>(scope: &Scope<'a>, by_instruction: bool) -> Vec<LineRow<'a>> {
    let trace = scope.trace;
    let mut kernels: BTreeMap<Text, BTreeMap<_, Sampled>> = BTreeMap::new();
    for &Stall { cubin, function, offset, reason, samples, .. } in
        trace.stalls.iter().filter(|stall| stall.samples > 0 && scope.has_process(stall.process))
    {
        let at = trace.instructions.get(&(cubin, function, offset)).copied().unwrap_or_default();
        // Without a line, the instruction is the only place that a sample has.
        let by_instruction = by_instruction || at.line.is_none() && !at.sass.is_empty();
        let line = kernels
            .entry(function)
            .or_default()
            .entry((by_instruction.then_some(offset), at.file, at.line))
            .or_default();
        line.at = at;
        *line.stalls.entry(&trace.texts[reason]).or_default() += samples;
        line.accesses.extend(trace.texts.get(at.access));
    }
    let (profiles, mut rows) = (profiles(scope), Vec::new());
    for (function, lines) in kernels {
        let (name, first, mut accesses) = (demangle(&trace.texts[function]), rows.len(), Vec::new());
        let (kernel, all) = (
            scope.indexes.kernel_names().short_name(&name),
            lines.values().flat_map(|line| line.stalls.values()).sum::<u64>(),
        );
        for ((offset, ..), Sampled { at, stalls, accesses: its }) in lines {
            let (file, samples) = (trace.texts.get(at.file), stalls.values().sum::<u64>());
            accesses.push(its);
            rows.push(LineRow {
                kernel: kernel.clone(),
                name: name.to_string(),
                place: file.zip(at.line).map(|(file, line)| format!("{}:{line}", file_name(file))),
                file,
                line: at.line,
                source: trace.texts.get(at.source),
                offset,
                sass: trace.texts.get(at.sass).filter(|_| offset.is_some()),
                samples,
                sample_percent: percent(samples as i64, all as i64).unwrap_or(0.0),
                stall: stalls.iter().max_by_key(|(_, samples)| **samples).map_or("", |(reason, _)| reason),
                stalls,
                ..LineRow::default()
            });
        }
        // Of a kernel's shapes, the one whose launches take longest.
        let of_kernel = profiles.iter().filter(|profile| trace.texts[profile.name] == *name);
        let longest = of_kernel.max_by_key(|profile| profile.duration_ns().map(|duration| duration as i64));
        longest.into_iter().for_each(|profile| blame(profile, &mut rows[first..], &accesses));
        let waste = |row: &LineRow| (row.bank_conflicts, row.excess_sectors, row.suspected_of, row.samples);
        rows[first..].sort_by_key(|row| (row.offset.filter(|_| by_instruction), std::cmp::Reverse(waste(row))));
    }
    rows
}
