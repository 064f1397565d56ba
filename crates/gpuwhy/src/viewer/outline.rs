//! The first thing that the page asks for: what tracks and tables there are.

use gpuwhy_analysis::base::units;
use gpuwhy_analysis::timeline::stacks::{Kind, optional_kinds};
use gpuwhy_analysis::timeline::{self, Content, Group, Source, TrackKind};
use gpuwhy_engine::relation::{SqlTable, sql_tables};
use gpuwhy_engine::tables::TABLES;
use serde::Serialize;
use ts_rs::TS;

use super::standalone::Cut;
use super::{View, comparisons, counters, memory, model};

#[derive(Serialize, TS)]
pub struct Outline<'a> {
    pub title: &'a str,
    pub filters: Vec<String>,
    pub from_ns: i64,
    pub to_ns: i64,
    /// From the first GPU work to the last.
    pub work: Option<Interval>,
    pub indexing_ns: u64,
    /// Besides ranges.
    pub frame_kinds: Vec<Kind>,
    /// By gpuwhy itself, which by default gives only some launches one.
    pub has_recorded_stacks: bool,
    pub extra_pages: Vec<&'static str>,
    pub groups: &'a [Group],
    pub tracks: Vec<Track<'a>>,
    pub sql_tables: Vec<Schema>,
    pub tables: Vec<TableName>,
    /// Only in a file written by `--html`.
    pub cut: Option<Cut>,
}

#[derive(Serialize, TS)]
pub struct Interval {
    pub from_ns: i64,
    pub to_ns: i64,
}

#[derive(Serialize, TS)]
pub struct Track<'a> {
    group: usize,
    kind: TrackKind,
    name: &'a str,
    note: &'a str,
    lanes: usize,
    source: Option<Source>,
    scale: Option<Scale<'a>>,
}

#[derive(Serialize, TS)]
struct Scale<'a> {
    unit: &'a str,
    min: f64,
    max: f64,
    until_ns: i64,
}

#[derive(Serialize, TS)]
pub struct Schema {
    name: String,
    about: &'static str,
    columns: Vec<ColumnName>,
}

#[derive(Serialize, TS)]
struct ColumnName {
    name: &'static str,
    about: &'static str,
}

#[derive(Serialize, TS)]
pub struct TableName {
    name: &'static str,
    by: Option<&'static str>,
    about: &'static str,
}

pub fn outline(view: &View) -> Outline<'_> {
    let (timeline, filter) = (&view.timeline, view.session.filter());
    let filters = [
        filter.range.as_ref().map(|range| format!("range {range}")),
        filter.step.map(|step| format!("step {step}")),
        filter.from_ns.map(|time_ns| format!("from {}", units::moment(time_ns))),
        filter.to_ns.map(|time_ns| format!("to {}", units::moment(time_ns))),
        filter.rank.map(|rank| format!("rank {rank}")),
        filter.device.map(|device| format!("GPU {device}")),
    ];
    Outline {
        title: &view.title,
        filters: filters.into_iter().flatten().collect(),
        from_ns: timeline.from_ns,
        to_ns: timeline.to_ns,
        work: timeline.work_extent_ns().map(|(from_ns, to_ns)| Interval { from_ns, to_ns }),
        indexing_ns: view.indexing.as_nanos() as u64,
        frame_kinds: optional_kinds(view.scope.trace),
        has_recorded_stacks: !view.scope.trace.stacks.is_empty(),
        extra_pages: counters::pages(view.scope.trace)
            .chain(comparisons::pages(view))
            .chain(model::pages(view))
            .chain(memory::page(view.scope.trace))
            .collect(),
        groups: &timeline.groups,
        tracks: timeline.tracks.iter().map(track).collect(),
        sql_tables: sql_tables().map(schema).collect(),
        tables: TABLES.iter().map(|table| TableName { name: table.name, by: table.by, about: table.about }).collect(),
        cut: None,
    }
}

fn schema(table: SqlTable) -> Schema {
    let columns = table.columns().into_iter().map(|column| ColumnName { name: column.name, about: column.about });
    Schema { name: table.name(), about: table.about(), columns: columns.collect() }
}

fn track(track: &timeline::Track) -> Track<'_> {
    let scale = match &track.content {
        Content::Events(..) | Content::Inferred(..) => None,
        Content::Counter(series) => {
            let (min, max) = series.extremes();
            Some(Scale { unit: &series.unit, min, max, until_ns: series.until_ns })
        }
    };
    Track {
        group: track.group,
        kind: track.kind,
        name: &track.name,
        note: &track.note,
        lanes: track.lanes().count().max(1),
        source: track.source(),
        scale,
    }
}
