//! Says in a sentence what went wrong. Locations are added after the run, once they have names.

use super::errors::{Error, Location};
use super::launches::Site;
use super::memory::{About, Buffer, Memory};
use super::model::allocations::{Allocations, Nearest};
use super::model::cubin::Unseen;
use super::model::layout::*;
use super::model::order::{Mode, Race};
use crate::format::keys::error;
use crate::grouped;
use crate::protocol::check_settings::Tool;

pub const LOG_OVERRUN: &str = "some operators, which ran faster than their scans were read";

fn bytes(count: u64) -> String {
    format!("{} byte{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// `a 4,000-byte`, `an 8-byte`.
fn sized(count: u64) -> String {
    let digits = grouped(count);
    let first = digits.split(',').next().unwrap_or_default();
    format!("{} {digits}-byte", if first.starts_with('8') || first == "11" || first == "18" { "an" } else { "a" })
}

pub fn buffer(buffer: &Buffer) -> String {
    let noun = match buffer.about.memory {
        Memory::Managed => "managed buffer",
        Memory::Pinned => "pinned host buffer",
        Memory::Variable => "global variable",
        Memory::Tensor => "tensor",
        Memory::Device | Memory::OfGraph | Memory::Foreign => "buffer",
    };
    format!("{} {noun}", sized(buffer.end - buffer.start))
}

pub fn past_end(subject: &str, by: u64, near: &Buffer) -> String {
    format!("{subject} {} past {}", bytes(by), buffer(near))
}

pub fn unwritten(subject: &str, offset: u64, holder: &Buffer) -> String {
    format!("{subject} finds memory that nothing has written, at offset {} of {}", grouped(offset), buffer(holder))
}

pub fn stream_race(later: &Location, mode: Mode, race: &Race<Location>, holder: &Buffer) -> String {
    let subject = |place: &Location| if place.what.is_empty() { "A kernel" } else { place.what };
    let verb = |mode| match mode {
        Mode::Read => "reads",
        Mode::Atomic => "changes atomically",
        Mode::Write => "writes",
    };
    format!(
        "{} {} what {} in another stream {}, and no event or wait orders them. They first meet at offset {} of {}",
        subject(later),
        verb(mode),
        subject(&race.earlier).to_lowercase(),
        verb(race.earlier_mode),
        grouped(race.offset),
        buffer(holder)
    )
}

pub fn host_race(writes: bool, is_download: bool, address: u64, holder: &Buffer) -> String {
    format!(
        "The host {} memory that a copy {} the GPU may still be {}, since it has not waited for that copy. It is at offset {} of {}",
        if writes { "writes" } else { "reads" },
        if is_download { "from" } else { "to" },
        if is_download { "filling" } else { "reading" },
        grouped(address - holder.start),
        buffer(holder)
    )
}

pub fn partial_shuffle(report: &Report, site: &Site, (reader, source): (usize, usize)) -> Error {
    let message = format!(
        "A shuffle gives lane {reader} the value of lane {source}, but only lanes 0 to {} take part. That value is undefined, \
         and the kernel goes on to store it",
        report.address.count_ones() - 1
    );
    let first = report.thread[0] + site.block[0] * (report.thread[1] + site.block[1] * report.thread[2]);
    Error::new(error::BAD_SYNC, message, site.at(report.pc, report.block, site.thread_index(first + reader as u32)))
}

/// `None` where the tool loses nothing by it.
pub fn unseen(kind: Unseen, tool: Tool, has_bulk_patches: bool) -> Option<&'static str> {
    let is_of_global = tool != Tool::Synccheck;
    let is_of_shared = matches!(tool, Tool::Memcheck | Tool::Racecheck);
    match kind {
        Unseen::TensorStore | Unseen::BulkCopy | Unseen::SurfaceStore if tool == Tool::Initcheck => {
            Some("bulk (TMA) and surface stores, after which all memory allocated so far counts as written")
        }
        Unseen::BulkCopy if tool == Tool::Memcheck && has_bulk_patches => None,
        Unseen::TensorLoad | Unseen::TensorStore if tool == Tool::Memcheck => {
            Some("the shared-memory side of tensor (TMA) copies, and maps that `cuTensorMapEncodeTiled` did not make")
        }
        Unseen::TensorLoad | Unseen::TensorStore | Unseen::BulkCopy => is_of_global.then_some("bulk (TMA) copies"),
        Unseen::Texture | Unseen::SurfaceStore => is_of_global.then_some("textures and surfaces"),
        Unseen::WarpgroupMma => is_of_shared.then_some("the shared-memory operands of wgmma"),
        Unseen::AsyncStore => is_of_shared.then_some("st.async"),
        Unseen::AsyncCopy => (tool == Tool::Racecheck).then_some("the writes of cp.async"),
    }
}

/// Those of the runtime's errors that the driver lacks, and programs often meet.
pub fn runtime_error(code: u32) -> Option<&'static str> {
    match code {
        9 => Some("the grid, block or shared memory is too large, or empty"),
        12 => Some("the pitch is invalid"),
        13 => Some("there is no such symbol"),
        21 => Some("the direction of the copy is invalid"),
        35 => Some("the driver is older than the program's CUDA"),
        98 => Some("the kernel does not exist, or was not compiled for this GPU"),
        _ => None,
    }
}

pub fn of_report(report: &Report, site: &Site, allocations: &Allocations<About>) -> Error {
    let (at, other_thread) = (|pc, thread| site.at(pc, report.block, thread), site.thread_index(report.other_thread));
    let (here, other) = (at(report.pc, report.thread), at(report.other_pc, other_thread));
    let new = |kind, message| Error::new(kind, message, here);

    let verb = match report.flags & READ_AND_WRITE {
        READ_AND_WRITE => "atomic",
        WRITE => "write",
        _ => "read",
    };
    let space = SPACES.get(report.space as usize).unwrap_or(&"");
    let bulk = if report.flags & IS_BULK != 0 { "bulk " } else { "" };
    let access = crate::capitalised(&format!("{} {bulk}{space} {verb}", sized(report.bytes.into())));
    let (address, size, limit) = (report.address, u64::from(report.bytes), u64::from(report.limit));
    let holder = allocations.holding(address, report.version).filter(|_| report.space == GLOBAL);
    match (report.kind, holder) {
        (OUTSIDE, _) if report.space == GLOBAL => match allocations.nearest(address, size, report.version) {
            Some(Nearest::Past(by, near)) => {
                new(error::OUT_OF_BOUNDS, past_end(&format!("{access} reaches"), by, &near)).in_buffer(&near)
            }
            Some(Nearest::Before(by, near)) => {
                new(error::OUT_OF_BOUNDS, format!("{access} begins {} before {}", bytes(by), buffer(&near)))
                    .in_buffer(&near)
            }
            Some(Nearest::Freed(gone)) => {
                let message = format!(
                    "{access} comes too late for offset {} of {}",
                    grouped(address - gone.start),
                    buffer(&gone)
                );
                let freed = Location { stack: gone.about.freed_by, ..Location::default() };
                new(error::USE_AFTER_FREE, message).in_buffer(&gone).with(error::FREED, freed)
            }
            None => {
                new(error::OUT_OF_BOUNDS, format!("{access} goes to address {address:#x}, far from any allocation"))
            }
        },
        (OUTSIDE, _) if report.space == SHARED => {
            let how = match address as i64 {
                offset @ ..0 => format!("begins {} before", bytes(offset.unsigned_abs())),
                _ => format!("reaches {} past", bytes((address + size).saturating_sub(limit))),
            };
            new(error::OUT_OF_BOUNDS, format!("{access} {how} the block's {} of shared memory", bytes(limit)))
        }
        (OUTSIDE, _) => {
            new(error::OUT_OF_BOUNDS, format!("{access} goes to {address:#x}, far from the thread's stack"))
        }
        (BEYOND_FRAME, _) => {
            let message = format!(
                "{access} and another access lie further apart than the thread's {} of local memory",
                bytes(limit)
            );
            new(error::OUT_OF_BOUNDS, message).with(error::OTHER, Location { block_and_thread: None, ..other })
        }
        (MISALIGNED, Some(holder)) => {
            let offset = grouped(address - holder.start);
            new(
                error::MISALIGNED,
                format!("{access} is not aligned to its size, at offset {offset} of {}", buffer(&holder)),
            )
            .in_buffer(&holder)
        }
        (MISALIGNED, None) => new(error::MISALIGNED, format!("{access} is not aligned to its size, at {address:#x}")),
        (UNWRITTEN, Some(holder)) => {
            new(error::UNINITIALIZED, unwritten(&access, address - holder.start, &holder)).in_buffer(&holder)
        }
        (UNWRITTEN, None) => new(error::UNINITIALIZED, format!("{access} finds memory that nothing has written")),
        (RACE, _) if report.space == GLOBAL => {
            let (other_verb, writes) = match report.flags {
                flags if flags & OTHER_IS_ATOMIC != 0 => ("changes atomically", true),
                flags if flags & OTHER_WRITES != 0 => ("writes", verb == "write"),
                _ => ("reads", true),
            };
            let is_apart = report.flags & OTHER_BLOCK != 0;
            let other = Location { block_and_thread: other.block_and_thread.filter(|_| !is_apart), ..other };
            let own_verb = if verb == "atomic" { "changes atomically" } else { "reads" };
            let (first, second, verb) = if writes { (here, other, other_verb) } else { (other, here, own_verb) };
            let message = match is_apart {
                true => format!(
                    "One thread writes global memory that a thread of another block {verb}, and nothing orders the blocks"
                ),
                false => format!(
                    "One thread writes global memory that another of its block {verb}, with no barrier between them"
                ),
            };
            let remedy = "Use atomics, or write to a buffer of its own";
            Error::new(error::GLOBAL_RACE, format!("{message}. {remedy}"), first).with(error::OTHER, second)
        }
        (RACE, _) => {
            // A write comes first, so that a race reads the same whichever side noticed it.
            let (other_writes, writes) = (report.flags & OTHER_WRITES != 0, report.flags & WRITE != 0);
            let (first, second) = if writes { (here, other) } else { (other, here) };
            let verb = if writes && other_writes { "writes too" } else { "reads" };
            let message = format!(
                "One thread writes offset {} of shared memory, which another {verb}, with no barrier between them",
                address as i64
            );
            Error::new(error::SHARED_RACE, message, first).with(error::OTHER, second)
        }
        (NOT_IN_MASK, _) => new(
            error::BAD_SYNC,
            format!("Lane {} calls __syncwarp with the mask {address:#x}, which leaves it out", report.other_thread),
        ),
        (OTHER_BARRIER, _) => {
            let message = "Threads of one block wait at different barriers".to_owned();
            let (first, second) = if report.pc < report.other_pc { (here, other) } else { (other, here) };
            Error::new(error::BAD_SYNC, message, first).with(error::OTHER, second)
        }
        (SKIPPED_BARRIER, _) => {
            let message = "This thread goes around a barrier at which others of its block wait".to_owned();
            Error::new(error::BAD_SYNC, message, at(report.pc, other_thread))
        }
        _ => {
            let what = "mbarriers, and barriers of clusters or of part of a block; a warp is not followed past one";
            Error::new(
                error::NOT_MODELLED,
                what.to_owned(),
                Location { kernel: site.place.kernel, ..Location::default() },
            )
        }
    }
}
