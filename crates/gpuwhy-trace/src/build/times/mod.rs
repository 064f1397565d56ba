//! Finds times that cannot be true, whichever tool wrote them. Each kind is named in a warning, and is mended only
//! where the rest of the trace shows what the truth was.

pub mod clocks;
pub mod overruns;
pub mod stale_starts;
pub mod strays;
mod thresholds;
