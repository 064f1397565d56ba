//! Keys of [`super::Property`] rows and kinds of [`super::Note`] rows that readers act on. Others are kept as text.

pub const PID: &str = "pid";
pub const HOST: &str = "host";
pub const RANK: &str = "rank";
pub const WORLD_SIZE: &str = "world_size";
pub const COMMAND: &str = "command";
/// The tool that measured: [`GPUWHY`], or the name of an imported format.
pub const PRODUCER: &str = "producer";
pub const PRODUCER_VERSION: &str = "producer_version";
/// `pytorch` where the process had loaded it.
pub const FRAMEWORK: &str = "framework";
/// The producer of PyTorch's `_dump_snapshot`.
pub const MEMORY_SNAPSHOT: &str = "PyTorch memory snapshot";
pub const ALLOCATOR_SETTINGS: &str = "PYTORCH_CUDA_ALLOC_CONF";
/// The libcupti that recorded the process. A process that never started CUDA has none.
pub const CUPTI: &str = "cupti";
/// Marks the rows of `gpuwhy run` itself. Its value is [`SAMPLER`] for those of its GPU samplers.
pub const LAUNCHER: &str = "launcher";
pub const SAMPLER: &str = "sampler";
/// How the command ended, in words. Only the launcher's rows have it.
pub const EXIT: &str = "exit";

/// Set where `gpuwhy kernel` held up some launches to look into them.
pub const PROFILED: &str = "kernels_profiled";
/// The launcher of `gpuwhy check` has the tool and the text of the suppression file; each process, its count.
pub const CHECK_TOOL: &str = "check_tool";
pub const SUPPRESSIONS: &str = "suppressions";
pub const LAUNCHES_CHECKED: &str = "launches_checked";
/// Set where nancheck saw an optimizer step, without which its errors' steps mean nothing.
pub const HAS_STEPS: &str = "has_steps";
/// Which calls have stacks: `needed`, `all` or `none`.
pub const STACKS: &str = "stacks";
/// What taking a launch's stack cost on average. It lies inside the call's duration.
pub const STACK_COST_NS: &str = "stack_cost_ns";

/// In what `gpuwhy watch` saves, the launcher has the trigger; and each process why it was not traced, if it was not.
pub const TRIGGER: &str = "watch_trigger";
pub const NOT_TRACED: &str = "watch_not_traced";

/// `yes` where a swapchain waits for the display.
pub const VSYNC: &str = "vsync";
/// Set where semaphores or fences are shared with another API or process, whose waits are not recorded.
pub const SHARES_SYNC: &str = "shares_sync";
/// The name of the range from one present to the next.
pub const FRAME: &str = "frame";

/// The value of [`PRODUCER`] in what `gpuwhy run` records.
pub const GPUWHY: &str = "gpuwhy";

/// The name of the spans of overhead during which operators were described, where that was only now and then.
pub const DESCRIBING: &str = "gpuwhy describes operators";

/// How long things take on the recording's machine, each as two numbers: untraced, then traced. The launcher has them.
pub mod calibration {
    /// The host's time in a launch, with warm caches and with cold ones, and in a small asynchronous copy.
    pub const LAUNCH: &str = "calibration_launch_ns";
    pub const COLD_LAUNCH: &str = "calibration_cold_launch_ns";
    pub const COPY_CALL: &str = "calibration_copy_call_ns";
    /// The GPU's time for an empty kernel in a stream and in a graph, and for a small upload.
    pub const KERNEL: &str = "calibration_kernel_ns";
    pub const NODE: &str = "calibration_node_ns";
    pub const COPY: &str = "calibration_copy_ns";
}

pub mod device {
    pub const NAME: &str = "name";
    /// Devices of different processes that share it are one GPU.
    pub const UUID: &str = "uuid";
    /// `nvidia` or `amd`, and its number among the machine's GPUs of that vendor. Only a sampler knows these.
    pub const VENDOR: &str = "vendor";
    pub const MACHINE_INDEX: &str = "machine_index";
    pub const POWER_LIMIT_WATTS: &str = "power_limit_watts";
    /// The highest that an administrator may set.
    pub const MOST_POWER_WATTS: &str = "most_power_watts";
    pub const COUNTER_INTERVAL_NS: &str = "counter_interval_ns";
    /// How often `gpuwhy kernel` ran a kernel to collect its counters.
    pub const PASSES: &str = "passes";
    pub const COMPUTE_CAPABILITY: &str = "compute_capability";
    /// The kind of each of its queue families, as in `graphics+sparse,transfer,compute`.
    pub const QUEUE_FAMILIES: &str = "queue_families";
    pub const SM_COUNT: &str = "sm_count";
    pub const MEMORY_BYTES: &str = "memory_bytes";
    /// The fastest signalling rate of the GPU's end of its PCIe link, and the lanes in use.
    pub const PCIE_GT_PER_S: &str = "pcie_gt_per_s";
    pub const PCIE_LANES: &str = "pcie_lanes";
    /// How many NVLink-C2C links join the GPU to its CPU, and what the active ones carry together, each way.
    pub const C2C_LINKS: &str = "c2c_links";
    pub const C2C_BYTES_PER_S: &str = "c2c_bytes_per_s";
}

/// NCCL's calls are marks in a domain of their own, named after the function.
pub mod nccl {
    pub const DOMAIN: &str = "NCCL calls";
    /// With a communicator's id after it, a property whose value is the process's rank in it and its size.
    pub const COMMUNICATOR: &str = "nccl_communicator_";

    /// Of an element, as NCCL or PyTorch name its type.
    pub fn element_bytes(data_type: &str) -> Option<u64> {
        let name = data_type.to_ascii_lowercase();
        Some(match name.trim_start_matches("nccl").trim_start_matches("c10::") {
            "int8" | "uint8" | "byte" | "char" | "bool" | "signed char" | "unsigned char" => 1,
            "float16" | "bfloat16" | "half" | "short" | "short int" => 2,
            "int32" | "uint32" | "float32" | "int" | "float" => 4,
            "int64" | "uint64" | "float64" | "long" | "long int" | "double" | "complexfloat" => 8,
            small if small.starts_with("float8") => 1,
            _ => return None,
        })
    }
}

/// The kinds and roles of [`super::ErrorRow`]s.
pub mod error {
    pub const OUT_OF_BOUNDS: &str = "out_of_bounds";
    pub const MISALIGNED: &str = "misaligned";
    pub const USE_AFTER_FREE: &str = "use_after_free";
    pub const LEAK: &str = "leak";
    pub const API_ERROR: &str = "api_error";
    pub const UNINITIALIZED: &str = "uninitialized";
    pub const SHARED_RACE: &str = "shared_race";
    pub const BAD_SYNC: &str = "bad_sync";
    pub const STREAM_RACE: &str = "stream_race";
    pub const GLOBAL_RACE: &str = "global_race";
    pub const HOST_RACE: &str = "host_race";
    pub const NAN: &str = "nan";
    pub const FAULT: &str = "fault";
    pub const KINDS: [&str; 13] = [
        OUT_OF_BOUNDS,
        MISALIGNED,
        USE_AFTER_FREE,
        LEAK,
        API_ERROR,
        UNINITIALIZED,
        SHARED_RACE,
        BAD_SYNC,
        STREAM_RACE,
        GLOBAL_RACE,
        HOST_RACE,
        NAN,
        FAULT,
    ];
    /// It is worked out from the allocations, and is in no recording.
    pub const OUT_OF_MEMORY: &str = "out_of_memory";
    /// No error, but something that the checker could not follow.
    pub const NOT_MODELLED: &str = "not_modelled";

    pub const ALLOCATED: &str = "allocated";
    pub const FREED: &str = "freed";
    pub const OTHER: &str = "other";
    /// Where an infinity turned into a NaN.
    pub const EFFECT: &str = "effect";

    /// In the message of a call that broke a graph's capture.
    pub const DURING_CAPTURE: &str = " during a graph's capture";

    /// Whether two of this kind at one place are different errors if their messages differ.
    pub fn is_told_by_message(kind: &str) -> bool {
        matches!(kind, LEAK | API_ERROR | NOT_MODELLED)
    }
}

pub mod note {
    /// Records that the recorder had no room for.
    pub const RECORDS_LOST: &str = "records_lost";
    /// Recording stopped or never began; the message says why.
    pub const STOPPED: &str = "recording_stopped";
    /// A call reported that the GPU faulted.
    pub const GPU_FAULT: &str = "gpu_fault";
    /// Something that was asked for could not be recorded, though the rest was.
    pub const NO_PYTHON_STACKS: &str = "no_python_stacks";
    pub const NO_CPU_SAMPLES: &str = "no_cpu_samples";
    pub const NO_GPU_TIMES: &str = "no_gpu_times";
    pub const NO_COUNTERS: &str = "no_counters";
    pub const NO_OPERATORS: &str = "no_operators";
    pub const CLOCK_STEPPED: &str = "clock_stepped";
    pub const DAMAGED: &str = "damaged_bytes";
    pub const FRAMES_LOST: &str = "frames_lost";
    pub const CUT_SHORT: &str = "cut_short";
}
