//! What a kernel is, read from its name.
//!
//! A list of whole names goes stale with every release of every library, and searching for words such as "gemm"
//! mislabels people's own kernels. So a library first has to claim a name, by its namespace or by the shape of the
//! whole name, and only then are the words in it read. What no library claims is `unknown`.

mod cpp;
mod data_type;
mod distinct;
mod explanation;
mod grammar;
mod libraries;
mod library;
mod mangled;
mod operators;
mod reading;
mod shorten;
mod spelling;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use data_type::DataType;
pub use distinct::make_distinct;
pub use explanation::{Architecture, Basis, Explanation, Fact, Family, Traits};
pub use library::Library;
pub use mangled::demangle;
pub use operators::{collective_of_operator, may_communicate};

use cpp::Symbol;
use reading::Reading;

/// Everything that `name` says. It may be mangled, from any demangler, or cut short.
///
/// This parses the name: call it once per distinct name, not once per launch.
pub fn explain(name: &str) -> Explanation {
    let symbol = Symbol::parse(name);
    libraries::read(&symbol).unwrap_or_else(Reading::unclaimed).finish(&symbol)
}

/// A name for tables, of at most 64 characters, that keeps the functor and the data type. Other kernels may have
/// it too, so ask a trace's `KernelNames` where there is one.
pub fn short_name(name: &str) -> String {
    explain(name).short_name
}
