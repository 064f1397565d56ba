//! Copies that nothing orders against another queue's use of the same memory, and what could not be checked.

use std::collections::{BTreeMap, BTreeSet};

use gpuwhy_trace::format::{WorkKind, keys};
use gpuwhy_trace::queues::Command;
use gpuwhy_trace::{Call, Id, Trace};

use crate::base::labels::work_name;
use crate::base::units;
use crate::base::warning::{Warning, WarningKind};
use crate::errors::{ErrorSite, GpuError, called_from};
use crate::index::hazards::{Clash, queue_name};
use crate::index::scope::Scope;

const MOST_SHOWN: usize = 10;

#[derive(Default)]
pub struct Races {
    pub errors: Vec<GpuError>,
    pub warnings: Vec<Warning>,
}

fn call_of(trace: &Trace, command: &Command) -> Option<Id<Call>> {
    trace.queues.submissions[command.submission].call
}

/// A wait that is missing from the trace would look like a race.
fn why_not_checked(trace: &Trace) -> Option<&'static str> {
    let losses = [keys::note::RECORDS_LOST, keys::note::DAMAGED, keys::note::FRAMES_LOST];
    if trace.processes.iter().any(|process| process.property(keys::SHARES_SYNC).is_some()) {
        Some("the program shares semaphores or fences with another API or process, whose waits are not recorded")
    } else {
        losses.iter().any(|kind| trace.diagnosed(kind) > 0).then_some("some of the recording is lost")
    }
}

pub fn races(scope: &Scope) -> Races {
    let (trace, queues) = (scope.trace, &scope.trace.queues);
    let is_selected = |command: &&Command| call_of(trace, command).is_some_and(|call| scope.has_call(call));
    let selected = || queues.commands.iter().filter(is_selected);
    let used: BTreeSet<_> = queues.commands.iter().map(|one| queues.submissions[one.submission].stream).collect();
    let is_copy = |command: &Command| matches!(trace.details[command.detail].kind, WorkKind::Copy | WorkKind::Memset);
    if used.len() < 2 || !queues.commands.iter().any(is_copy) {
        return Races::default();
    }
    if let Some(cause) = why_not_checked(trace) {
        let warning = WarningKind::UncheckedRaces.with(format!("races between queues are unchecked: {cause}"));
        return Races { errors: Vec::new(), warnings: vec![warning] };
    }
    let hazards = scope.indexes.hazards();
    let (mut groups, mut doubtful) = (BTreeMap::<_, Vec<Clash>>::new(), BTreeSet::new());
    for clash in hazards.clashes.iter().filter(|clash| is_selected(&&queues.commands[clash.copy.max(clash.other)])) {
        let resource = queues.resources.get(&clash.resource).copied().unwrap_or_default();
        let streams = [clash.copy, clash.other].map(|one| queues.submissions[queues.commands[one].submission].stream);
        if clash.is_certain {
            groups.entry((streams, resource.is_image, &trace.texts[resource.name])).or_default().push(*clash);
        } else {
            doubtful.insert(clash.copy);
        }
    }
    let unchecked = selected().filter(|command| hazards.is_unchecked(command)).count();
    let counted = [
        (
            WarningKind::MoreRaces,
            groups.len().saturating_sub(MOST_SHOWN),
            "further resources with a race between queues",
        ),
        (
            WarningKind::UncheckedRaces,
            unchecked,
            "commands unchecked for races, since they use bindless or pushed descriptors, device addresses or \
            aliased memory",
        ),
        (
            WarningKind::UncheckedRaces,
            doubtful.len(),
            "copies unchecked for races, since another queue has their resource bound meanwhile, and only its \
            shader knows which part it uses",
        ),
    ];
    let warning = |(kind, count, what): (WarningKind, usize, &str)| {
        (count > 0).then(|| kind.with(format!("{what}: {}", units::number(count as u64))))
    };
    Races {
        errors: groups.values().take(MOST_SHOWN).map(|clashes| error(scope, clashes)).collect(),
        warnings: counted.into_iter().filter_map(warning).collect(),
    }
}

fn error(scope: &Scope, clashes: &[Clash]) -> GpuError {
    let (trace, queues, first) = (scope.trace, &scope.trace.queues, clashes[0]);
    let [copy, other] = [first.copy, first.other].map(|index| &queues.commands[index]);
    let [copy_queue, other_queue] =
        [copy, other].map(|one| queue_name(trace, queues.submissions[one.submission].stream));
    let resource = queues.resources.get(&first.resource).copied().unwrap_or_default();
    let noun = if resource.is_image { "image" } else { "buffer" };
    let resource =
        trace.texts.get(resource.name).map_or(format!("an unnamed {noun}"), |name| format!("{noun} {name:?}"));
    let (verb, user) =
        (if first.copy_writes { "writes" } else { "reads" }, work_name(trace, &trace.details[other.detail]));

    let copies: BTreeSet<usize> = clashes.iter().map(|clash| clash.copy).collect();
    let ran_together = |clash: &&Clash| {
        let [a, b] = [clash.copy, clash.other].map(|index| queues.commands[index].work.map(|work| &trace.work[work]));
        a.zip(b).is_some_and(|(a, b)| a.start_ns < b.end_ns() && b.start_ns < a.end_ns())
    };
    let together: BTreeSet<usize> = clashes.iter().filter(ran_together).map(|clash| clash.copy).collect();
    let together =
        if together.is_empty() { String::new() } else { format!(", and {} times both ran at once", together.len()) };
    let call = call_of(trace, other);
    let when = call.map_or(String::new(), |call| format!(" (first at {})", units::moment(trace.calls[call].start_ns)));
    let stack = call.map(|call| scope.indexes.origins().stack_of_call(call)).unwrap_or_default();
    GpuError {
        kind: keys::error::STREAM_RACE.to_owned(),
        place: ErrorSite { kernel: Some(user.to_owned()), ..called_from(scope, stack) },
        message: format!(
            "a copy on {copy_queue} {verb} {resource}, which {user:?} uses on {other_queue}. No semaphore or fence \
            orders the two{when}{together}. Signal a semaphore after the one that must come first, and wait for it in \
            the other's submit"
        ),
        count: copies.len() as u64,
        rank: trace.processes[first.resource.0].rank,
        ..GpuError::default()
    }
}
