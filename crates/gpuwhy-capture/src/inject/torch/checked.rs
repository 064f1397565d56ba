//! What `gpuwhy check` needs of PyTorch: the bounds of its tensors, and for nancheck each operator's inputs and outputs.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::inputs::{self, Reader, TENSOR, Value};
use super::{ADD_GLOBAL_CALLBACK, BACKWARD_FUNCTION, Callback, FUNCTION, NAME, NEEDS_INPUTS, NameOf, USER_SCOPE};
use crate::base::modules::reopen;
use crate::inject::check::nan::operators::{self, Element, Tensor, Values};
use crate::inject::check::tensors::Request;
use crate::inject::guard;
use crate::inject::memory::{Checked, Memory};
use crate::inject::recorder::{Recorder, interpose};
use crate::protocol::check_settings::Tool;
use crate::protocol::settings::Tensors;

const ALLOCATOR: &[u8] = b"_ZN3c104cuda20CUDACachingAllocator9allocatorE";
const COUNT_OUTPUTS: &[u8] = b"_ZNK2at14RecordFunction11num_outputsEv";
const CURRENT_STREAM: &[u8] = b"aoti_torch_get_current_cuda_stream";
/// Compiled code makes its tensors with it, and no operator.
const EMPTY_STRIDED: &CStr =
    c"_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE";
const NEEDS_OUTPUTS: usize = NEEDS_INPUTS + 1;
/// In the table of a `c10::Allocator`'s virtual functions, it follows the two destructors.
const ALLOCATE_AT: usize = 16;
const REAL: u32 = 3;
/// Of `c10::DeviceType`.
const CPU: u8 = 0;
const CUDA: u8 = 1;

/// Each returns an object, through a hidden first argument.
type Allocate = unsafe extern "C-unwind" fn(usize, usize, u64) -> usize;
type EmptyStrided = unsafe extern "C-unwind" fn(*const usize, usize, usize, usize, usize, usize, u64, i8) -> usize;

struct Hook {
    name_of: NameOf,
    reader: Reader,
    count_outputs: unsafe extern "C" fn(usize) -> usize,
    current_stream: unsafe extern "C" fn(i32, *mut usize) -> i32,
    /// Where a record keeps its outputs, from its sequence number on; 0 until that is known.
    outputs_at: AtomicUsize,
}

static HOOK: OnceLock<Hook> = OnceLock::new();
static ALLOCATE: OnceLock<Allocate> = OnceLock::new();
static MAKE_TENSOR: OnceLock<EmptyStrided> = OnceLock::new();
static HAS_TRIED: AtomicBool = AtomicBool::new(false);

pub fn attach(recorder: &Recorder) {
    let Some(check) = recorder.settings.check.as_ref().filter(|_| recorder.settings.tensors != Tensors::None) else {
        return;
    };
    if !cfg!(target_arch = "x86_64") || HAS_TRIED.load(Relaxed) {
        return;
    }
    if reopen("libtorch_cuda.").is_none() || HAS_TRIED.swap(true, Relaxed) {
        return;
    }
    follow_requests();
    if check.tool == Tool::Nancheck {
        follow_operators();
    }
}

/// The allocator reports its blocks, but not how much of each was asked for.
fn follow_requests() -> Option<()> {
    let is_off = std::env::var_os("PYTORCH_NO_CUDA_MEMORY_CACHING").is_some_and(|value| value != "0");
    let (library, memory) = (reopen("libc10_cuda").filter(|_| !is_off)?, Checked::new()?);
    // SAFETY: the symbol is a pointer to the allocator. Its class is checked by name, as others report no blocks.
    unsafe {
        let table = memory.word(memory.word(*library.get::<usize>(ALLOCATOR).ok()?)?)?;
        let class = memory.word(memory.word(table - 8)? + 8).filter(|&name| memory.word(name).is_some())?;
        CStr::from_ptr(class as *const c_char).to_str().ok()?.contains("NativeCachingAllocator").then_some(())?;
        ALLOCATE.set(std::mem::transmute::<usize, Allocate>(memory.word(table + ALLOCATE_AT)?)).ok()?;
        interpose::slot(table + ALLOCATE_AT, on_allocate as *const () as usize);
    }
    Some(())
}

unsafe extern "C-unwind" fn on_allocate(result: usize, allocator: usize, bytes: u64) -> usize {
    let request = Request::begin(bytes);
    // SAFETY: it is the function that was in this one's place.
    ALLOCATE.get().map_or(result, |original| unsafe { original(result, allocator, request.bytes) })
}

fn follow_operators() -> Option<()> {
    let (library, cuda) = (reopen("libtorch_cpu")?, reopen("libtorch_cuda.")?);
    // SAFETY: the symbols' mangled names vouch for their signatures, and the stream's is part of PyTorch's stable ABI.
    unsafe {
        let add = library.get::<unsafe extern "C" fn(Callback) -> u64>(ADD_GLOBAL_CALLBACK).ok()?;
        let (name_of, current_stream) = (*library.get(NAME).ok()?, *cuda.get(CURRENT_STREAM).ok()?);
        let (reader, count_outputs) = (super::reader(&library)?, *library.get(COUNT_OUTPUTS).ok()?);
        HOOK.set(Hook { name_of, reader, count_outputs, current_stream, outputs_at: 0.into() }).ok()?;
        operators::CURRENT_STREAM.get_or_init(|| stream_of);
        let callback = |start, scopes: &[usize]| Callback {
            start,
            end,
            sampling_probability: 1.0,
            switches: std::array::from_fn(|at| scopes.contains(&at)),
        };
        add(callback(start::<false>, &[FUNCTION, NEEDS_INPUTS, NEEDS_OUTPUTS]));
        add(callback(start::<false>, &[USER_SCOPE]));
        add(callback(start::<true>, &[BACKWARD_FUNCTION]));
        MAKE_TENSOR.set(*library.get(EMPTY_STRIDED.to_bytes_with_nul()).ok()?).ok()?;
        interpose::imports_of("libtorch_cuda.", &[(EMPTY_STRIDED, on_empty_strided as *const () as usize)]);
    }
    Some(())
}

fn stream_of(device: u8) -> Option<usize> {
    let mut stream = 0;
    // SAFETY: it writes one handle.
    (unsafe { (HOOK.get()?.current_stream)(device.into(), &mut stream) } == 0).then_some(stream)
}

/// The memory behind a tensor, and the kind and number of its device. `None` for one that has none.
///
/// # Safety
/// `tensor` is the address of a live `TensorImpl`.
unsafe fn storage_of(tensor: usize) -> Option<(Range<u64>, [u8; 2])> {
    // SAFETY: both classes begin with their counts of references, which older versions keep in two words. A storage goes
    // on with the data's address, a deleter and its argument, the device and the size.
    unsafe {
        let first = if (1..4096).contains(&inputs::word(tensor + 16)) { 24 } else { 16 };
        let data = Some(inputs::word(tensor + first)).filter(|&storage| storage != 0)? + first;
        let (start, bytes) = (inputs::word(data) as u64, inputs::word(data + 32) as u64);
        Some((start..start.checked_add(bytes)?, ((data + 24) as *const [u8; 2]).read())).filter(|_| start != 0)
    }
}

impl Hook {
    /// # Safety
    /// `address` is that of a live `TensorImpl`.
    unsafe fn add_tensor(&self, address: usize, to: &mut Values) -> Option<()> {
        // SAFETY: as the caller promises. A number on the host is read only within its storage.
        unsafe {
            let tensor = self.reader.tensor(address)?;
            let element = match tensor.data_type {
                "double" => Some(Element::Float64),
                "float" => Some(Element::Float32),
                "c10::Half" => Some(Element::Float16),
                "c10::BFloat16" => Some(Element::Bfloat16),
                "c10::Float8_e5m2" => Some(Element::E5m2),
                "c10::Float8_e4m3fn" => Some(Element::E4m3),
                _ => None,
            };
            if tensor.sizes.contains(&0) {
                return Some(());
            }
            let Some((storage, [kind, device])) = storage_of(address) else {
                to.has_wrapper = true;
                return Some(());
            };
            to.storages.extend((kind == CUDA).then(|| (storage.clone(), element)));
            let Some(element) = element else { return Some(()) };
            let start = storage.start.saturating_add((tensor.offset as u64).saturating_mul(element.bytes()));
            let axes = tensor.sizes.iter().zip(tensor.strides).map(|(&size, &stride)| (size as u64, stride as u64));
            let found = Tensor { start, element, device, axes: axes.collect() };
            match kind {
                _ if found.span().end > storage.end => {}
                CUDA => to.tensors.push(found),
                // Python's numbers arrive as such tensors.
                CPU if found.axes.is_empty() && element == Element::Float64 => {
                    to.has_special_number |= !(start as *const f64).read_unaligned().is_finite()
                }
                CPU => to.has_host_tensor = true,
                _ => {}
            }
        }
        Some(())
    }

    /// # Safety
    /// The values are alive.
    unsafe fn values(&self, all: &[Value]) -> Option<Values> {
        let mut found = Values::default();
        let is_tensor = |value: &&Value| value.tag == TENSOR && value.payload != self.reader.undefined_tensor;
        for (position, value) in all.iter().enumerate() {
            found.has_special_number |= value.tag == REAL && !f64::from_bits(value.payload as u64).is_finite();
            // SAFETY: a value keeps its list and its tensors alive.
            unsafe {
                let is_list = value.tag > inputs::INTEGER && (self.reader.is_list[0])(value);
                for tensor in if is_list { inputs::elements(*value) } else { std::slice::from_ref(value) }
                    .iter()
                    .filter(is_tensor)
                {
                    self.add_tensor(tensor.payload, &mut found)?;
                }
            }
            found.in_first = if position == 0 { found.tensors.len() } else { found.in_first };
        }
        Some(found)
    }

    /// # Safety
    /// `record` is a `RecordFunction` whose end is being announced.
    unsafe fn outputs<'a>(&self, record: usize) -> Option<&'a [Value]> {
        // SAFETY: the outputs follow the inputs, from PyTorch 2.4 on after an empty map, whose first word points into
        // itself. No vector's does.
        unsafe {
            let after_inputs = record + self.reader.sequence_at + 24;
            if self.outputs_at.load(Relaxed) == 0 {
                self.outputs_at.store(if inputs::word(after_inputs) == after_inputs + 48 { 80 } else { 24 }, Relaxed);
            }
            let at = record + self.reader.sequence_at + self.outputs_at.load(Relaxed);
            let [first, end, room] = [0, 8, 16].map(|offset| inputs::word(at + offset));
            let count = end.checked_sub(first).filter(|bytes| bytes % size_of::<Value>() == 0 && end <= room)?
                / size_of::<Value>();
            // PyTorch's own count vouches for the place.
            match count {
                0 => Some(&[]),
                _ => (count == (self.count_outputs)(record))
                    .then(|| std::slice::from_raw_parts(first as *const Value, count)),
            }
        }
    }
}

unsafe extern "C" fn start<const IS_NODE: bool>(context: *mut usize, record: usize) -> *mut usize {
    // SAFETY: PyTorch announces the start of a live record, whose name is a C string, and keeps its inputs alive meanwhile.
    guard((), || unsafe {
        let Some(hook) = HOOK.get() else { return };
        let name = CStr::from_ptr((hook.name_of)(record)).to_str().unwrap_or_default();
        // An operator whose inputs cannot be read yet still has its outputs scanned.
        let inputs = || hook.reader.inputs(record).and_then(|all| hook.values(all)).unwrap_or_default();
        operators::begins(record, name, hook.reader.sequence(record), IS_NODE, inputs);
    });
    // SAFETY: the caller has made room for the result, which is a null pointer.
    unsafe { context.write(0) };
    context
}

extern "C" fn end(record: usize, _context: usize) {
    // SAFETY: the record holds its outputs until it has ended.
    let outputs = || HOOK.get().and_then(|hook| unsafe { hook.values(hook.outputs(record)?) });
    guard((), || operators::ends(record, outputs));
}

unsafe extern "C-unwind" fn on_empty_strided(
    result: *const usize,
    sizes: usize,
    rank: usize,
    strides: usize,
    stride_count: usize,
    allocator: usize,
    keys: u64,
    data_type: i8,
) -> usize {
    let Some((original, hook)) = MAKE_TENSOR.get().zip(HOOK.get()) else { return result as usize };
    // SAFETY: it is the function that the caller meant, and it leaves a live tensor in `result`.
    unsafe {
        let returned = original(result, sizes, rank, strides, stride_count, allocator, keys, data_type);
        guard((), || {
            let mut values = Values::default();
            if !operators::is_in_one() && hook.add_tensor(*result, &mut values).is_some() {
                operators::made(values);
            }
        });
        returned
    }
}
