//! Decides which tracks there are, and their names and order: for each process its GPUs, then its threads.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use gpuwhy_trace::format::{ChannelKind, SpanKind, Text, WorkKind, keys};
use gpuwhy_trace::{Id, Process, Stream, Thread, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::lane::Stacker;
use super::{Content, Events, Group, Inferred, Rows, Source, Timeline, Track, TrackKind, counters};
use crate::index::enclosing_ranges;
use crate::index::operators::module_name;
use crate::index::scope::Scope;

const MOST_STREAMS_BY_NUMBER: usize = 8;

/// A process, and one of its GPUs or else its host side.
pub(super) type GroupKey = (Id<Process>, Option<u32>);

pub(super) struct Draft {
    pub group_key: GroupKey,
    /// Sorts the tracks of one owner.
    pub order: (u8, u64, TrackKind),
    pub name: String,
    pub note: String,
    pub content: Content,
    pub stream: Option<Id<Stream>>,
}

pub(super) fn lay_out<'a>(scope: &Scope<'a>, rows: Rows<'a>) -> Timeline<'a> {
    let trace = scope.trace;
    let (from_ns, to_ns) = scope.bounds_ns();
    let last_ns = trace.processes.iter().map(|process| process.last_seen_ns).max().unwrap_or(0);
    let ((work, calls), (spans, (counters, events))) = rayon::join(
        || rayon::join(|| work_tracks(scope, rows), || call_tracks(scope, rows)),
        || {
            rayon::join(
                || span_tracks(scope, rows),
                || rayon::join(|| counters::tracks(scope, rows), || Events::new(scope, rows)),
            )
        },
    );
    let mut drafts: Vec<Draft> = [work, calls, spans, counters].into_iter().flatten().collect();
    drafts.extend(gap_tracks(trace, &drafts));
    let with_counters = with_counters(trace);
    drafts.sort_by_cached_key(|Draft { group_key: (id, device), order, name, note, .. }| {
        let process = &trace.processes[*id];
        let place = (process.is_launcher(), process.is_launcher() && !with_counters.contains(&(*id, *device)));
        let group_key = (place, process.rank, process.pid, *id, device.is_none(), *device);
        (group_key, *order, name.clone(), note.clone())
    });

    let from_ns = from_ns.clamp(0, last_ns);
    let mut timeline = Timeline {
        events,
        from_ns,
        to_ns: to_ns.min(last_ns).max(from_ns + 1),
        groups: Vec::new(),
        tracks: Vec::new(),
        stream_tracks: vec![None; trace.streams.len()],
    };
    if drafts.iter().any(|draft| draft.stream.is_some()) {
        timeline.groups.push(Group { name: "Analysis".into(), note: String::new(), is_host: false, process: None });
        let tracks = [(TrackKind::Steps, "Steps", Inferred::Steps), (TrackKind::Path, "Critical path", Inferred::Path)];
        timeline.tracks.extend(tracks.map(|(kind, name, what)| {
            let content = Content::Inferred(what, OnceLock::new());
            Track { group: 0, kind, name: name.into(), note: String::new(), content }
        }));
    }
    let mut previous = None;
    for Draft { group_key, order: (_, _, kind), name, note, content, stream } in drafts {
        if previous.replace(group_key) != Some(group_key) {
            timeline.groups.push(group(trace, group_key, with_counters.contains(&group_key)));
        }
        if let Some(stream) = stream {
            timeline.stream_tracks[stream.index()] = Some(timeline.tracks.len());
        }
        timeline.tracks.push(Track { group: timeline.groups.len() - 1, kind, name, note, content });
    }
    timeline
}

/// The samplers' GPUs that have counters. Those of the other sampler have the gauges.
fn with_counters(trace: &Trace) -> FxHashSet<GroupKey> {
    let counters = trace.samples.iter().filter(|sample| sample.duration_ns > 0);
    counters.map(|sample| (sample.process, sample.device_number)).collect()
}

fn group(trace: &Trace, (id, device): GroupKey, has_counters: bool) -> Group {
    let process = &trace.processes[id];
    let pid = process.pid.map(|pid| format!("pid {pid}"));
    let mut others = trace.processes.with_ids().filter(|(other, it)| *other != id && !it.is_launcher());
    let rank = process.rank.map(|rank| format!("Rank {rank}"));
    let who = others.next().and_then(|_| rank.or(pid.clone()).or(Some(format!("Process {}", id.index()))));
    let (what, note) = match device {
        Some(number) => {
            let name = process.devices.get(&number).and_then(|&gpu| trace.devices[gpu].property(keys::device::NAME));
            (format!("GPU {number}"), name.unwrap_or_default().to_owned())
        }
        None => {
            let parts = [pid.as_deref(), process.property(keys::HOST), process.property(keys::COMMAND)];
            ("Host".to_owned(), parts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
        }
    };
    let name = match who {
        _ if process.is_launcher() => {
            format!("{what} {}", if has_counters { "counters" } else { "metrics" })
        }
        Some(who) => format!("{who} · {what}"),
        None => what,
    };
    Group { name, note, is_host: device.is_none(), process: Some(id.index()) }
}

/// One for each GPU, with the first process that uses it.
fn gap_tracks(trace: &Trace, drafts: &[Draft]) -> Vec<Draft> {
    let mut users: BTreeMap<_, (GroupKey, bool)> = BTreeMap::new();
    for (group_key, stream) in drafts.iter().filter_map(|draft| Some((draft.group_key, draft.stream?))) {
        let (first, is_shared) = users.entry(trace.streams[stream].device).or_insert((group_key, false));
        *is_shared |= *first != group_key;
    }
    let track = |(device, (group_key, is_shared))| Draft {
        group_key,
        order: (0, 0, TrackKind::Gaps),
        name: "Gaps by cause".into(),
        note: if is_shared { "of all its processes" } else { "" }.into(),
        content: Content::Inferred(Inferred::Gaps(device), OnceLock::new()),
        stream: None,
    };
    users.into_iter().map(track).collect()
}

fn is_shown(scope: &Scope, (start_ns, end_ns): (i64, i64)) -> bool {
    let (from_ns, to_ns) = scope.bounds_ns();
    start_ns <= to_ns && end_ns >= from_ns
}

fn stackers(count: usize) -> Vec<Stacker> {
    (0..count).map(|_| Stacker::default()).collect()
}

fn content(source: Source, stacker: Stacker) -> Option<Content> {
    Some(stacker.finish()).filter(|lanes| !lanes.is_empty()).map(|lanes| Content::Events(source, lanes))
}

fn work_tracks(scope: &Scope, rows: Rows) -> Vec<Draft> {
    let trace = scope.trace;
    let channel_of: Vec<Option<u32>> = (trace.details.iter())
        .map(|it| it.channel.filter(|_| it.kind == WorkKind::Copy && it.channel_kind == ChannelKind::AsyncCopy))
        .collect();
    let mut streams = stackers(trace.streams.len());
    let mut channels: BTreeMap<(GroupKey, u32), Stacker> = BTreeMap::new();
    let group_key = |stream: &Stream| (stream.process, Some(stream.device_number));
    rows.for_each_work(|index, work| {
        let times = (work.start_ns, work.end_ns());
        if scope.has_stream(work.stream) && is_shown(scope, times) {
            streams[work.stream.index()].push(index, times);
            if let Some(channel) = channel_of[work.detail.index()] {
                channels.entry((group_key(&trace.streams[work.stream]), channel)).or_default().push(index, times);
            }
        }
    });
    let streams = trace.streams.with_ids().zip(streams).filter_map(|((id, stream), stacker)| {
        let name = format!("Stream {}", stream.number);
        let given = trace.texts.get(stream.name).filter(|given| !given.trim().eq_ignore_ascii_case(&name));
        Some(Draft {
            group_key: group_key(stream),
            order: (1, stream.number, TrackKind::Stream),
            note: given.unwrap_or(if stream.is_default { "default" } else { "" }).to_owned(),
            name,
            content: content(Source::Work, stacker)?,
            stream: Some(id),
        })
    });
    let channels = channels.into_iter().filter_map(|((group_key, channel), stacker)| {
        Some(Draft {
            group_key,
            order: (2, channel.into(), TrackKind::Channel),
            name: format!("Copy channel {channel}"),
            note: String::new(),
            content: content(Source::Work, stacker)?,
            stream: None,
        })
    });
    let mut streams: Vec<Draft> = streams.collect();
    streams.sort_by_key(|draft| draft.group_key);
    streams.chunk_by_mut(|a, b| a.group_key == b.group_key).for_each(busiest_first_if_many);
    streams.into_iter().chain(channels).collect()
}

/// Libraries open dozens of streams and use most of them once, which would push the busy ones off the screen.
fn busiest_first_if_many(streams: &mut [Draft]) {
    if streams.len() <= MOST_STREAMS_BY_NUMBER {
        return;
    }
    for Draft { order, content, .. } in streams {
        if let Content::Events(_, lanes) = content {
            order.1 = u64::MAX - lanes[0].whole().busy_ns.unsigned_abs();
        }
    }
}

fn thread_track<'a>(trace: &'a Trace, id: Id<Thread>, kind: TrackKind, name: String, content: Content) -> Draft {
    let thread = &trace.threads[id];
    let is_main = enclosing_ranges::is_main(trace, id);
    // PyTorch writes `thread 12 (pt_autograd_0)`, of which a narrow column would show only the number.
    let bare = |name: &'a str| name.strip_prefix(&format!("thread {} (", thread.tid))?.strip_suffix(')');
    let note = match trace.texts.get(thread.name).map(|name| bare(name).unwrap_or(name)) {
        _ if is_main => "main thread".to_owned(),
        Some(name) if name.contains(&thread.tid.to_string()) => name.to_owned(),
        Some(name) => format!("{name} ({})", thread.tid),
        None if thread.tid == 0 => String::new(),
        None => format!("thread {}", thread.tid),
    };
    let order = (if is_main { 1 } else { 2 }, thread.tid, kind);
    Draft { group_key: (thread.process, None), order, name, note, content, stream: None }
}

fn shown_threads(scope: &Scope) -> Vec<bool> {
    scope.trace.threads.iter().map(|thread| scope.has_process(thread.process)).collect()
}

fn call_tracks(scope: &Scope, rows: Rows) -> Vec<Draft> {
    let (trace, shown) = (scope.trace, shown_threads(scope));
    let mut threads = stackers(trace.threads.len());
    rows.for_each_call(|index, call| {
        let times = (call.start_ns, call.end_ns());
        if shown[call.thread.index()] && is_shown(scope, times) {
            threads[call.thread.index()].push(index, times);
        }
    });
    let track = |(index, stacker)| {
        Some(thread_track(trace, Id::new(index), TrackKind::Calls, "API calls".into(), content(Source::Call, stacker)?))
    };
    threads.into_iter().enumerate().filter_map(track).collect()
}

fn span_tracks(scope: &Scope, rows: Rows) -> Vec<Draft> {
    let (trace, shown) = (scope.trace, shown_threads(scope));
    let sort_of: Vec<(TrackKind, &str, Text)> = (trace.span_details.iter())
        .map(|detail| match detail.kind {
            SpanKind::Operator => (TrackKind::Operators, "Operators", Text::EMPTY),
            SpanKind::PythonFrame if module_name(trace, detail).is_some() => {
                (TrackKind::Frames, "Modules", Text::EMPTY)
            }
            SpanKind::PythonFrame => (TrackKind::Frames, "Python", Text::EMPTY),
            SpanKind::ProcessRange => (TrackKind::Ranges, "Process ranges", detail.domain),
            SpanKind::Range | SpanKind::Mark => (TrackKind::Ranges, "Ranges", detail.domain),
            SpanKind::Overhead => (TrackKind::Ranges, "Tracer overhead", Text::EMPTY),
            SpanKind::Unknown => (TrackKind::Ranges, "Other", detail.domain),
        })
        .collect();
    let mut numbers = FxHashMap::default();
    let number = |sort| {
        let next = numbers.len() as u32;
        *numbers.entry(sort).or_insert(next)
    };
    let number_of: Vec<u32> = sort_of.iter().map(number).collect();
    let mut tracks: FxHashMap<(Id<Thread>, u32), (usize, Stacker)> = FxHashMap::default();
    rows.for_each_span(|index, span| {
        let (times, detail) = ((span.start_ns, span.end_ns()), span.detail.index());
        if shown[span.thread.index()] && is_shown(scope, times) {
            let track = tracks.entry((span.thread, number_of[detail])).or_insert_with(|| (detail, Stacker::default()));
            track.1.push(index, times);
        }
    });
    let track = |((thread, _), (detail, stacker)): (_, (usize, _))| {
        let (kind, name, domain) = sort_of[detail];
        let name = trace.texts.get(domain).map_or(name.to_owned(), |domain| format!("{name}: {domain}"));
        Some(thread_track(trace, thread, kind, name, content(Source::Span, stacker)?))
    };
    tracks.into_iter().filter_map(track).collect()
}
