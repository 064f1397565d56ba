//! A small run whose answers can be worked out on paper.

use gpuwhy_trace::format::*;
use gpuwhy_trace::import::Sink;
use gpuwhy_trace::{Id, Trace, TraceBuilder};

use super::inspect::{Relation, inspect};
use super::search::Search;
use super::*;
use crate::index::filter::Filter;
use crate::timeline::stacks::{Kind, Stacks};
use crate::timeline::{flame, histograms};

const MAIN: u64 = 9;

/// Step 1 launches `gemm` from `mm` and a copy, and waits for the first stream. Step 2 launches `gemm` again, makes
/// the second stream wait for it, and waits for the device.
fn trace() -> Trace {
    let mut rows = BatchBuilder::default();
    rows.property(None, keys::PID, "9");
    for (kind, name, start_ns, duration_ns, color_argb) in [
        (SpanKind::Range, "Step#1", 0, 400, Some(0xff11_2233)),
        (SpanKind::Operator, "mm", 5, 20, None),
        (SpanKind::Range, "Step#2", 400, 600, Some(0xff11_2233)),
        (SpanKind::Range, "inner", 410, 30, None),
    ] {
        let name = rows.text(name);
        rows.batch.spans.push(SpanRow {
            start_ns,
            duration_ns,
            thread: MAIN,
            kind,
            name,
            color_argb,
            ..Default::default()
        });
    }
    for (correlation, name, class, start_ns, duration_ns, stream) in [
        (1, "launch", CallClass::Launch, 10, 5, Some(1)),
        (2, "memcpy", CallClass::CopyAsync, 30, 5, Some(2)),
        (3, "streamSync", CallClass::StreamSync, 40, 165, Some(1)),
        (4, "launch", CallClass::Launch, 420, 5, Some(1)),
        (5, "record", CallClass::EventRecord, 450, 5, Some(1)),
        (6, "waitEvent", CallClass::StreamWait, 460, 5, Some(2)),
        (7, "deviceSync", CallClass::DeviceSync, 470, 440, None),
        (8, "streamSync", CallClass::StreamSync, 950, 2, Some(1)),
    ] {
        let (name, device) = (rows.text(name), Some(0));
        let call = CallRow { start_ns, duration_ns, thread: MAIN, correlation, name, class, ..Default::default() };
        rows.batch.calls.push(CallRow { device, stream, ..call });
        let event = matches!(class, CallClass::EventRecord | CallClass::StreamWait).then_some(77);
        let sync = SyncRow { correlation, class, device, stream, event, ..Default::default() };
        rows.batch.syncs.extend(class.refers_to_earlier_work().then_some(sync));
    }
    let name = rows.text("gemm(float*)");
    let gemm = rows.detail(Detail { kind: WorkKind::Kernel, name, ..Default::default() });
    let copy = rows.detail(Detail {
        kind: WorkKind::Copy,
        direction: Direction::HostToDevice,
        bytes: Some(600),
        channel: Some(4),
        channel_kind: ChannelKind::AsyncCopy,
        ..Default::default()
    });
    for (correlation, detail, stream, start_ns, duration_ns) in
        [(1, gemm, 1, 100, 100), (2, copy, 2, 110, 200), (4, gemm, 1, 500, 400)]
    {
        rows.batch.work.push(WorkRow { start_ns, duration_ns, stream, correlation, detail, ..Default::default() });
    }
    for (time_ns, address, bytes) in [(1, 64, Some(10)), (2, 128, Some(5)), (3, 999, None), (4, 64, None)] {
        let (device, memory, freed) = (Some(0), MemoryKind::Device, bytes.is_none());
        rows.batch.allocations.push(AllocationRow {
            time_ns,
            device,
            address,
            bytes,
            memory,
            freed,
            ..Default::default()
        });
    }
    let (metric, unit) = (rows.text("power"), rows.text("W"));
    rows.batch.samples.push(SampleRow {
        time_ns: 7,
        device: Some(0),
        metric,
        unit,
        value: 310.0,
        ..Default::default()
    });
    build(rows)
}

fn build(mut rows: BatchBuilder) -> Trace {
    let mut builder = TraceBuilder::default();
    builder.add(1, rows.take());
    builder.finish()
}

fn event(text: &str) -> Event {
    text.parse().unwrap()
}

fn track(timeline: &Timeline, name: &str) -> usize {
    timeline.tracks.iter().position(|track| track.name == name).unwrap()
}

#[test]
fn a_gpu_comes_before_its_host_and_ranges_nest_downwards() {
    let trace = trace();
    let timeline = Timeline::new(&Scope::whole(&trace));
    let describe = |it: &Track| format!("{}/{}/{}", timeline.groups[it.group].name, it.name, it.lanes().count());
    let expected = "Analysis/Steps/0, Analysis/Critical path/0, GPU 0/Gaps by cause/0, \
        GPU 0/Stream 1/1, GPU 0/Stream 2/1, GPU 0/Copy channel 4/1, GPU 0/Rate to device/0, \
        GPU 0/Allocations/0, GPU 0/power/0, Host/Ranges/2, Host/Operators/1, Host/API calls/1";
    assert_eq!(timeline.tracks.iter().map(describe).collect::<Vec<_>>().join(", "), expected);
    assert_eq!(inspect(&timeline, &timeline, event("span-0")).unwrap().paint, Paint::Rgb(0x11_2233));
    assert_eq!((timeline.count_events(0, 1000), timeline.count_events(930, 960)), (15, 2));
    assert!(inspect(&timeline, &timeline, event("work-3")).is_none());

    let late = Timeline::new(&Scope::new(&trace, Filter { from_ns: Some(405), ..Filter::default() }).unwrap());
    assert_eq!((late.from_ns, late.work_extent_ns(), late.place(event("work-0"))), (405, Some((500, 900)), None));
}

#[test]
fn of_many_streams_the_busiest_come_first() {
    let first_two = |count: u64| {
        let mut rows = BatchBuilder::default();
        let detail = rows.detail(Detail { kind: WorkKind::Kernel, ..Default::default() });
        let work = |stream| WorkRow { start_ns: 5, duration_ns: stream as i64, stream, detail, ..Default::default() };
        rows.batch.work.extend((1..=count).map(work));
        let trace = build(rows);
        let tracks = Timeline::new(&Scope::whole(&trace)).tracks.into_iter();
        tracks.filter(|track| track.kind == TrackKind::Stream).take(2).map(|track| track.name).collect::<Vec<_>>()
    };
    assert_eq!(first_two(8), ["Stream 1", "Stream 2"]);
    assert_eq!(first_two(9), ["Stream 9", "Stream 8"]);
}

#[test]
fn counters_follow_copies_and_allocations() {
    let trace = trace();
    let timeline = Timeline::new(&Scope::whole(&trace));
    let steps = |name| match &timeline.tracks[track(&timeline, name)].content {
        Content::Counter(it) => it.readings(Window::exact(0, 1000)).iter().map(|it| (it.time_ns, it.last)).collect(),
        _ => Vec::new(),
    };
    assert_eq!(steps("Rate to device"), [(110, 3e9), (310, 0.0)]);
    assert_eq!(steps("Allocations"), [(1, 10.0), (2, 15.0), (4, 5.0)]);
    assert_eq!(steps("power"), [(7, 310.0)]);
}

#[test]
fn links_join_launches_to_work_and_waits_to_their_cause() {
    use Relation::*;
    let trace = trace();
    let timeline = Timeline::new(&Scope::whole(&trace));
    for (from, expected) in [
        ("work-2", vec![(LaunchedBy, "call-3")]),
        ("call-1", vec![(Launches, "work-1")]),
        // The copy ends later, but on another stream.
        ("call-2", vec![(WaitsFor, "work-0")]),
        ("call-5", vec![(WaitsFor, "work-2"), (RecordedBy, "call-4")]),
        ("call-6", vec![(WaitsFor, "work-2")]),
        // Its stream had finished already.
        ("call-7", vec![]),
    ] {
        let links = inspect(&timeline, &timeline, event(from)).unwrap().links;
        let expected: Vec<_> = expected.into_iter().map(|(relation, to)| (relation, event(to))).collect();
        assert_eq!(links.iter().map(|link| (link.relation, link.place.event)).collect::<Vec<_>>(), expected, "{from}");
    }
}

#[test]
fn search_steps_through_all_sources_in_order_of_time_and_wraps() {
    let trace = trace();
    let timeline = Timeline::new(&Scope::whole(&trace));
    let search = Search::new(&timeline, "MM");
    let step = |from: Option<&str>, time_ns, forwards| {
        let hit = search.step(&timeline.events, from.map(event), time_ns, forwards).unwrap();
        format!("{} {}", hit.number, hit.event)
    };
    assert_eq!(search.count(), 3);
    assert_eq!([step(None, 100, true), step(None, 100, false)], ["2 work-0", "1 span-1"]);
    assert_eq!([step(Some("work-0"), 0, true), step(Some("work-2"), 0, true)], ["3 work-2", "1 span-1"]);
    assert_eq!(step(Some("span-1"), 0, false), "3 work-2");
    assert_eq!(search.starts_ns(&timeline.events, Window { from_ns: 50, to_ns: 999, resolution_ns: 9 }), [100, 500]);
    assert_eq!(Search::new(&timeline, "absent").step(&timeline.events, None, 0, true), None);
}

#[test]
fn many_matches_are_marked_once_a_pixel() {
    let mut rows = BatchBuilder::default();
    let name = rows.text("k");
    let detail = rows.detail(Detail { kind: WorkKind::Kernel, name, ..Default::default() });
    rows.batch.work.extend((0..100).map(|n| WorkRow {
        start_ns: n * 10,
        duration_ns: 1,
        detail,
        ..Default::default()
    }));
    let trace = build(rows);
    let timeline = Timeline::new(&Scope::whole(&trace));
    let search = Search::new(&timeline, "k");
    let starts =
        |from_ns, resolution_ns| search.starts_ns(&timeline.events, Window { from_ns, to_ns: 2000, resolution_ns });
    assert_eq!(starts(-5, 0), (0..100).map(|n| n * 10).collect::<Vec<_>>());
    for resolution_ns in [7, 35, 150, 315, 900] {
        let marks = starts(5, resolution_ns);
        assert!(marks.windows(2).all(|pair| pair[1] - pair[0] >= resolution_ns));
        assert!(marks.iter().all(|mark| mark % 10 == 0));
        assert!((1..100).all(|n| marks.iter().any(|mark| (mark - n * 10).abs() <= resolution_ns)));
    }
}

#[test]
fn a_selection_counts_only_its_own_time_and_each_copy_once() {
    let trace = trace();
    let timeline = Timeline::new(&Scope::whole(&trace));
    let sums = |names: &[&str]| {
        let tracks: Vec<_> = names.iter().map(|name| track(&timeline, name)).collect();
        let rows = selection::statistics(&timeline, &tracks, Window::exact(150, 600), false);
        rows.iter().map(|row| (row.label, row.sums.count, row.sums.inside_ns)).collect::<Vec<_>>()
    };
    assert_eq!(sums(&["Stream 1", "Stream 2", "Copy channel 4"]), [("copy to device", 1, 160), ("gemm", 2, 150)]);
    assert_eq!(sums(&["Copy channel 4"]), [("copy to device", 1, 160)]);
}

#[test]
fn the_flame_graph_puts_work_under_the_stack_of_its_launch() {
    let trace = trace();
    let scope = Scope::whole(&trace);
    let events = Events::new(&scope, Rows::Held(&trace));
    let stacks = Stacks::new(&scope, &events);
    let labels: Vec<_> = stacks.frames(stacks.of_call(Id::new(0))).into_iter().map(|frame| frame.label).collect();
    assert_eq!(labels, ["Step", "mm"]);
    let leaves = flame::Leaves::of(&scope, &stacks);
    let outline = |kinds| {
        let nodes = flame::flame(&events, &leaves, kinds).nodes;
        let parent = |node: &flame::Node| node.parent.map_or("", |parent| &nodes[parent].frame.label);
        nodes
            .iter()
            .map(|it| format!("{}>{} {}", parent(it), it.frame.label, it.total_ns))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let shared = ">Step 700, Step>inner 400, inner>gemm 400, Step>copy to device 200";
    assert_eq!(outline(&[Kind::Operator]), format!("{shared}, Step>mm 100, mm>gemm 100"));
    assert_eq!(outline(&[]), format!("{shared}, Step>gemm 100"));
}

#[test]
fn a_stack_merges_spans_with_recorded_code_and_a_graph_s_node_has_its_capture_s() {
    let mut rows = BatchBuilder::default();
    for (id, parent, kind, function, file, line) in [
        (1, 0, FrameKind::Python, "train", "/home/me/train.py", 35),
        (2, 1, FrameKind::Python, "linear", "/venv/lib/python3.12/site-packages/torch/nn/functional.py", 7),
        (3, 0, FrameKind::Python, "capture", "/home/me/train.py", 12),
        (4, 0, FrameKind::Range, "model", "", 0),
    ] {
        let (function, file) = (rows.text(function), rows.text(file));
        rows.batch.stack_frames.push(StackFrameRow { id, parent, kind, function, file, line, ..Default::default() });
    }
    for (kind, name, start_ns, duration_ns) in [(SpanKind::Range, "step", 0, 90), (SpanKind::Operator, "mm", 5, 15)] {
        let name = rows.text(name);
        rows.batch.spans.push(SpanRow { start_ns, duration_ns, thread: MAIN, kind, name, ..Default::default() });
    }
    rows.batch.graph_nodes.push(GraphNodeRow {
        graph: 1,
        node: 1,
        python_stack: 3,
        span_stack: 4,
        ..Default::default()
    });
    let name = rows.text("k");
    for (correlation, python_stack, graph) in [(1, 2, None), (2, 0, None), (3, 1, Some(1))] {
        let (start_ns, class) =
            (20 * i64::from(correlation) - 10, graph.map_or(CallClass::Launch, |_| CallClass::GraphLaunch));
        let call = CallRow { start_ns, duration_ns: 5, thread: MAIN, correlation, class, ..Default::default() };
        rows.batch.calls.push(CallRow { python_stack, ..call });
        let detail =
            rows.detail(Detail { kind: WorkKind::Kernel, name, graph, graph_node: graph, ..Default::default() });
        let duration_ns = 1 << correlation;
        rows.batch.work.push(WorkRow {
            start_ns: start_ns + 100,
            duration_ns,
            correlation,
            detail,
            ..Default::default()
        });
    }
    let trace = build(rows);
    let scope = Scope::whole(&trace);
    let timeline = Timeline::new(&scope);
    let stacks = Stacks::new(&scope, &timeline.events);
    let stack = |of| {
        let frames = stacks.frames(inspect::trail(&timeline, &timeline, &stacks, event(of)).unwrap());
        frames.iter().map(|frame| format!("{:?} {}", frame.kind, frame.label)).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(stack("work-0"), "Range step, Code train.py:35 train, Library functional.py:7 linear, Operator mm");
    assert_eq!(stack("work-1"), "Range step");
    assert_eq!(stack("work-2"), "Range step, Range model, Code train.py:12 capture");
    assert_eq!(stack("call-2"), "Range step, Code train.py:35 train");

    let leaves = flame::Leaves::of(&scope, &stacks);
    let flame = flame::flame(&timeline.events, &leaves, &[Kind::Code]);
    assert_eq!((flame.total_ns, flame.with_code_ns), (14, 10));
    let boxes = flame.nodes.iter().filter(|node| node.frame.kind != Kind::Work);
    let boxes: Vec<_> = boxes.map(|node| (&*node.frame.label, node.total_ns)).collect();
    assert_eq!(boxes, [("step", 14), ("model", 8), ("train.py:12 capture", 8), ("train.py:35 train", 2)]);
}

#[test]
fn a_histogram_puts_each_launch_between_its_edges() {
    let trace = trace();
    let spreads = histograms::kernel_spreads(&Scope::whole(&trace), Rows::Held(&trace));
    let [gemm] = &spreads[..] else { panic!("copies have no histogram: {spreads:?}") };
    let filled: Vec<_> = gemm.edges_ns.windows(2).zip(&gemm.counts).filter(|(_, count)| **count > 0).collect();
    assert_eq!(filled, [(&[100, 104][..], &1), (&[383, 401][..], &1)]);
    assert_eq!(gemm.longest, Some(event("work-2")));
}

#[test]
fn the_flame_graph_and_a_selection_keep_namesakes_apart() {
    let mut rows = BatchBuilder::default();
    for (name, start_ns, duration_ns) in [("scale(float*)", 0, 10), ("scale(double*)", 10, 30)] {
        let name = rows.text(name);
        let detail = rows.detail(Detail { kind: WorkKind::Kernel, name, ..Default::default() });
        rows.batch.work.push(WorkRow { start_ns, duration_ns, detail, ..Default::default() });
    }
    let trace = build(rows);
    let scope = Scope::whole(&trace);
    let timeline = Timeline::new(&scope);
    let expected = [("scale [double]", 30), ("scale [float]", 10)];
    let leaves = flame::Leaves::of(&scope, &Stacks::new(&scope, &timeline.events));
    let flame = flame::flame(&timeline.events, &leaves, &[]);
    assert_eq!(Vec::from_iter(flame.nodes.iter().map(|node| (&*node.frame.label, node.total_ns))), expected);
    let selected =
        selection::statistics(&timeline, &Vec::from_iter(0..timeline.tracks.len()), Window::exact(0, 40), false);
    assert_eq!(Vec::from_iter(selected.iter().map(|row| (row.label, row.sums.total_ns))), expected);
}
