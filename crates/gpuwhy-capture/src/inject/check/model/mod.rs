//! The parts of the checker that need no GPU, and so are tested without one.

pub mod allocations;
pub mod code;
pub mod cubin;
pub mod extent;
pub mod intervals;
pub mod layout;
pub mod marks;
pub mod order;
pub mod origins;
pub mod signature;
pub mod tensor;
