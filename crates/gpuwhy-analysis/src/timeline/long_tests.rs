//! A long recording's timeline answers as that of the whole run does. In these tests' build, 20,000 events are long.

use gpuwhy_trace::{LongBuilder, Opened, Progress, TraceBuilder};
use serde_json::{Value, json};

use super::flame::{Leaves, flame};
use super::inspect::{inspect, subject, trail};
use super::search::Search;
use super::stacks::Stacks;
use super::*;
use crate::index::long_events::LongEvents;
use crate::index::pieces::{MOST_HELD_EVENTS, PIECE_EVENTS};
use crate::model::Model;
use crate::model::modules::{Grouping, by};
use crate::model::operators::{OperatorShapeRow, by_shape, total};
use crate::replay::Analysis;
use crate::report::long_run_tests::Program;

fn of_all_events(scope: &Scope, timeline: &Timeline, leaves: &Leaves) -> Value {
    let (events, tracks) = (&timeline.events, Vec::from_iter(0..timeline.tracks.len()));
    let [coarse, exact] = [50_000, -1].map(|resolution_ns| Window { from_ns: 0, to_ns: timeline.to_ns, resolution_ns });
    let lanes = timeline.tracks.iter().flat_map(Track::lanes);
    let search = Search::new(timeline, "sync");
    json!({
        "blocks": Vec::from_iter(lanes.map(|(source, lane)| format!("{:?}", timeline.blocks(source, lane, coarse)))),
        "statistics": selection::statistics(timeline, &tracks, exact, false),
        "matches": (search.count(), search.starts_ns(events, coarse)),
        "kernels": histograms::kernel_spreads(scope, events.rows),
        "flame": flame(events, leaves, &[]),
    })
}

fn of_one_event(timeline: &Timeline, near: &Timeline, stacks: &Stacks, event: Event) -> Value {
    let stack = trail(timeline, near, stacks, event).map(|trail| stacks.frames(trail));
    json!([inspect(timeline, near, event).unwrap(), stack])
}

#[test]
fn it_equals_the_whole_runs_whether_the_host_waits_or_runs_far_ahead() {
    for waits in [true, false] {
        let program = || Program::marked((0..150).map(|step| step % 7 * 10_000), waits);
        let (mut held, mut shelved) = (TraceBuilder::default(), LongBuilder::new(MOST_HELD_EVENTS));
        program().add_to(&mut held);
        program().add_to(&mut shelved);
        let Opened::Long(long) = shelved.finish().unwrap() else { panic!("it is held whole") };
        let (trace, long) =
            (held.finish(), LongEvents::new(*long, PIECE_EVENTS, &Progress::default()).unwrap().ok().unwrap());
        let (scope, outline) = (Scope::whole(&trace), Scope::whole(long.long.outline()));
        let (whole, packed) = (Timeline::new(&scope), Timeline::of_rows(&outline, long.rows()));
        whole.add_analysis(&Analysis::new(&scope).unwrap());
        packed.add_analysis(&Analysis::new(&Scope::whole(&long.beginning().unwrap())).unwrap());

        let stacks = Stacks::new(&scope, &whole.events);
        let expected = of_all_events(&scope, &whole, &Leaves::of(&scope, &stacks));
        assert!(of_all_events(&outline, &packed, &long.leaves(&packed.events).unwrap()) == expected);
        for source in [Source::Work, Source::Call, Source::Span, Source::Inferred] {
            let count = whole.events.count(source) as u32;
            // The second is the first step's wait, and the last is the last step's.
            for index in [0, 100].into_iter().chain((1..=6).map(|sixth| count * sixth / 6 - 1)) {
                let event = Event { source, index };
                let times = subject(&packed, event).map_or((0, 0), |subject| packed.events.times(subject));
                let excerpt = long.around(times).unwrap();
                let near = Scope::whole(&excerpt);
                let found = of_one_event(&packed, &Timeline::new(&near), &Stacks::new(&near, &packed.events), event);
                assert_eq!(found, of_one_event(&whole, &whole, &stacks, event), "{event}");
            }
        }
    }
}

#[test]
fn a_real_runs_operators_and_modules_add_up_over_its_pieces() {
    let paths = [concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/recordings/gpt2-training.gpuwhy").into()];
    let mut shelved = LongBuilder::new(MOST_HELD_EVENTS);
    gpuwhy_trace::import::read(&paths, &mut shelved, &Progress::default()).unwrap();
    let Opened::Long(long) = shelved.finish().unwrap() else { panic!("it is held whole") };
    let long = LongEvents::new(*long, PIECE_EVENTS, &Progress::default()).unwrap().ok().unwrap();
    let (whole, home) = (long.whole().unwrap(), long.home().unwrap());
    let held = gpuwhy_trace::open(&paths, Default::default()).unwrap();
    assert!(whole.allocations == held.allocations && long.long.outline().allocations.len() > 1000);
    let (whole, mut home) = (Scope::whole(&whole), Scope::whole(&home));
    home.long = Some(long.into());
    assert!(home.trace.work.len() < whole.trace.work.len() * 3 / 4);
    let (expected, folded) = (Model::of(&whole, whole.work()), Model::of_all(&home).unwrap());
    assert_eq!(total(&folded).gpu_ns, total(&expected).gpu_ns);
    let longest = |model| {
        // Sums in another order differ in their last digits.
        let figures = |row: OperatorShapeRow| {
            (row.shapes, row.count, row.total_ns, row.flops.map(|it| it as f32), row.speed_of_light_percent)
        };
        Vec::from_iter(by_shape(model).into_iter().take(40).map(figures))
    };
    assert_eq!(longest(&folded), longest(&expected));
    // A launch at a step's edge may be matched with a described one in a piece, and not in the whole run.
    let [found, expected] =
        [(&folded, &home), (&expected, &whole)].map(|(it, scope)| by(Grouping::Path, it, scope.indexes.operators()));
    assert!(found.len() == expected.len() && found.len() > 100);
    for (found, expected) in found.iter().zip(&expected) {
        assert!(
            found.module == expected.module && (found.total_ns - expected.total_ns).abs() <= expected.total_ns / 500,
            "{found:?}"
        );
    }
}
