//! A trace laid out in tracks, and indexed so that a look at it costs by the pixel and not by the event.
//!
//! Every question that the viewer's timeline asks is answered here. Its JSON keys are internal.

mod counters;
mod events;
mod evidence;
pub mod flame;
pub mod histograms;
pub mod inspect;
mod lane;
mod layout;
mod long;
#[cfg(test)]
mod long_tests;
mod overlay;
mod rows;
pub mod search;
pub mod selection;
mod series;
pub mod stacks;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use gpuwhy_trace::{Device, Id};
use serde::Serialize;
use ts_rs::TS;

pub(crate) use events::span_label;
pub use events::{Event, Events, Paint, Source};
pub use evidence::Instance;
pub use lane::{Block, Lane};
pub use rows::Rows;
pub use series::{Reading, Series};

use crate::index::scope::Scope;

/// A stretch of time, and how much of it one pixel covers.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub from_ns: i64,
    pub to_ns: i64,
    pub resolution_ns: i64,
}

impl Window {
    /// A window in which nothing is merged.
    pub fn exact(from_ns: i64, to_ns: i64) -> Self {
        Window { from_ns, to_ns, resolution_ns: -1 }
    }
}

pub struct Timeline<'a> {
    pub events: Events<'a>,
    pub from_ns: i64,
    pub to_ns: i64,
    pub groups: Vec<Group>,
    /// In the order in which they are shown.
    pub tracks: Vec<Track>,
    /// By stream: its track.
    stream_tracks: Vec<Option<usize>>,
}

/// A process's threads, one of its GPUs, or the run as a whole.
#[derive(Debug, Serialize, TS)]
pub struct Group {
    pub name: String,
    pub note: String,
    pub is_host: bool,
    pub process: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum TrackKind {
    Steps,
    Path,
    Gaps,
    Stream,
    /// Shows copies that a stream shows too.
    Channel,
    Ranges,
    Frames,
    Operators,
    Calls,
    Counter,
}

impl TrackKind {
    /// Whether it shows what the analysis worked out, and not what was recorded.
    pub fn is_inferred(self) -> bool {
        matches!(self, TrackKind::Steps | TrackKind::Path | TrackKind::Gaps)
    }

    /// Between them, such tracks hold each recorded event once.
    pub fn is_original(self) -> bool {
        !self.is_inferred() && self != TrackKind::Channel
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Inferred {
    Steps,
    Path,
    Gaps(Id<Device>),
}

pub struct Track {
    pub group: usize,
    pub kind: TrackKind,
    pub name: String,
    pub note: String,
    pub content: Content,
}

pub enum Content {
    /// An event lies in the first lane that was free when it began, so what nests goes downwards.
    Events(Source, Vec<Lane>),
    /// Empty until [`Timeline::add_analysis`].
    Inferred(Inferred, OnceLock<Vec<Lane>>),
    Counter(Series),
}

impl Track {
    pub fn source(&self) -> Option<Source> {
        match &self.content {
            Content::Events(source, _) => Some(*source),
            Content::Inferred(..) => Some(Source::Inferred),
            Content::Counter(_) => None,
        }
    }

    pub fn lanes(&self) -> impl Iterator<Item = (Source, &Lane)> {
        let lanes = match &self.content {
            Content::Events(_, lanes) => Some(lanes),
            Content::Inferred(_, lanes) => lanes.get(),
            Content::Counter(_) => None,
        };
        lanes.into_iter().flatten().filter_map(|lane| Some((self.source()?, lane)))
    }
}

/// Where an event is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, TS)]
pub struct Position {
    pub event: Event,
    pub track: usize,
    pub lane: usize,
    pub start_ns: i64,
    pub end_ns: i64,
}

impl<'a> Timeline<'a> {
    /// `--rank` and `--device` choose the tracks, `--from` and `--to` the time. `--range` hides nothing, since what
    /// surrounds a range often explains it.
    pub fn new(scope: &Scope<'a>) -> Self {
        Self::of_rows(scope, Rows::Held(scope.trace))
    }

    /// The scope has the names, the readings and the allocations.
    pub fn of_rows(scope: &Scope<'a>, rows: Rows<'a>) -> Self {
        layout::lay_out(scope, rows)
    }

    pub fn blocks(&self, source: Source, lane: &Lane, window: Window) -> Vec<Block> {
        lane.blocks(window, |index| self.events.times(Event { source, index }))
    }

    /// From the first GPU work to the last: a program's start-up is seldom what a reader came for.
    pub fn work_extent_ns(&self) -> Option<(i64, i64)> {
        let streams = self.tracks.iter().filter(|track| track.kind == TrackKind::Stream);
        let wholes = streams.flat_map(Track::lanes).map(|(_, lane)| (lane.whole().start_ns, lane.whole().end_ns));
        wholes.reduce(|all, next| (all.0.min(next.0), all.1.max(next.1)))
    }

    fn count_on(&self, track: &Track, from_ns: i64, to_ns: i64) -> usize {
        let count = |(source, lane): (Source, &Lane)| {
            let times = |&index: &u32| self.events.times(Event { source, index });
            let begun = &lane.members()[..lane.members().partition_point(|index| times(index).0 <= to_ns)];
            begun.len() - begun.partition_point(|index| times(index).1 < from_ns)
        };
        track.lanes().map(count).sum()
    }

    /// How many recorded events touch a stretch of time.
    pub fn count_events(&self, from_ns: i64, to_ns: i64) -> usize {
        let recorded = self.tracks.iter().filter(|track| track.kind.is_original());
        recorded.map(|track| self.count_on(track, from_ns, to_ns)).sum()
    }

    /// The tracks that have no recorded event in a stretch of time, and the counters that stay at 0 in it.
    pub fn empty_tracks(&self, from_ns: i64, to_ns: i64) -> Vec<usize> {
        let as_one_pixel = Window { from_ns, to_ns, resolution_ns: to_ns - from_ns };
        let is_empty = |track: &Track| match &track.content {
            Content::Events(..) => self.count_on(track, from_ns, to_ns) == 0,
            Content::Counter(series) => series.readings(as_one_pixel).iter().all(|it| it.min == 0.0 && it.max == 0.0),
            Content::Inferred(..) => false,
        };
        (0..self.tracks.len()).filter(|&number| is_empty(&self.tracks[number])).collect()
    }

    /// `None` for an event that the filters hide.
    pub fn place(&self, event: Event) -> Option<Position> {
        let (start_ns, end_ns) = self.events.has(event).then(|| self.events.times(event))?;
        let mut tracks = self.tracks.iter().enumerate().filter(|(_, track)| track.kind != TrackKind::Channel);
        tracks.find_map(|(track, shown)| {
            let lane = shown.lanes().position(|(source, lane)| source == event.source && lane.holds(event.index))?;
            Some(Position { event, track, lane, start_ns, end_ns })
        })
    }
}
