//! What keeps a GPU busy: compute, a collective or a copy.

use gpuwhy_trace::format::{Detail, WorkKind};

use super::scope::Scope;
use crate::base::cause::Cause;
use crate::names::Family;

/// One for each of a trace's work details.
pub fn busy_causes(scope: &Scope) -> Vec<Cause> {
    let (trace, kernels) = (scope.trace, scope.indexes.kernel_names());
    let cause = |detail: &Detail| match detail.kind {
        WorkKind::Copy => Cause::Copy,
        _ if kernels.of(detail).is_some_and(|kernel| kernel.family == Family::Communication) => Cause::Collective,
        _ => Cause::Compute,
    };
    trace.details.iter().map(cause).collect()
}

/// They are matched from the first on, which no piece of a run can do.
pub(crate) fn has_collectives(scope: &Scope) -> bool {
    busy_causes(scope).contains(&Cause::Collective)
}
