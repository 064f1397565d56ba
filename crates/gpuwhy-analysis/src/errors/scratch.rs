//! Tells a PyTorch operator's read of its own scratch memory from a read of the user's tensor.
//!
//! Its sums over several blocks and its scans load more than they have stored, and drop the surplus. `initcheck` cannot
//! follow what becomes of a value, and the user can change nothing inside an operator.

use gpuwhy_trace::format::keys::error;

use super::{CallFrame, GpuError};
use crate::index::origins::CodeOwner;

pub const UNCHECKED: &str = "reads by PyTorch's own operators of scratch memory that they have allocated";

/// Whether the buffer was allocated and read in one of PyTorch's operators, with none of the user's code beneath it.
pub fn is_own(found: &GpuError) -> bool {
    let allocated = found.related.iter().find(|other| other.role == error::ALLOCATED);
    let Some(allocated) = allocated.filter(|_| found.kind == error::UNINITIALIZED) else { return false };
    let (launch, allocation) = (&found.place.stack, &allocated.place.stack);
    let is_same = |(a, b): &(&CallFrame, &CallFrame)| (&a.function, a.line) == (&b.function, b.line);
    let shared = launch.iter().rev().zip(allocation.iter().rev()).take_while(is_same).count();
    let operator = (launch.len() - shared..launch.len()).find(|&at| launch[at].function.starts_with("at::_ops::"));
    operator.is_some_and(|at| launch[..at].iter().all(|frame| frame.owner == CodeOwner::Platform))
}

#[cfg(test)]
mod tests {
    use super::super::{ErrorSite, Related};
    use super::*;

    fn read(launch: &str, allocation: &str) -> GpuError {
        let frame = |function: &str| {
            let owner = if function.starts_with("my_") { CodeOwner::User } else { CodeOwner::Platform };
            CallFrame { function: function.to_owned(), file: None, line: None, module: None, owner }
        };
        let site = |stack: &str| ErrorSite { stack: stack.rsplit(' ').map(frame).collect(), ..ErrorSite::default() };
        let related = vec![Related { role: error::ALLOCATED.to_owned(), place: site(allocation) }];
        GpuError { kind: error::UNINITIALIZED.to_owned(), place: site(launch), related, ..GpuError::default() }
    }

    #[test]
    fn only_what_an_operator_allocates_and_reads_by_itself_is_its_scratch() {
        assert!(is_own(&read("my_main at::_ops::sum launch", "my_main at::_ops::sum at::_ops::empty malloc")));
        assert!(!is_own(&read("my_main at::_ops::sum launch", "my_main at::_ops::empty malloc")));
        assert!(!is_own(&read("my_main at::_ops::sum launch", "my_other at::_ops::sum malloc")));
        assert!(!is_own(&read("at::_ops::sum my_kernel launch", "at::_ops::sum my_kernel at::_ops::empty malloc")));
    }
}
