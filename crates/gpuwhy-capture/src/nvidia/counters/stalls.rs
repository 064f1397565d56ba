//! PC sampling: where a kernel's warps are, and why they wait there. It cannot run beside the range profiler.

use std::ffi::c_char;

use super::{Library, Result, calls};
use crate::text;

calls! {
    Enable "cuptiPCSamplingEnable" "CUpti_PCSamplingEnableParams" {
        context: usize = "ctx",
    }
    Disable "cuptiPCSamplingDisable" "CUpti_PCSamplingDisableParams" {
        context: usize = "ctx",
    }
    Start "cuptiPCSamplingStart" "CUpti_PCSamplingStartParams" {
        context: usize = "ctx",
    }
    Stop "cuptiPCSamplingStop" "CUpti_PCSamplingStopParams" {
        context: usize = "ctx",
    }
    ReasonCount "cuptiPCSamplingGetNumStallReasons" "CUpti_PCSamplingGetNumStallReasonsParams" {
        context: usize = "ctx",
        count: *mut usize = "numStallReasons",
    }
    Reasons "cuptiPCSamplingGetStallReasons" "CUpti_PCSamplingGetStallReasonsParams" {
        context: usize = "ctx",
        count: usize = "numStallReasons",
        numbers: *mut u32 = "stallReasonIndex",
        names: *mut *mut c_char = "stallReasons",
    }
    Configure "cuptiPCSamplingSetConfigurationAttribute" "CUpti_PCSamplingConfigurationInfoParams" {
        context: usize = "ctx",
        count: usize = "numAttributes",
        attributes: *mut [u64; 4] = "pPCSamplingConfigurationInfo",
    }
    Fetch "cuptiPCSamplingGetData" "CUpti_PCSamplingGetDataParams" {
        context: usize = "ctx",
        buffer: *mut Header = "pcSamplingData",
    }
    // These two have no second word of their own before their fields.
    Checksum "cuptiGetCubinCrc" "CUpti_GetCubinCrcParams" {
        cubin: *const u8 = "cubin",
        checksum: u64 = "cubinCrc",
    }
}

/// `CUpti_PCSamplingData`.
#[repr(C)]
#[derive(Default)]
struct Header {
    bytes: usize,
    room: usize,
    samples: u64,
    dropped: u64,
    count: usize,
    remaining: usize,
    range: u64,
    pcs: *mut PcData,
    other_samples: u64,
    was_full: u8,
}

/// `CUpti_PCSamplingPCData`.
#[repr(C)]
#[derive(Default)]
struct PcData {
    bytes: usize,
    cubin: u64,
    offset: u64,
    function_index: u32,
    padding: u32,
    function: *mut c_char,
    count: usize,
    /// Each is a reason's number and its samples.
    reasons: *mut [u32; 2],
    correlation: u32,
}

const MOST_PCS: usize = 4096;
const HARDWARE_BUFFER_BYTES: u64 = 128 << 20;
const SCRATCH_BYTES: u64 = 8 << 20;
const LONGEST_REASON: usize = 128;
/// Its other reasons repeat these, for the cycles in which nothing was issued.
const REASON_PREFIX: &str = "smsp__pcsamp_warps_issue_stalled_";

/// Room for CUPTI to write to. Its parts stay where they are when it moves.
struct Buffer {
    header: Box<Header>,
    pcs: Vec<PcData>,
    _reasons: Vec<[u32; 2]>,
}

pub struct Stall {
    /// The checksum of its module.
    pub cubin: u64,
    pub function: String,
    pub function_index: u32,
    pub offset: u64,
    pub reason: String,
    pub samples: u64,
}

impl Buffer {
    fn new(reason_count: usize) -> Buffer {
        let mut reasons = vec![[0; 2]; MOST_PCS * reason_count.max(1)];
        let pc_data = |room: &mut [[u32; 2]]| PcData {
            bytes: size_of::<PcData>(),
            reasons: room.as_mut_ptr(),
            ..PcData::default()
        };
        let mut pcs: Vec<_> = reasons.chunks_mut(reason_count.max(1)).map(pc_data).collect();
        let header = Header { bytes: size_of::<Header>(), room: MOST_PCS, pcs: pcs.as_mut_ptr(), ..Header::default() };
        Buffer { header: Box::new(header), pcs, _reasons: reasons }
    }

    fn empty_into(&mut self, names: &[(u32, String)], stalls: &mut Vec<Stall>) {
        for pc in &self.pcs[..std::mem::take(&mut self.header.count).min(MOST_PCS)] {
            // SAFETY: CUPTI has written that many reasons and a C string.
            let (reasons, function) =
                unsafe { (std::slice::from_raw_parts(pc.reasons, pc.count), text(pc.function).into_owned()) };
            for &[number, samples] in reasons {
                let Some((_, reason)) = names.iter().find(|(known, _)| *known == number) else { continue };
                let (cubin, function_index, offset) = (pc.cubin, pc.function_index, pc.offset);
                stalls.push(Stall {
                    cubin,
                    function: function.clone(),
                    function_index,
                    offset,
                    reason: reason.clone(),
                    samples: samples.into(),
                });
            }
        }
    }
}

/// Samples what is launched in a context between a start and a stop.
pub struct Sampler<'a> {
    library: &'a Library,
    context: usize,
    reasons: Vec<(u32, String)>,
    /// CUPTI fills the first by itself when a kernel ends, and the second when asked.
    buffers: Vec<Buffer>,
}

impl<'a> Sampler<'a> {
    /// Each SM takes a sample every 2^`period` cycles, from 5 to 31.
    pub fn enable(library: &'a Library, context: usize, period: u32) -> Result<Self> {
        // SAFETY: each list has the length that is stated with it, and the buffer outlives the sampling.
        unsafe {
            library.call(Enable { context, ..Default::default() })?;
            let mut new = Sampler { library, context, reasons: Vec::new(), buffers: Vec::new() };
            let mut count = 0;
            library.call(ReasonCount { context, count: &raw mut count, ..Default::default() })?;
            let (mut numbers, mut texts) = (vec![0; count], vec![[0; LONGEST_REASON]; count]);
            let mut names: Vec<*mut c_char> = texts.iter_mut().map(|text| text.as_mut_ptr()).collect();
            library.call(Reasons {
                context,
                count,
                numbers: numbers.as_mut_ptr(),
                names: names.as_mut_ptr(),
                ..Default::default()
            })?;
            let named = numbers
                .iter()
                .zip(names)
                .filter_map(|(&number, name)| Some((number, text(name).strip_prefix(REASON_PREFIX)?.to_owned())));
            new.reasons = named.filter(|(_, name)| !name.ends_with("_not_issued")).collect();
            new.buffers = vec![Buffer::new(count), Buffer::new(count)];
            const CONTINUOUS: u64 = 1;
            const STARTS_AND_STOPS: u64 = 1;
            let mut attributes = [
                [1, period.into(), 0, 0],
                [2, count as u64, numbers.as_mut_ptr() as u64, 0],
                [3, SCRATCH_BYTES, 0, 0],
                [4, HARDWARE_BUFFER_BYTES, 0, 0],
                [5, CONTINUOUS, 0, 0],
                [6, STARTS_AND_STOPS, 0, 0],
                [8, &raw mut *new.buffers[0].header as u64, 0, 0],
            ];
            library.call(Configure {
                context,
                count: attributes.len(),
                attributes: attributes.as_mut_ptr(),
                ..Default::default()
            })?;
            Ok(new)
        }
    }

    pub fn start(&self) -> Result<()> {
        // SAFETY: it takes only the context.
        unsafe { self.library.call(Start { context: self.context, ..Default::default() }) }.map(drop)
    }

    /// The kernel must have ended.
    pub fn stop(&mut self) -> Result<Vec<Stall>> {
        let (library, context, mut stalls) = (self.library, self.context, Vec::new());
        // SAFETY: it takes only the context.
        unsafe { library.call(Stop { context, ..Default::default() }) }?;
        self.buffers[0].empty_into(&self.reasons, &mut stalls);
        loop {
            // SAFETY: the buffer has the room that it states.
            unsafe { library.call(Fetch { context, buffer: &raw mut *self.buffers[1].header, ..Default::default() }) }?;
            let is_last = self.buffers[1].header.remaining == 0 || self.buffers[1].header.count == 0;
            self.buffers[1].empty_into(&self.reasons, &mut stalls);
            if is_last {
                break;
            }
        }
        Ok(stalls)
    }
}

impl Drop for Sampler<'_> {
    fn drop(&mut self) {
        // SAFETY: it takes only the context.
        let _ = unsafe { self.library.call(Disable { context: self.context, ..Default::default() }) };
    }
}

pub fn checksum(library: &Library, cubin: &[u8]) -> Result<u64> {
    // SAFETY: the cubin has that size.
    Ok(unsafe { library.call(Checksum { header: [0, cubin.len()], cubin: cubin.as_ptr(), ..Default::default() }) }?
        .checksum)
}
