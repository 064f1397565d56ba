//! Groups of columns, and steps of the work, that several tables share.

use anyhow::Result;
use gpuwhy_analysis::base::durations::Durations;
use gpuwhy_analysis::base::warning::WarningKind;
use gpuwhy_analysis::index::origins::Location;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::ranks::Times;
use gpuwhy_analysis::ranks::collectives::Traits;
use gpuwhy_analysis::replay::Analysis;
use gpuwhy_analysis::replay::long_run::LongRun;
use gpuwhy_analysis::stats::ranges::Launched;
use gpuwhy_analysis::stats::sources::SourceLine;
use gpuwhy_trace::format::keys;

use crate::column::{Column, Row};
use crate::columns;
use crate::note;
use crate::note::{Hint, Note};

columns!(Durations {
    /// How many there were
    count: Integer "Count",
    /// The sum of their durations
    total_ns: Duration "Total",
    /// This row's share of the total of all rows
    time_percent: Percent "Share",
    /// The mean duration
    mean_ns: Duration "Mean",
    /// The median duration
    median_ns: Duration "Median",
    /// The shortest
    min_ns: Duration "Min",
    /// The longest
    max_ns: Duration "Max",
    /// The standard deviation of the durations
    stddev_ns: Duration,
});

/// The usual figures, and then `labels`.
pub fn after_durations<'a>(labels: &[Column<'a>]) -> Vec<Column<'a>> {
    let c = Durations::COLUMNS;
    [&[c.time_percent, c.total_ns, c.count, c.mean_ns, c.median_ns, c.min_ns, c.max_ns], labels].concat()
}

columns!(Location<'_> {
    /// The path of that line's file
    file: Text,
    /// Its number
    line: Integer,
    /// The function that it is in
    function: Text,
});

columns!(SourceLine<'_> {
    /// The line of your code, such as `train.py:214`; null for all that has no stack
    source: Name "Source",
    location: {Location<'static>},
    /// The line of a package or an extension that it called
    via: Text "Via",
});

/// The columns of a table by source, with `call` before the line.
pub fn by_source<'a>(call: Option<Column<'a>>) -> Vec<Column<'a>> {
    let (c, line) = (Durations::COLUMNS, SourceLine::COLUMNS);
    let figures = [c.time_percent, c.total_ns, c.count, c.mean_ns, c.median_ns];
    [&figures, call.as_slice(), &[line.source, line.via.optional()]].concat()
}

/// Why rows of a table by source may lack one.
pub fn source_hint<'a>(scope: &Scope, rows: impl Iterator<Item = (&'a SourceLine<'a>, &'a Durations)>) -> Option<Note> {
    if !scope.indexes.origins().any() {
        return Some(Hint::NotRecorded.with(
            "this trace has no stacks of the program's own code; `gpuwhy run --stacks all` takes them, as does torch.profiler with with_stack=True",
        ));
    }
    let is_sampled = scope.trace.processes.iter().any(|process| process.property(keys::STACKS) == Some("needed"));
    let unknown: f64 = rows.filter(|(line, _)| line.source.is_none()).map(|(_, times)| times.time_percent).sum();
    let message =
        format!("{unknown:.0}% has no source, since only a sample of launches got a stack; record with --stacks all");
    (is_sampled && unknown >= 1.0).then(|| Hint::Incomplete.with(message))
}

columns!(Launched {
    /// The sum of the GPU work launched inside, nested ranges included
    gpu_ns: Duration "GPU time",
    /// From each instance's first work to its last, gaps included
    gpu_span_ns: Duration "GPU span",
    /// Kernels launched inside
    kernels: Integer "Kernels",
    /// Copies launched inside
    copies: Integer "Copies",
    /// Memsets launched inside
    memsets: Integer,
});

columns!(Times {
    /// From its start to its end
    elapsed_ns: Duration,
    /// A kernel that is no collective ran
    compute_ns: Duration "Compute",
    /// A collective ran
    communication_ns: Duration "Communication",
    /// Both ran at once
    overlap_ns: Duration "Overlap",
    /// Nothing at all ran
    idle_ns: Duration "Idle",
});

columns!(Traits<'_> {
    /// Such as `all_reduce`
    operation: Name "Operation",
    /// Where the trace names it
    communicator: Text "Communicator",
    /// How many ranks take part
    size: Integer,
    /// Of the elements
    data_type: Text,
    /// Such as ring or tree
    algorithm: Text "Algorithm",
    /// NCCL's protocol
    protocol: Text "Protocol",
    /// How it was found on the other ranks: `sequence`, `order` or `timing`
    matched_by: Text,
});

/// Rows about the part of the run that `report` analyses, and what limits them.
pub fn analysed<R>(
    scope: &Scope,
    find: impl FnOnce(&Analysis) -> Vec<R>,
    in_long_run: impl FnOnce(&LongRun) -> Vec<R>,
) -> Result<(Vec<R>, Vec<Note>)> {
    let (rows, is_held_up, limits) = match LongRun::of_all(scope)? {
        Some(run) => (in_long_run(&run), scope.trace.is_profiled(), run.limits()),
        None => {
            let Some(analysis) = Analysis::new(scope) else { return Ok(Default::default()) };
            (find(&analysis), analysis.held_up_launches > 0, analysis.limits())
        }
    };
    let message = "these times include what `gpuwhy kernel` spent on profiling; `gpuwhy run` gives the program's";
    let held_up = is_held_up.then(|| WarningKind::ProfilingIncluded.with(message).into());
    Ok((rows, held_up.into_iter().chain(note::of_replay(&limits)).collect()))
}

/// The rows of the kernel that `--kernel` names. A whole short name goes before a part of a name.
pub fn of_kernel<R>(mut rows: Vec<R>, wanted: Option<&str>, short_and_whole: fn(&R) -> [&str; 2]) -> Vec<R> {
    let Some(wanted) = wanted else { return rows };
    let is_exact = rows.iter().any(|row| short_and_whole(row)[0] == wanted);
    rows.retain(|row| match short_and_whole(row) {
        [short, _] if is_exact => short == wanted,
        names => names.iter().any(|name| name.contains(wanted)),
    });
    rows
}
