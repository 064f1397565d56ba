//! What `gpuwhy watch` kept of its processes while their GPUs were not traced.

use crate::format::{HoldUpRow, WatchedStepRow};
use crate::model::Process;
use crate::stacks::Stack;
use crate::table::Id;

/// The rows' times and texts are the trace's. Both lists are in order of process, then of time.
#[derive(Debug, Default)]
pub struct Watched {
    pub steps: Vec<(Id<Process>, WatchedStepRow)>,
    pub hold_ups: Vec<(Id<Process>, HoldUpRow, Option<Id<Stack>>)>,
}

impl Watched {
    pub(crate) fn starts(&mut self) -> impl Iterator<Item = (Id<Process>, &mut i64)> {
        let of_steps = self.steps.iter_mut().map(|(process, row)| (*process, &mut row.start_ns));
        of_steps.chain(self.hold_ups.iter_mut().map(|(process, row, _)| (*process, &mut row.start_ns)))
    }
}
