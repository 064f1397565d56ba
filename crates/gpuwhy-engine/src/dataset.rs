//! A run's share of a Parquet dataset that holds many: `TABLE/run=NAME/rank=N/*.parquet`, as Hive lays one out.
//!
//! The files are read one at a time. The caller decides how the parts reach the disk.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use gpuwhy_analysis::ranks::tables::{self, StepRow};
use gpuwhy_analysis::ranks::{Job, Members, Times, collectives};
use rayon::prelude::*;

use crate::column::{Column, Row, Unit};
use crate::events::{self, EventTable, Events};
use crate::note::{self, Note};
use crate::relation::{Cell, ColumnSet, Relation};
use crate::stored::Stored;
use crate::{Clocks, OpenTrace, Session, columns, parquet, per_file};

const SUMMARIES: [&str; 3] = ["ranks", "steps", "collectives"];
/// Hive's word for null.
const NO_RANK: &str = "__HIVE_DEFAULT_PARTITION__";
const TRACE: Column = Column::new("trace", Unit::Integer, "The number of the input within which the ids hold");

columns!(StepRow {
    /// The GPU's rank
    rank: Integer,
    /// The number by which the process knew the GPU
    device: Integer,
    /// Counted from 1, warm-up included
    step: Integer,
    /// Whether it belongs to the warm-up
    warm_up: Flag,
    /// On the job's clock
    start_ns: Moment,
    times: { Times },
    /// In collectives, for the last rank to arrive
    waiting_ns: Duration,
});

/// Writes a part's bytes to whatever it is given.
pub type Part<'a> = &'a dyn Fn(&mut (dyn Write + Send)) -> io::Result<()>;

pub struct Run<'a> {
    pub name: &'a str,
    pub has_events: bool,
    /// Makes a file at a path below the dataset's folder, and returns its size.
    pub save: &'a (dyn Fn(&Path, Part) -> Result<u64> + Sync),
}

pub struct Written {
    pub has_work: bool,
    pub bytes: u64,
    pub notes: Vec<Note>,
}

/// All that a run may have, below the dataset's folder.
pub fn folders(run: &str) -> Vec<PathBuf> {
    events::TABLES.iter().map(|table| table.name).chain(SUMMARIES).map(|table| folder(table, run)).collect()
}

fn folder(table: &str, run: &str) -> PathBuf {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) || !byte.is_ascii() {
        true => vec![byte],
        false => format!("%{byte:02X}").into_bytes(),
    };
    let name = String::from_utf8(run.bytes().flat_map(escape).collect()).expect("only ASCII was replaced");
    Path::new(table).join(format!("run={name}"))
}

/// Something in one of the [`folders`] that no export wrote.
pub fn foreign_file(folder: &Path) -> Option<PathBuf> {
    folder.read_dir().ok()?.flatten().find_map(|entry| match entry.file_name().to_string_lossy() {
        name if name.starts_with("rank=") && entry.path().is_dir() => foreign_file(&entry.path()),
        name => (!name.starts_with("part-") || !name.ends_with(".parquet")).then(|| entry.path()),
    })
}

/// Events, with [`TRACE`] after their own columns.
struct Numbered {
    events: Events,
    own_columns: usize,
    number: usize,
}

impl Relation for Numbered {
    fn indexes(&self) -> usize {
        self.events.indexes()
    }

    fn has(&self, index: usize) -> bool {
        self.events.has(index)
    }

    fn cell(&self, index: usize, column: usize) -> Option<Cell<'_>> {
        if column < self.own_columns {
            self.events.cell(index, column)
        } else {
            Some(Cell::Integer(self.number as i64))
        }
    }
}

impl Run<'_> {
    pub fn write(&self, session: &Session) -> Result<Written> {
        let (mut members, mut written) = (Members::default(), Vec::<Result<u64>>::new());
        let (paths, filter, progress) = (session.paths(), session.filter(), &session.progress);
        let (warnings, rank_files) = per_file::each_trace(paths, filter, progress, Clocks::AsRecorded, |trace| {
            if written.last().is_none_or(Result::is_ok) {
                members.add(trace.scope());
                written.push(self.write_events(written.len(), &Arc::new(trace)));
            }
        })?;
        let event_bytes = written.into_iter().sum::<Result<u64>>()?;
        let mut job = Job::new(members);
        job.warnings.extend(warnings);
        rank_files.replay_without_stragglers(&mut job, paths, filter, progress)?;

        progress.begin("Writing the summaries", 0);
        let [ranks, steps, calls] = SUMMARIES;
        let bytes = event_bytes
            + self.write_summary(ranks, tables::ranks(&job).into_iter().map(|row| vec![row]))?
            + self.write_summary(steps, tables::steps(&job))?
            + self.write_summary(calls, collectives::calls_by_member(&job))?;
        Ok(Written { has_work: job.count_gpus() > 0, bytes, notes: note::of_warnings(&job.warnings).collect() })
    }

    fn write_events(&self, number: usize, trace: &Arc<OpenTrace>) -> Result<u64> {
        let write = |table: &&'static EventTable| {
            let columns = Vec::from_iter(table.columns().map(|it| it.column).chain([TRACE]));
            let events = Numbered { events: Events::new(trace.clone(), table), own_columns: columns.len() - 1, number };
            self.write_by_rank(table.name, &events, &columns, number)
        };
        events::TABLES.par_iter().filter(|table| self.has_events && !table.is_redundant).map(write).sum()
    }

    /// `members` has the rows of each GPU.
    fn write_summary<R: Row>(&self, name: &str, members: impl Iterator<Item = Vec<R>>) -> Result<u64> {
        let columns = R::columns();
        let write = |(number, rows): (usize, Vec<R>)| {
            self.write_by_rank(
                name,
                &Stored::new(&columns, ColumnSet::ALL, rows.iter().map(R::cells)),
                &columns,
                number,
            )
        };
        members.filter(|rows| !rows.is_empty()).enumerate().map(write).sum()
    }

    /// The rank is left to the folder's name. A table with no such column has no such folder.
    fn write_by_rank(&self, name: &str, relation: &dyn Relation, columns: &[Column], number: usize) -> Result<u64> {
        let rank_column = columns.iter().position(|column| column.name == "rank");
        let mut partitions: BTreeMap<Option<i64>, Vec<usize>> = BTreeMap::new();
        for index in (0..relation.indexes()).filter(|&index| relation.has(index)) {
            let rank = rank_column.and_then(|column| relation.cell(index, column));
            let rank = if let Some(Cell::Integer(rank)) = rank { Some(rank) } else { None };
            partitions.entry(rank).or_default().push(index);
        }
        let others = Vec::from_iter(columns.iter().copied().enumerate().filter(|(at, _)| Some(*at) != rank_column));
        let write = |(rank, rows): (Option<i64>, Vec<usize>)| {
            let mut path = folder(name, self.name);
            path.extend(rank_column.map(|_| format!("rank={}", rank.map_or(NO_RANK.to_owned(), |it| it.to_string()))));
            path.push(format!("part-{number}.parquet"));
            (self.save)(&path, &|out| parquet::write_rows(name, relation, &others, rows.iter().copied(), out))
        };
        partitions.into_iter().map(write).sum()
    }
}
