use gpuwhy_trace::format::SubmissionKind;
use gpuwhy_trace::queues::Submission;
use gpuwhy_trace::{Id, Stream};
use rustc_hash::FxHashMap;

use crate::base::thresholds::findings::FEWEST_PER_FRAME_INSTANCES;
use crate::base::thresholds::replay::USUAL_SEMAPHORE_LAG_NS;
use crate::findings::{Candidate, Context, Rule};
use crate::index::hazards::queue_name;
use crate::replay::graph::{Index, Timing, Wait};
use crate::replay::semaphores::Semaphore;

pub const RULE: Rule = Rule {
    name: "needless_wait",
    meaning: "A queue stands idle for a wait that the data does not call for: a semaphore of work with which it \
        shares no buffer or image, or the host draining a queue that wrote nothing for it to read. The what-if keeps \
        only the waits between queues that their resources need, and has the host wait for the frame before.",
    find,
};

fn find(context: &Context) -> Vec<Candidate> {
    on_queues(context).into_iter().chain(on_host(context)).collect()
}

/// Whatever wait is taken away, these must stay.
fn needed_semaphores(context: &Context) -> Vec<Semaphore> {
    let (graph, hazards) = (context.graph, context.analysis.scope.indexes.hazards());
    let mut needed = Vec::new();
    for (id, _) in graph.trace.queues.submissions.with_ids() {
        let Some(waiter) = graph.submitted.first_work(id) else { continue };
        let awaited = hazards.needs(id).flat_map(|needed| graph.submitted.done(needed)).filter(|&&work| work < waiter);
        needed.extend(awaited.map(|&awaited| {
            let slack_ns = graph.event(waiter).start_ns - graph.event(awaited).end_ns();
            Semaphore { waiter, awaited, lag_ns: USUAL_SEMAPHORE_LAG_NS.min(slack_ns / 2) }
        }));
    }
    needed
}

fn add(timing: &mut Timing, semaphores: &[Semaphore]) {
    timing.semaphores.extend(semaphores);
    timing.semaphores.sort_unstable();
}

fn on_queues(context: &Context) -> Option<Candidate> {
    let graph = context.graph;
    let needless: Vec<_> =
        context.held_back().filter(|&(waiter, awaited)| !context.depends_on(waiter, awaited)).collect();
    let &(waiter, awaited) = needless.get(FEWEST_PER_FRAME_INSTANCES - 1)?;
    let [waiting_queue, awaited_queue] =
        [waiter, awaited].map(|work| queue_name(graph.trace, graph.event(work).stream));
    let (waiters, awaited): (Vec<Index>, Vec<Index>) = needless.iter().copied().unzip();
    let needed = needed_semaphores(context);
    Some(Candidate {
        message: format!(
            "Work on {waiting_queue} waits {} for a semaphore of work on {awaited_queue}, though neither writes a \
            buffer or image that the other uses.",
            context.how_often(waiters.len())
        ),
        remedy: "Wait only for the submission that fills what it reads, and only in the submit that reads it. Keep \
            the wait if it guards resources that alias the same memory, which gpuwhy does not follow."
            .to_owned(),
        place: context.place_of_work(&waiters),
        evidence: context.work_times(&awaited),
        edit: Box::new(move |timing: &mut Timing| {
            timing.semaphores.retain(|one| needless.binary_search(&(one.waiter, one.awaited)).is_err());
            add(timing, &needed);
        }),
    })
}

/// For each queue and in order: when each submission with commands was made, and the latest one up to it that may
/// have written something for the host to read.
type Made = FxHashMap<Id<Stream>, Vec<(Index, Id<Submission>, Option<Id<Submission>>)>>;

fn made(context: &Context) -> Made {
    let (trace, hazards, mut made) = (context.graph.trace, context.analysis.scope.indexes.hazards(), Made::default());
    for (id, submission, call) in context.submissions().filter(|(_, one, _)| one.kind == SubmissionKind::Commands) {
        let (process, commands) = (trace.streams[submission.stream].process, trace.queues.commands_of(id));
        let lists = commands.iter().map(|command| command.uses).chain([submission.uses]);
        let mut written = lists.flat_map(|list| hazards.uses(list)).filter(|part| part.access.may_write());
        let is_for_host = commands.iter().any(|command| hazards.is_unchecked(command))
            || written
                .any(|part| trace.queues.resources.get(&(process, part.resource)).is_none_or(|it| it.host_visible));
        let list = made.entry(submission.stream).or_default();
        list.push((call, id, is_for_host.then_some(id).or(list.last().and_then(|last| last.2))));
    }
    made
}

fn on_host(context: &Context) -> Option<Candidate> {
    let (graph, queues) = (context.graph, &context.graph.trace.queues);
    queues.host_waits.first()?;
    let made = made(context);
    let last_submit = made.values().filter_map(|list| Some(list.last()?.0)).max()?;
    // For each queue, the submission and the work that the host last drained it of.
    let mut drained: FxHashMap<Id<Stream>, (Id<Submission>, Index)> = FxHashMap::default();
    let mut waits: Vec<(Index, Wait)> = Vec::new();
    for call in context.analysis.calls().take_while(|&call| call < last_submit).filter(|&call| context.is_sync(call)) {
        let Some(work) = graph.calls[call as usize].awaited else { continue };
        let stream = graph.event(work).stream;
        let newest = |stream| made.get(&stream).and_then(|all| all[..all.partition_point(|one| one.0 < call)].last());
        let Some(&(_, id, _)) = newest(stream) else { continue };
        if graph.seen_by(call).all(|seen| seen < id || queues.submissions[seen].stream != stream) {
            continue;
        }
        let before = drained.insert(stream, (id, work));
        // What it waited for may itself have waited for a download on another queue.
        let reads_back = made.keys().filter_map(|&queue| newest(queue)?.2).max() > before.map(|before| before.0);
        waits.extend((!reads_back).then(|| (call, before.map_or(Wait::None, |before| Wait::Work(before.1)))));
    }
    let name = &graph.trace.texts[graph.call_detail(waits.get(FEWEST_PER_FRAME_INSTANCES - 1)?.0).name];
    let (calls, needed): (Vec<Index>, _) = (waits.iter().map(|wait| wait.0).collect(), needed_semaphores(context));
    Some(Candidate {
        message: format!(
            "{name} drains a queue {}, which then goes idle, though its work wrote nothing that the host can read.",
            context.how_often(calls.len())
        ),
        remedy: "Keep two frames in flight, each with its own command buffers and fence, and wait for the fence of \
            the frame before. Order queues with semaphores, not through the host."
            .to_owned(),
        place: context.place(calls.iter().copied()),
        evidence: context.call_times(&calls),
        edit: Box::new(move |timing: &mut Timing| {
            waits.iter().for_each(|&(call, wait)| timing.calls[call as usize].wait = wait);
            add(timing, &needed);
        }),
    })
}
