//! What the launcher and the injected library agree on: settings in the environment, and files in the run's folder.

pub mod check_settings;
pub mod control;
pub mod gate;
pub mod kernel_settings;
pub mod part;
mod path_bytes;
pub mod settings;
pub mod spool;
pub mod watch;
