//! The range profiler: it runs a kernel once for each pass, and puts device memory back in between.

use std::ffi::c_char;

use super::host::{Chip, Plan, Purpose};
use super::{Library, Result, calls, sampling};

calls! {
    Availability "cuptiProfilerGetCounterAvailability" "CUpti_Profiler_GetCounterAvailability_Params" {
        context: usize = "ctx",
        bytes: usize = "counterAvailabilityImageSize",
        image: *mut u8 = "pCounterAvailabilityImage",
    }
    Enable "cuptiRangeProfilerEnable" "CUpti_RangeProfiler_Enable_Params" {
        context: usize = "ctx",
        profiler: usize = "pRangeProfilerObject",
    }
    Disable "cuptiRangeProfilerDisable" "CUpti_RangeProfiler_Disable_Params" {
        profiler: usize = "pRangeProfilerObject",
    }
    DataSize "cuptiRangeProfilerGetCounterDataSize" "CUpti_RangeProfiler_GetCounterDataSize_Params" {
        profiler: usize = "pRangeProfilerObject",
        names: *const *const c_char = "pMetricNames",
        count: usize = "numMetrics",
        ranges: usize = "maxNumOfRanges",
        nodes: u32 = "maxNumRangeTreeNodes",
        bytes: usize = "counterDataSize",
    }
    Clear "cuptiRangeProfilerCounterDataImageInitialize" "CUpti_RangeProfiler_CounterDataImage_Initialize_Params" {
        profiler: usize = "pRangeProfilerObject",
        bytes: usize = "counterDataSize",
        data: *mut u8 = "pCounterData",
    }
    Configure "cuptiRangeProfilerSetConfig" "CUpti_RangeProfiler_SetConfig_Params" {
        profiler: usize = "pRangeProfilerObject",
        configuration_bytes: usize = "configSize",
        configuration: *const u8 = "pConfig",
        bytes: usize = "counterDataImageSize",
        data: *mut u8 = "pCounterDataImage",
        range: u32 = "range",
        replay: u32 = "replayMode",
        ranges: usize = "maxRangesPerPass",
        levels: u16 = "numNestingLevels",
        first_level: u16 = "minNestingLevel",
        pass: usize = "passIndex",
        level: u16 = "targetNestingLevel",
    }
    Start "cuptiRangeProfilerStart" "CUpti_RangeProfiler_Start_Params" {
        profiler: usize = "pRangeProfilerObject",
    }
    Stop "cuptiRangeProfilerStop" "CUpti_RangeProfiler_Stop_Params" {
        profiler: usize = "pRangeProfilerObject",
        pass: usize = "passIndex",
        level: usize = "targetNestingLevel",
        is_done: u8 = "isAllPassSubmitted",
    }
    Decode "cuptiRangeProfilerDecodeData" "CUpti_RangeProfiler_DecodeData_Params" {
        profiler: usize = "pRangeProfilerObject",
        dropped: usize = "numOfRangeDropped",
    }
    Count "cuptiRangeProfilerGetCounterDataInfo" "CUpti_RangeProfiler_GetCounterDataInfo_Params" {
        data: *const u8 = "pCounterDataImage",
        bytes: usize = "counterDataImageSize",
        ranges: usize = "numTotalRanges",
    }
}

const RANGE_FOR_EACH_KERNEL: u32 = 1;
const REPLAY_KERNELS: u32 = 2;
/// One more than is wanted, to notice a kernel of another thread's.
const RANGES: usize = 2;

pub fn chip(library: &Library, device: u32, context: usize) -> Result<Chip<'_>> {
    let name = sampling::chip_name(library, device)?;
    // SAFETY: with no image it gives the size, and then gets one of that size.
    let availability = unsafe {
        let bytes = library.call(Availability { context, ..Default::default() })?.bytes;
        let mut image = vec![0; bytes];
        library.call(Availability { context, bytes, image: image.as_mut_ptr(), ..Default::default() })?;
        image
    };
    Ok(Chip { library, name, purpose: Purpose::Kernels, availability })
}

/// Profiles what is launched in a context between a start and a stop.
pub struct Profiler<'a> {
    library: &'a Library,
    profiler: usize,
    data: Vec<u8>,
}

impl<'a> Profiler<'a> {
    pub fn enable(library: &'a Library, context: usize) -> Result<Self> {
        // SAFETY: it takes only the context.
        let profiler = unsafe { library.call(Enable { context, ..Default::default() }) }?.profiler;
        Ok(Profiler { library, profiler, data: Vec::new() })
    }

    /// The plan must outlive it.
    pub fn start(&mut self, plan: &Plan) -> Result<()> {
        let (library, profiler, (names, count)) = (self.library, self.profiler, plan.names.parts());
        // SAFETY: the data has the size that CUPTI asked for, and stays where it is until CUPTI has been given other.
        unsafe {
            let size = DataSize { profiler, names, count, ranges: RANGES, nodes: RANGES as u32, ..Default::default() };
            let _earlier = std::mem::replace(&mut self.data, vec![0; library.call(size)?.bytes]);
            let (bytes, data) = (self.data.len(), self.data.as_mut_ptr());
            library.call(Clear { profiler, bytes, data, ..Default::default() })?;
            library.call(Configure {
                profiler,
                configuration_bytes: plan.configuration.len(),
                configuration: plan.configuration.as_ptr(),
                bytes,
                data,
                range: RANGE_FOR_EACH_KERNEL,
                replay: REPLAY_KERNELS,
                ranges: RANGES,
                levels: 1,
                first_level: 1,
                level: 1,
                ..Default::default()
            })?;
            library.call(Start { profiler, ..Default::default() }).map(drop)
        }
    }

    /// The plan's values; `None` unless exactly one kernel ran.
    pub fn stop(&mut self, plan: &Plan) -> Result<Option<Vec<f64>>> {
        let (library, profiler) = (self.library, self.profiler);
        // SAFETY: these take the handle, and the data that CUPTI has filled.
        let ranges = unsafe {
            library.call(Stop { profiler, ..Default::default() })?;
            library.call(Decode { profiler, ..Default::default() })?;
            library.call(Count { data: self.data.as_ptr(), bytes: self.data.len(), ..Default::default() })?.ranges
        };
        (ranges == 1).then(|| plan.evaluate(&self.data, 0)).transpose()
    }
}

impl Drop for Profiler<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        let _ = unsafe { self.library.call(Disable { profiler: self.profiler, ..Default::default() }) };
    }
}
