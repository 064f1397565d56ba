//! What the page can ask, and the answers. `page/backend.js` is the other end, and `typescript.rs` lists the types.

use anyhow::{Result, bail};
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::timeline::search::Hit;
use gpuwhy_analysis::timeline::stacks::{Kind, Stacks};
use gpuwhy_analysis::timeline::{Event, Timeline, Window, inspect, selection};
use gpuwhy_engine::long_recording::give_back_freed_memory;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::picture::Picture;
use super::query::{self, Cancel};
use super::results::Order;
use super::view::in_background;
use super::{View, comparisons, counters, listing, memory, model, outline, tables};

/// These bound a picture's cost, whatever a page asks for.
const MAX_COLUMNS: i64 = 8192;
const MAX_ROWS: usize = 512;
const MAX_TIME_NS: i64 = i64::MAX / 2;

const MAX_STATISTICS_ROWS: usize = 2000;

#[derive(Deserialize, TS)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Question {
    Outline,
    Report,
    Kernels,
    Operators,
    Modules,
    Memory,
    Counters,
    Listing {
        file: String,
        line: u32,
    },
    Metrics,
    Ranks,
    Diff,
    Flame {
        kinds: Vec<Kind>,
    },
    /// A row is a track and one of its lanes.
    Picture {
        from_ns: i64,
        to_ns: i64,
        resolution_ns: i64,
        rows: Vec<(usize, usize)>,
        search: Option<String>,
    },
    Inspect {
        event: String,
    },
    Stack {
        event: String,
    },
    Search {
        text: String,
        from: Option<String>,
        time_ns: i64,
        forwards: bool,
    },
    Statistics {
        from_ns: i64,
        to_ns: i64,
        tracks: Vec<usize>,
        #[serde(default)]
        by_group: bool,
    },
    EmptyTracks {
        from_ns: i64,
        to_ns: i64,
    },
    Table {
        name: String,
        by: Option<String>,
        order: Option<Order>,
    },
    Sql {
        query: String,
        order: Option<Order>,
    },
}

#[derive(Serialize, TS)]
pub struct Matches {
    count: usize,
    hit: Option<Hit>,
}

#[derive(Serialize, TS)]
pub struct Statistics<'a> {
    rows: &'a [selection::Row<'a>],
    rows_left_out: usize,
}

pub enum Answer {
    Json(Vec<u8>),
    Binary(Vec<u8>),
}

fn json(value: impl Serialize) -> Result<Answer> {
    Ok(Answer::Json(serde_json::to_vec(&value)?))
}

fn check_times(from_ns: i64, to_ns: i64) -> Result<()> {
    if !(-MAX_TIME_NS <= from_ns && from_ns <= to_ns && to_ns <= MAX_TIME_NS) {
        bail!("{from_ns} ns to {to_ns} ns is not a stretch of time");
    }
    Ok(())
}

pub fn answer(view: &View, question: Question, cancel: &Cancel) -> Result<Answer> {
    let reads_pieces = view.long.is_some() && matches!(question, Question::Table { .. } | Question::Sql { .. });
    let answer = unchecked_answer(view, question, cancel);
    if reads_pieces {
        give_back_freed_memory();
    }
    view.session.check_pieces().and(answer)
}

fn unchecked_answer(view: &View, question: Question, cancel: &Cancel) -> Result<Answer> {
    let timeline = &view.timeline;
    match question {
        Question::Outline => json(outline::outline(view)),
        Question::Report => json(view.diagnosis()?),
        Question::Kernels => json(view.kernels()),
        Question::Operators => json(in_background(|| model::operators(view))?),
        Question::Modules => json(in_background(|| model::modules(view))?),
        Question::Memory => json(in_background(|| memory::memory(view))?),
        Question::Counters => json(counters::kernel_profiles(view.scope)),
        Question::Listing { file, line } => json(listing::around(view.scope.trace, &file, line)),
        Question::Metrics => json(counters::metrics(view)?),
        Question::Ranks => json(comparisons::ranks(view)?),
        Question::Diff => json(comparisons::diff(view)),
        Question::Flame { kinds } => json(view.flame(&kinds)?),
        Question::Picture { from_ns, to_ns, resolution_ns, rows, search } => {
            check_times(from_ns, to_ns)?;
            if rows.len() > MAX_ROWS {
                bail!("a picture has at most {MAX_ROWS} rows");
            }
            let window = Window {
                from_ns,
                to_ns,
                resolution_ns: resolution_ns.clamp((to_ns - from_ns) / MAX_COLUMNS, MAX_TIME_NS),
            };
            let search = search.map(|text| view.search(&text));
            let mut picture = Picture::new(timeline, window, search.as_deref());
            rows.into_iter().for_each(|(track, lane)| picture.add_row(track, lane, window));
            Ok(Answer::Binary(picture.into_bytes()?))
        }
        Question::Inspect { event } => event.parse().map_or_else(|()| json(()), |event| inspection(view, event)),
        Question::Stack { event } => event.parse().map_or_else(|()| json([(); 0]), |event| stack(view, event)),
        Question::Search { text, from, time_ns, forwards } => {
            let search = view.search(&text);
            let hit = search.step(&timeline.events, from.and_then(|event| event.parse().ok()), time_ns, forwards);
            json(Matches { count: search.count(), hit })
        }
        Question::Statistics { from_ns, to_ns, tracks, by_group } => {
            check_times(from_ns, to_ns)?;
            let rows = selection::statistics(timeline, &tracks, Window::exact(from_ns, to_ns), by_group);
            let (shown, rest) = rows.split_at(rows.len().min(MAX_STATISTICS_ROWS));
            json(Statistics { rows: shown, rows_left_out: rest.len() })
        }
        Question::EmptyTracks { from_ns, to_ns } => {
            check_times(from_ns, to_ns)?;
            json(timeline.empty_tracks(from_ns, to_ns))
        }
        Question::Table { name, by, order } => json(tables::table(view, &name, by.as_deref(), order.as_ref(), cancel)?),
        Question::Sql { query, order } => json(query::run(view, &query, order.as_ref(), cancel)),
    }
}

fn inspection(view: &View, event: Event) -> Result<Answer> {
    let excerpt = view.excerpt_around(event)?;
    let near = excerpt.as_ref().map(|trace| Timeline::new(&Scope::whole(trace)));
    json(inspect::inspect(&view.timeline, near.as_ref().unwrap_or(&view.timeline), event))
}

fn stack(view: &View, event: Event) -> Result<Answer> {
    let frames = |near: &Timeline, stacks: &Stacks| {
        json(inspect::trail(&view.timeline, near, stacks, event).map_or(Vec::new(), |trail| stacks.frames(trail)))
    };
    match view.excerpt_around(event)?.as_ref().map(Scope::whole) {
        Some(scope) => frames(&Timeline::new(&scope), &Stacks::new(&scope, &view.timeline.events)),
        None => frames(&view.timeline, view.stacks()),
    }
}
