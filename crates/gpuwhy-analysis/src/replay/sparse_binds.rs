//! A sparse bind has no command buffer to hold a timestamp, so it shows only as a delay of the work behind it.

use gpuwhy_trace::format::SubmissionKind;
use rustc_hash::FxHashSet;

use super::graph::{Graph, Index};
use super::{Analysis, Cause};

/// The first work of each submission that follows a bind on its queue, or waits for one.
fn work_behind(graph: &Graph) -> FxHashSet<Index> {
    let (submissions, mut binding) = (&graph.trace.queues.submissions, FxHashSet::default());
    let mut behind = FxHashSet::default();
    for (id, submission) in submissions.with_ids() {
        if submission.kind == SubmissionKind::SparseBind {
            binding.insert(submission.stream);
        } else if !submission.commands.is_empty() {
            let awaits_one = submission.awaits.iter().any(|&it| submissions[it].kind == SubmissionKind::SparseBind);
            let follows_one = binding.remove(&submission.stream);
            behind.extend(graph.submitted.first_work(id).filter(|_| awaits_one || follows_one));
        }
    }
    behind
}

impl Analysis<'_> {
    /// Of the part of a work's delay that no dependency explains.
    pub(super) fn cause_of_delay(&self, work: Index) -> Cause {
        let is_behind = self.behind_binds.get_or_init(|| work_behind(&self.graph)).contains(&work);
        if is_behind { Cause::SparseBind } else { Cause::Unknown }
    }
}
