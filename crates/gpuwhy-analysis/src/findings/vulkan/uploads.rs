//! Uploads that take turns with the rendering.

use gpuwhy_trace::Work;
use gpuwhy_trace::format::{Direction, QueueKind, WorkKind};
use rustc_hash::FxHashSet;

use crate::base::thresholds::findings::FEWEST_PER_FRAME_INSTANCES;
use crate::findings::copy_not_overlapped::move_aside;
use crate::findings::{Candidate, Context, Rule};
use crate::replay::graph::Index;

pub const ON_GRAPHICS_QUEUE: Rule = Rule {
    name: "upload_on_graphics_queue",
    meaning: "A large upload runs on the graphics queue, which renders nothing meanwhile, although the GPU has a \
        queue that could run beside it. The what-if moves it there, one frame ahead and into a second buffer.",
    find: on_graphics_queue,
};

pub const NEEDED_AT_ONCE: Rule = Rule {
    name: "transfer_needed_at_once",
    meaning: "An upload runs on a transfer queue, but another queue stands waiting for its result. So it is as \
        serial as on the graphics queue, and pays for the change of engine too. The what-if starts it one frame \
        earlier, into a second buffer.",
    find: needed_at_once,
};

/// An upload of what the GPU itself has just written cannot start any sooner.
fn uploads(context: &Context, queue: QueueKind) -> Vec<Index> {
    let mut uploads = context.large_copies(queue, Direction::HostToDevice);
    if uploads.is_empty() {
        return uploads;
    }
    let (trace, hazards) = (context.graph.trace, context.analysis.scope.indexes.hazards());
    let resources = |work: Index, written: bool| {
        let process = trace.streams[context.graph.event(work).stream].process;
        let parts = context.command(work).into_iter().flat_map(|command| hazards.uses(command.uses));
        parts.filter(move |part| part.access.may_write() == written).map(move |part| (process, part.resource))
    };
    let written: FxHashSet<_> = context.queue_work().flat_map(|work| resources(work, true)).collect();
    let is_presentable = |resource| trace.queues.resources.get(&resource).is_some_and(|found| found.presentable);
    uploads.retain(|&copy| {
        !resources(copy, false).any(|source| written.contains(&source)) && !resources(copy, true).any(is_presentable)
    });
    uploads
}

fn on_graphics_queue(context: &Context) -> Vec<Candidate> {
    let (graph, mut uploads) = (context.graph, uploads(context, QueueKind::Graphics));
    let shaders = context.queue_work().filter(|&work| graph.detail(work).kind == WorkKind::Kernel);
    let rendering: FxHashSet<_> = shaders.map(|work| graph.event(work).stream).collect();
    uploads.retain(|&copy| rendering.contains(&graph.event(copy).stream));
    if uploads.len() < FEWEST_PER_FRAME_INSTANCES {
        return Vec::new();
    }
    let has_family = |kind| context.has_family(graph.event(uploads[0]).stream, kind);
    let (queue, caveat) = match (has_family("transfer"), has_family("compute")) {
        (true, true) => ("a transfer", " If fencing one more queue is too complex, async compute hides part of it."),
        (true, false) => ("a transfer", ""),
        (false, true) => ("an async compute", " This GPU has no transfer queue, so expect only part of the saving."),
        (false, false) => return Vec::new(),
    };
    vec![Candidate {
        message: format!(
            "{} runs on the graphics queue {}, which renders nothing meanwhile ({}).",
            context.a_copy_like(&uploads),
            context.how_often(uploads.len()),
            context.how_long(context.gpu_ns(&uploads))
        ),
        remedy: format!(
            "Submit it to {queue} queue a frame ahead, into a second buffer, and make the frame that reads it wait for \
            a semaphore.{caveat}"
        ),
        place: context.place_of_work(&uploads),
        evidence: context.work_times(&uploads),
        edit: move_aside(context, &uploads),
    }]
}

/// Without those that begin as an earlier one's reader does. They are a frame ahead already, and late only if slow.
fn not_ahead(context: &Context, mut uploads: Vec<Index>) -> Vec<Index> {
    let (graph, submission) = (context.graph, |work: Index| context.submission_of(work));
    let of_uploads: FxHashSet<_> = uploads.iter().map(|&copy| submission(copy)).collect();
    let waits = context.analysis.traced.semaphores.iter().filter(|wait| of_uploads.contains(&submission(wait.awaited)));
    let readers = waits.filter(|wait| graph.detail(wait.waiter).kind == WorkKind::Kernel);
    let mut readers = Vec::from_iter(readers.map(|wait| graph.event(wait.waiter)));
    readers.sort_by_key(|reader| reader.start_ns);
    uploads.retain(|&copy| {
        let copy = graph.event(copy);
        let begun = readers.partition_point(|reader| reader.start_ns < copy.start_ns + copy.duration_ns / 2);
        let is_beside =
            |it: &&Work| it.start_ns >= copy.start_ns - copy.duration_ns / 10 && it.end_ns() > copy.start_ns;
        !readers[..begun].last().is_some_and(is_beside)
    });
    uploads
}

fn needed_at_once(context: &Context) -> Vec<Candidate> {
    let (uploads, _) = context.waited_for(not_ahead(context, uploads(context, QueueKind::Transfer)));
    if uploads.len() < FEWEST_PER_FRAME_INSTANCES {
        return Vec::new();
    }
    vec![Candidate {
        message: format!(
            "{} runs on the transfer queue {}, but is needed at once, so the queue that reads it stands waiting.",
            context.a_copy_like(&uploads),
            context.how_often(uploads.len())
        ),
        remedy: "Submit it a frame earlier, into a second buffer. If the data cannot be known that early, record the \
            copy on the queue that reads it, which at least saves the change of engine."
            .to_owned(),
        place: context.place_of_work(&uploads),
        evidence: context.work_times(&uploads),
        edit: move_aside(context, &uploads),
    }]
}
