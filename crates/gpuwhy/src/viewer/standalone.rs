//! The page as one file, with the server's answers stored in it. `page/stored.js` reads them.
//!
//! Each answer is gzipped and then in base64, so no name from a trace can close the element that holds it.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use flate2::Compression;
use flate2::write::GzEncoder;
use gpuwhy_analysis::timeline::stacks::optional_kinds;
use gpuwhy_analysis::timeline::{Content, Event, Timeline, TrackKind, Window, inspect};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use ts_rs::TS;

use super::outline::{Outline, outline};
use super::picture::Picture;
use super::{View, assets, comparisons, counters, memory, model};

/// The page unpacks the details of this many events at a time.
const EVENTS_PER_PART: u32 = 512;
const READINGS_PER_COUNTER: i64 = 20_000;

/// What the file's timeline holds: the events that start in this stretch, and those that reach into it.
#[derive(Clone, Copy, Serialize, Deserialize, TS)]
pub struct Cut {
    pub from_ns: i64,
    pub to_ns: i64,
    pub events: usize,
    pub all_events: usize,
}

#[derive(Default)]
struct Parts(BTreeMap<String, String>);

impl Parts {
    fn add(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(bytes)?;
        self.0.insert(name.to_owned(), BASE64.encode(packer.finish()?));
        Ok(())
    }

    fn add_json(&mut self, name: &str, value: impl Serialize) -> Result<()> {
        self.add(name, &serde_json::to_vec(&value)?)
    }
}

/// The run must be held whole.
pub fn write(view: &View, max_events: usize, out: &mut impl Write) -> Result<Cut> {
    let timeline = &view.timeline;
    let cut = choose_cut(timeline, view.first_look_ns()?, max_events);
    let mut parts = Parts::default();
    let outline = Outline { from_ns: cut.from_ns, to_ns: cut.to_ns, cut: Some(cut), ..outline(view) };
    parts.add_json("outline", outline)?;
    parts.add_json("report", view.diagnosis()?)?;
    parts.add_json("kernels", view.kernels())?;
    parts.add_json("counters", counters::kernel_profiles(view.scope))?;
    parts.add_json("metrics", counters::metrics(view)?)?;
    for page in model::pages(view) {
        match page {
            "operators" => parts.add_json(page, model::operators(view)?)?,
            _ => parts.add_json(page, model::modules(view)?)?,
        }
    }
    if let Some(page) = memory::page(view.scope.trace) {
        parts.add_json(page, memory::memory(view)?)?;
    }
    parts.add_json("ranks", comparisons::ranks(view)?)?;
    parts.add_json("diff", comparisons::diff(view))?;
    let optional = optional_kinds(view.scope.trace);
    for subset in 0..1 << optional.len() {
        let kinds: Vec<_> = (0..optional.len()).filter(|at| subset >> at & 1 == 1).map(|at| optional[at]).collect();
        parts.add_json(&format!("flame {}", json!(kinds).to_string().replace('"', "")), view.flame(&kinds)?)?;
    }
    add_timeline(view, Window::exact(cut.from_ns, cut.to_ns), &mut parts)?;
    out.write_all(assets::in_one_file(&serde_json::to_string(&parts.0)?).as_bytes())?;
    Ok(cut)
}

fn add_timeline(view: &View, window: Window, parts: &mut Parts) -> Result<()> {
    let (timeline, stacks) = (&view.timeline, view.stacks());
    let mut picture = Picture::new(timeline, window, None);
    for (number, track) in timeline.tracks.iter().enumerate() {
        let resolution_ns = match track.content {
            Content::Counter(_) => (window.to_ns - window.from_ns) / READINGS_PER_COUNTER,
            _ => window.resolution_ns,
        };
        for lane in 0..track.lanes().count().max(1) {
            picture.add_row(number, lane, Window { resolution_ns, ..window });
        }
    }
    parts.add("picture", &picture.into_bytes()?)?;

    let mut events = events_in(timeline, window);
    events.sort_unstable();
    let first_of_part = |event: &Event| Event { index: event.index - event.index % EVENTS_PER_PART, ..*event };
    let (mut frames, mut numbers) = (Vec::new(), FxHashMap::default());
    for part in events.chunk_by(|a, b| first_of_part(a) == first_of_part(b)) {
        let entry = |&event: &Event| {
            let stack = inspect::trail(timeline, timeline, stacks, event).map(|trail| {
                *numbers.entry(trail).or_insert_with(|| {
                    frames.push(stacks.frames(trail));
                    frames.len() - 1
                })
            });
            (event.to_string(), (inspect::inspect(timeline, timeline, event), stack))
        };
        parts.add_json(&first_of_part(&part[0]).to_string(), part.iter().map(entry).collect::<BTreeMap<_, _>>())?;
    }
    parts.add_json("stacks", frames)
}

fn events_in(timeline: &Timeline, window: Window) -> Vec<Event> {
    let lanes = timeline.tracks.iter().filter(|track| track.kind != TrackKind::Channel).flat_map(|it| it.lanes());
    let blocks =
        lanes.flat_map(|(source, lane)| timeline.blocks(source, lane, window).into_iter().map(move |it| (source, it)));
    blocks.map(|(source, block)| Event { source, index: block.longest }).collect()
}

/// Everything if that fits. Otherwise as much as fits from `wanted_ns` on, and then before it.
fn choose_cut(timeline: &Timeline, wanted_ns: i64, max_events: usize) -> Cut {
    let count = |from_ns, to_ns| timeline.count_events(from_ns, to_ns);
    let wanted_ns = wanted_ns.clamp(timeline.from_ns, timeline.to_ns);
    let to_ns = furthest(wanted_ns, timeline.to_ns, |to_ns| count(wanted_ns, to_ns) <= max_events);
    let from_ns = match to_ns == timeline.to_ns {
        true => furthest(wanted_ns, timeline.from_ns, |from_ns| count(from_ns, to_ns) <= max_events),
        false => wanted_ns,
    };
    Cut { from_ns, to_ns, events: count(from_ns, to_ns), all_events: count(timeline.from_ns, timeline.to_ns) }
}

/// The time nearest to `far_ns` that still fits, or else `near_ns`.
fn furthest(mut near_ns: i64, mut far_ns: i64, fits: impl Fn(i64) -> bool) -> i64 {
    if fits(far_ns) {
        return far_ns;
    }
    while near_ns.abs_diff(far_ns) > 1 {
        let middle_ns = near_ns.midpoint(far_ns);
        *if fits(middle_ns) { &mut near_ns } else { &mut far_ns } = middle_ns;
    }
    near_ns
}
