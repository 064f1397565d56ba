//! Finds a finding's evidence on the timeline.

use serde::Serialize;
use ts_rs::TS;

use super::{Event, Position, Rows, Source, Timeline};
use crate::findings::{Anchor, Evidence};

#[derive(Debug, PartialEq, Serialize, TS)]
pub struct Instance {
    pub from_ns: i64,
    pub to_ns: i64,
    /// The event with just these times, or else one at their edge: it tells which track to show.
    pub near: Option<Position>,
}

impl Timeline<'_> {
    pub fn instance(&self, evidence: &Evidence) -> Instance {
        let event = evidence.anchor.map(|anchor| match anchor {
            Anchor::Work(work) => Event::of(Source::Work, work),
            Anchor::Call(call) => Event::of(Source::Call, call),
        });
        // A report that was made from pieces of the run knows no event's number.
        let at_an_edge = || {
            let edges = [Source::Work, Source::Call].map(|it| [(it, evidence.start_ns), (it, evidence.end_ns)]);
            edges.into_iter().flatten().find_map(|(source, time_ns)| {
                Some(Event { source, index: self.events.rows.starting_at(source, time_ns).next()? as u32 })
            })
        };
        let event = event.or_else(|| matches!(self.events.rows, Rows::Packed(_)).then(at_an_edge)?);
        Instance { from_ns: evidence.start_ns, to_ns: evidence.end_ns, near: event.and_then(|event| self.place(event)) }
    }
}
