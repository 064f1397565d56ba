//! The part of NVIDIA's Sanitizer API that the checker uses. `header_check` compares it with the headers.

use std::ffi::{c_char, c_void};

use super::cupti::{Callback, constants, views};
use super::driver::fetch;
use crate::dynamic_library;
use crate::text;

dynamic_library! {
    pub Sanitizer {
        fn get_result_string = "sanitizerGetResultString"(u32, *mut *const c_char);
        fn subscribe = "sanitizerSubscribe"(*mut usize, Callback, *mut c_void);
        fn enable_domain = "sanitizerEnableDomain"(u32, usize, u32);
        fn add_patches = "sanitizerAddPatches"(*const u8, usize);
        fn patch_instructions = "sanitizerPatchInstructions"(u32, usize, *const c_char);
        fn patch_module = "sanitizerPatchModule"(usize);
        fn set_launch_data = "sanitizerSetLaunchCallbackData"(usize, usize, usize, u64);
        fn get_function_pc = "sanitizerGetFunctionPcAndSize"(usize, *const c_char, *mut u64, *mut u64);
        fn get_stream_handle = "sanitizerGetStreamHandle"(usize, usize, *mut usize);
        fn raw_allocate = "sanitizerAlloc"(usize, *mut u64, usize);
        fn raw_allocate_host = "sanitizerAllocHost"(usize, *mut u64, usize);
        fn raw_free = "sanitizerFree"(usize, u64);
        fn raw_upload = "sanitizerMemcpyHostToDeviceAsync"(u64, *const c_void, usize, usize);
        fn raw_download = "sanitizerMemcpyDeviceToHost"(*mut c_void, u64, usize, usize);
        fn raw_fill = "sanitizerMemset"(u64, i32, usize, usize);
        fn raw_synchronize = "sanitizerStreamSynchronize"(usize);
    }
}

/// What could not be done, and why.
pub type Result<T = ()> = std::result::Result<T, String>;

/// Device addresses and handles are checked by the driver, so only the host's memory makes these calls unsafe.
impl Sanitizer {
    pub fn result(&self, what: &str, code: u32) -> Result {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it writes a pointer to a static string.
        let name = unsafe { fetch(|out| (self.get_result_string)(code, out)).map(|name| text(name)) };
        Err(format!("the Sanitizer API could not {what} ({})", name.unwrap_or(format!("error {code}").into())))
    }

    pub fn allocate(&self, context: usize, bytes: usize, on_host: bool) -> Result<u64> {
        let (allocate, mut address) = (if on_host { self.raw_allocate_host } else { self.raw_allocate }, 0);
        // SAFETY: it writes one address.
        self.result("allocate the checker's memory", unsafe { allocate(context, &mut address, bytes) })
            .map(|()| address)
    }

    pub fn allocate_zeros(&self, context: usize, bytes: usize, stream: usize) -> Result<u64> {
        let address = self.allocate(context, bytes, false)?;
        self.fill(address, 0, bytes, stream).map(|()| address)
    }

    pub fn free(&self, context: usize, address: u64) {
        // SAFETY: it takes no pointer into the host's memory.
        unsafe { (self.raw_free)(context, address) };
    }

    pub fn upload<T: Copy>(&self, to: u64, values: &[T], stream: usize) -> Result {
        // SAFETY: the values have that size, and are copied before it returns.
        self.result("copy to the GPU", unsafe {
            (self.raw_upload)(to, values.as_ptr().cast(), size_of_val(values), stream)
        })
    }

    pub fn download<T: Copy + Default + Into<u64>>(&self, from: u64, count: usize, stream: usize) -> Result<Vec<T>> {
        let mut values = vec![T::default(); count];
        // SAFETY: the values have that size, and are integers.
        let mut copy =
            |stream| unsafe { (self.raw_download)(values.as_mut_ptr().cast(), from, count * size_of::<T>(), stream) };
        // The API cannot copy in a green context's stream. The default stream can, once that one is done.
        let code = match copy(stream) {
            INVALID_CONTEXT => self.synchronize(stream).map(|()| copy(0))?,
            code => code,
        };
        self.result("copy from the GPU", code).map(|()| values)
    }

    pub fn fill(&self, address: u64, value: u8, bytes: usize, stream: usize) -> Result {
        // SAFETY: it takes no pointer into the host's memory.
        self.result("fill the checker's memory", unsafe { (self.raw_fill)(address, value.into(), bytes, stream) })
    }

    pub fn synchronize(&self, stream: usize) -> Result {
        // SAFETY: it takes no pointer.
        self.result("wait for a kernel", unsafe { (self.raw_synchronize)(stream) })
    }

    /// Its own handle for one of CUDA's.
    pub fn stream_handle(&self, context: usize, stream: usize) -> Option<usize> {
        // SAFETY: it writes one handle.
        fetch(|out| unsafe { (self.get_stream_handle)(context, stream, out) })
    }
}

constants! {
    DRIVER = 1 "SANITIZER_CB_DOMAIN_DRIVER_API",
    RUNTIME = 2 "SANITIZER_CB_DOMAIN_RUNTIME_API",
    RESOURCE = 3 "SANITIZER_CB_DOMAIN_RESOURCE",
    SYNCHRONIZE = 4 "SANITIZER_CB_DOMAIN_SYNCHRONIZE",
    LAUNCH = 5 "SANITIZER_CB_DOMAIN_LAUNCH",
    COPY = 6 "SANITIZER_CB_DOMAIN_MEMCPY",
    INVALID_CONTEXT = 3 "SANITIZER_ERROR_INVALID_CONTEXT",
    MEMSET = 7 "SANITIZER_CB_DOMAIN_MEMSET",
    MEMORY_OPERATION = 8 "SANITIZER_CB_DOMAIN_BATCH_MEMOP",
    GRAPHS = 10 "SANITIZER_CB_DOMAIN_GRAPHS",
    EVENTS = 11 "SANITIZER_CB_DOMAIN_EVENTS",
    EXTERNAL_MEMORY = 12 "SANITIZER_CB_DOMAIN_EXTERNAL_MEMORY",

    CONTEXT_ENDS = 4 "SANITIZER_CBID_RESOURCE_CONTEXT_DESTROY_STARTING",
    MODULE_LOADED = 9 "SANITIZER_CBID_RESOURCE_MODULE_LOADED",
    MODULE_ENDS = 10 "SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING",
    DEVICE_ALLOCATED = 11 "SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_ALLOC",
    DEVICE_FREED = 12 "SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_FREE",
    HOST_ALLOCATED = 13 "SANITIZER_CBID_RESOURCE_HOST_MEMORY_ALLOC",
    HOST_FREED = 14 "SANITIZER_CBID_RESOURCE_HOST_MEMORY_FREE",
    ALLOCATED_IN_STREAM = 15 "SANITIZER_CBID_RESOURCE_MEMORY_ALLOC_ASYNC",
    FREED_IN_STREAM = 16 "SANITIZER_CBID_RESOURCE_MEMORY_FREE_ASYNC",
    STREAM_SYNCHRONIZED = 1 "SANITIZER_CBID_SYNCHRONIZE_STREAM_SYNCHRONIZED",
    CONTEXT_SYNCHRONIZED = 2 "SANITIZER_CBID_SYNCHRONIZE_CONTEXT_SYNCHRONIZED",
    LAUNCH_BEGINS = 1 "SANITIZER_CBID_LAUNCH_BEGIN",
    COPY_BEGINS = 1 "SANITIZER_CBID_MEMCPY_STARTING",
    BATCH_COPY_BEGINS = 2 "SANITIZER_CBID_MEMCPY_BATCH_ITEM_STARTING",
    MEMSET_BEGINS = 1 "SANITIZER_CBID_MEMSET_STARTING",
    VALUE_WRITTEN = 1 "SANITIZER_CBID_BATCH_MEMOP_WRITE",
    VALUE_REDUCED = 3 "SANITIZER_CBID_BATCH_MEMOP_ATOMIC_REDUCTION",
    NODE_BEGINS = 4 "SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN",
    GRAPH_BEGINS = 6 "SANITIZER_CBID_GRAPHS_LAUNCH_BEGIN",
    EVENT_RECORDED = 3 "SANITIZER_CBID_EVENTS_RECORD",
    EVENT_AWAITED = 4 "SANITIZER_CBID_EVENTS_STREAM_WAIT",
    EVENT_SYNCHRONIZED = 5 "SANITIZER_CBID_EVENTS_SYNCHRONIZE",
    EXTERNAL_MAPPED = 2 "SANITIZER_CBID_EXTERNAL_MEMORY_MAPPED",

    KERNEL_NODE = 0 "CU_GRAPH_NODE_TYPE_KERNEL",
    COPY_NODE = 1 "CU_GRAPH_NODE_TYPE_MEMCPY",
    MEMSET_NODE = 2 "CU_GRAPH_NODE_TYPE_MEMSET",
    ALLOCATION_NODE = 10 "CU_GRAPH_NODE_TYPE_MEM_ALLOC",
    FREE_NODE = 11 "CU_GRAPH_NODE_TYPE_MEM_FREE",
    OF_MODULE = 1 "SANITIZER_MEMORY_FLAG_MODULE",
    MANAGED = 2 "SANITIZER_MEMORY_FLAG_MANAGED",
    OF_PEER = 16 "SANITIZER_MEMORY_FLAG_PEER",
    OF_GROUPS = 64 "SANITIZER_MEMORY_FLAG_CG_RUNTIME",
    OF_NESTED_LAUNCHES = 128 "SANITIZER_MEMORY_FLAG_CNP",
    TO_HOST = 3 "SANITIZER_MEMCPY_DIRECTION_DEVICE_TO_HOST",
    ON_DEVICE = 4 "SANITIZER_MEMCPY_DIRECTION_DEVICE_TO_DEVICE",

    BLOCK_ENTER = 1 "SANITIZER_INSTRUCTION_BLOCK_ENTER",
    BLOCK_EXIT = 2 "SANITIZER_INSTRUCTION_BLOCK_EXIT",
    GLOBAL_ACCESS = 3 "SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS",
    SHARED_ACCESS = 4 "SANITIZER_INSTRUCTION_SHARED_MEMORY_ACCESS",
    LOCAL_ACCESS = 5 "SANITIZER_INSTRUCTION_LOCAL_MEMORY_ACCESS",
    BARRIER = 6 "SANITIZER_INSTRUCTION_BARRIER",
    SYNCWARP = 7 "SANITIZER_INSTRUCTION_SYNCWARP",
    SHUFFLE = 8 "SANITIZER_INSTRUCTION_SHFL",
    MALLOC = 11 "SANITIZER_INSTRUCTION_DEVICE_SIDE_MALLOC",
    MBARRIER = 13 "SANITIZER_INSTRUCTION_CUDA_BARRIER",
    ASYNC_COPY = 14 "SANITIZER_INSTRUCTION_MEMCPY_ASYNC",
    REMOTE_SHARED_ACCESS = 17 "SANITIZER_INSTRUCTION_REMOTE_SHARED_MEMORY_ACCESS",
    ALIGNED_MALLOC = 18 "SANITIZER_INSTRUCTION_DEVICE_ALIGNED_MALLOC",
    MATRIX_ACCESS = 19 "SANITIZER_INSTRUCTION_MATRIX_MEMORY_ACCESS",
    CLUSTER_WAIT = 22 "SANITIZER_INSTRUCTION_CLUSTER_BARRIER_WAIT",
    BULK_LOAD = 30 "SANITIZER_INSTRUCTION_BULK_COPY_GLOBAL_TO_SHARED",
    BULK_STORE = 35 "SANITIZER_INSTRUCTION_BULK_COPY_SHARED_TO_GLOBAL",
    BULK_REDUCTION = 37 "SANITIZER_INSTRUCTION_BULK_REDUCTION_SHARED_TO_GLOBAL",
}

views! {
    CallData "Sanitizer_CallbackData" {
        site: u32 = 0 "callbackSite",
        name: *const c_char = 8 "functionName",
        parameters: *const usize = 16 "functionParams",
        result: *const u32 = 24 "functionReturnValue",
        symbol: *const c_char = 32 "symbolName",
        context: usize = 40 "context",
    }
    ContextData "Sanitizer_ResourceContextData" {
        context: usize = 0 "context",
    }
    ModuleData "Sanitizer_ResourceModuleData" {
        context: usize = 0 "context",
        module: usize = 8 "module",
        bytes: usize = 16 "cubinSize",
        cubin: *const u8 = 24 "pCubin",
    }
    MemoryData "Sanitizer_ResourceMemoryData" {
        address: u64 = 0 "address",
        bytes: u64 = 8 "size",
        context: usize = 16 "context",
        public_stream: usize = 32 "stream",
        stream: usize = 40 "hStream",
        flags: u32 = 56 "flags",
    }
    ExternalData "Sanitizer_ExternalMemoryData" {
        context: usize = 0 "context",
        address: u64 = 24 "address",
        bytes: u64 = 32 "size",
    }
    SynchronizeData "Sanitizer_SynchronizeData" {
        context: usize = 0 "context",
        stream: usize = 16 "hStream",
    }
    LaunchData "Sanitizer_LaunchData" {
        context: usize = 0 "context",
        stream: usize = 16 "hStream",
        module: usize = 24 "module",
        function: usize = 32 "function",
        name: *const c_char = 40 "functionName",
        block_x: u32 = 60 "blockDim_x",
        block_y: u32 = 64 "blockDim_y",
        launch: usize = 96 "hLaunch",
    }
    CopyData "Sanitizer_MemcpyData" {
        source_context: usize = 0 "srcContext",
        context: usize = 8 "dstContext",
        source_stream: usize = 24 "hSrcStream",
        stream: usize = 40 "hDstStream",
        from: u64 = 48 "srcAddress",
        to: u64 = 56 "dstAddress",
        bytes: u64 = 64 "size",
        width: u64 = 72 "width",
        height: u64 = 80 "height",
        depth: u64 = 88 "depth",
        source_pitch: u64 = 96 "srcPitch",
        to_pitch: u64 = 104 "dstPitch",
        is_async: u32 = 112 "isAsync",
        direction: u32 = 116 "direction",
    }
    MemsetData "Sanitizer_MemsetData" {
        context: usize = 0 "context",
        stream: usize = 16 "hStream",
        address: u64 = 24 "address",
        width: u64 = 32 "width",
        height: u64 = 40 "height",
        pitch: u64 = 48 "pitch",
        element_bytes: u32 = 56 "elementSize",
        is_async: u32 = 64 "isAsync",
    }
    OperationData "Sanitizer_BatchMemopData" {
        context: usize = 0 "context",
        stream: usize = 16 "hStream",
        address: u64 = 24 "address",
        is_wide: u32 = 40 "type",
    }
    GraphData "Sanitizer_GraphLaunchData" {
        context: usize = 0 "context",
        stream: usize = 16 "hStream",
        is_upload: u32 = 32 "isGraphUpload",
    }
    NodeData "Sanitizer_GraphNodeLaunchData" {
        kind: u32 = 24 "nodeType",
        freed_address: u64 = 32 "memFreeAddress",
    }
    Copy3d "CUDA_MEMCPY3D" {
        source_height: u64 = 80 "srcHeight",
        target_height: u64 = 168 "dstHeight",
    }
    TensorMapArguments "cuTensorMapEncodeTiled_params" {
        element: u32 = 8 "tensorDataType",
        rank: u32 = 12 "tensorRank",
        address: u64 = 16 "globalAddress",
        sizes: *const u64 = 24 "globalDim",
        strides: *const u64 = 32 "globalStrides",
        interleave: u32 = 56 "interleave",
    }
    EventData "Sanitizer_EventData" {
        event: usize = 0 "event",
        context: usize = 8 "context",
    }
}

/// CUDA 13.1 put a green context, which is null here, before an event's stream and its handle. The library does not
/// tell its version, but in the earlier layout a null there is the default stream, and its handle follows.
///
/// # Safety
/// `data` is that of an event's record, or of a stream's wait for one.
pub unsafe fn event_stream(data: *const u8, default_handle: impl FnOnce() -> Option<usize>) -> usize {
    // SAFETY: both layouts have four words, and the later one five.
    let word = |index| unsafe { data.cast::<usize>().add(index).read() };
    if word(2) != 0 || default_handle() == Some(word(3)) { word(3) } else { word(4) }
}

/// Where a node's launch, copy, memset or allocation begins: they share the place of the freed address.
pub const NODE_DETAILS: usize = 32;

#[cfg(test)]
mod tests {
    #[test]
    fn an_events_stream_is_found_in_both_layouts() {
        // SAFETY: each has the words of its layout.
        let stream = |words: &[usize]| unsafe { super::event_stream(words.as_ptr().cast(), || Some(100)) };
        assert_eq!([stream(&[5, 7, 3, 103]), stream(&[5, 7, 0, 100])], [103, 100]);
        assert_eq!([stream(&[5, 7, 0, 3, 103]), stream(&[5, 7, 0, 0, 100])], [103, 100]);
    }
}
