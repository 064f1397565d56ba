//! Each test writes a small file as some tool would, opens it, and asks for the result in SQL.

mod amd;
mod damage;
mod files;
mod kineto;
mod nvidia;
mod perfetto;
mod protobuf;
mod recording;
mod runs;
mod scratch;
mod stale_starts;
mod times;
mod xla;
