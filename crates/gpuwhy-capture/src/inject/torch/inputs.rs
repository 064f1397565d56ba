//! An operator's sequence number and inputs, read from PyTorch's memory and written as torch.profiler writes them.
//!
//! Asking a tensor for its sizes can throw, or call into Python for a subclass. Reading them does neither. Layouts differ
//! between versions, so each offset is used only once the memory there has been seen to hold what it should.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

/// A `c10::IValue`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Value {
    pub payload: usize,
    pub tag: u32,
}

pub const TENSOR: u32 = 1;
pub const INTEGER: u32 = 5;
/// Tags are added now and then, but so far only before that of a flag.
const FLAG_BEFORE_LIST: u32 = 4;
const LONGEST_LIST: usize = 4096;
/// A tensor with more keeps its sizes and strides on the heap.
const INLINE_DIMENSIONS: usize = 5;
const MOST_DIMENSIONS: usize = 64;
/// From a tensor's count of dimensions.
const OFFSET: usize = 88;
const ELEMENTS: usize = 96;
const DATA_TYPE: usize = 104;

pub type IsList = unsafe extern "C" fn(*const Value) -> bool;

pub struct Reader {
    pub count_inputs: unsafe extern "C" fn(usize) -> usize,
    /// Of tensors, of integers and of flags.
    pub is_list: [IsList; 3],
    pub undefined_tensor: usize,
    /// In a `RecordFunction`. Its inputs come next.
    pub sequence_at: usize,
    pub learnt: Learnt,
}

/// Each is 0 until it is known.
#[derive(Default)]
pub struct Learnt {
    is_record_sound: AtomicBool,
    dimensions_at: AtomicUsize,
    list_tag: AtomicU32,
}

/// # Safety
/// The address holds a word.
pub unsafe fn word(address: usize) -> usize {
    // SAFETY: as the caller promises.
    unsafe { (address as *const usize).read() }
}

/// By `c10::ScalarType`.
fn type_name(number: u16) -> &'static str {
    const FIRST: [&str; 8] =
        ["unsigned char", "signed char", "short int", "int", "long int", "c10::Half", "float", "double"];
    match number {
        0..=7 => FIRST[usize::from(number)],
        9 => "c10::complex<float>",
        10 => "c10::complex<double>",
        11 => "bool",
        15 => "c10::BFloat16",
        23 => "c10::Float8_e5m2",
        24 => "c10::Float8_e4m3fn",
        25 => "c10::Float8_e5m2fnuz",
        26 => "c10::Float8_e4m3fnuz",
        45 => "c10::Float4_e2m1fn_x2",
        _ => "",
    }
}

/// # Safety
/// It is a live list.
pub unsafe fn elements<'a>(list: Value) -> &'a [Value] {
    // SAFETY: a list's vector follows its counts of references, which older versions keep in two words.
    unsafe {
        let vector = list.payload + if (1..4096).contains(&word(list.payload + 16)) { 24 } else { 16 };
        let (first, count) = (word(vector), word(vector + 8).wrapping_sub(word(vector)) / size_of::<Value>());
        if (1..=LONGEST_LIST).contains(&count) { std::slice::from_raw_parts(first as *const Value, count) } else { &[] }
    }
}

pub struct Tensor<'a> {
    pub sizes: &'a [i64],
    pub strides: &'a [i64],
    /// In its storage, in elements.
    pub offset: usize,
    pub data_type: &'static str,
}

impl Reader {
    /// # Safety
    /// `record` is a `RecordFunction` whose start is being announced.
    pub unsafe fn inputs<'a>(&self, record: usize) -> Option<&'a [Value]> {
        // SAFETY: both words lie within the record, and are followed only if they are seen to be its inputs.
        unsafe {
            let (first, count) = (word(record + self.sequence_at + 8), word(record + self.sequence_at + 16));
            let (own, is_sound) = ((self.count_inputs)(record), &self.learnt.is_record_sound);
            is_sound.store(is_sound.load(Relaxed) || (count == own && own > 1), Relaxed);
            // An operator that is called from an interpreter's stack has its inputs on top of others.
            let earlier = count.checked_sub(own).filter(|_| own > 0 && is_sound.load(Relaxed))?;
            Some(std::slice::from_raw_parts((first as *const Value).add(earlier), own))
        }
    }

    /// # Safety
    /// `record` is a live `RecordFunction`.
    pub unsafe fn sequence(&self, record: usize) -> Option<u32> {
        // SAFETY: as the caller promises.
        u32::try_from(unsafe { word(record + self.sequence_at) })
            .ok()
            .filter(|_| self.learnt.is_record_sound.load(Relaxed))
    }

    /// `None` until a tensor has shown where the sizes lie: their product is its count of elements.
    ///
    /// # Safety
    /// `address` is that of a live `TensorImpl`.
    pub unsafe fn tensor<'a>(&self, address: usize) -> Option<Tensor<'a>> {
        // SAFETY: every offset tried lies within a `TensorImpl`.
        unsafe {
            let numbers = |at: usize, count: usize| std::slice::from_raw_parts(at as *const i64, count);
            let holds_sizes = |&offset: &usize| {
                let (at, count) = (address + offset, word(address + offset + ELEMENTS) as i64);
                let product = |sizes: &[i64]| sizes.iter().try_fold(1i64, |all, &size| all.checked_mul(size));
                count > 1
                    && (1..=INLINE_DIMENSIONS).contains(&word(at))
                    && product(numbers(at + 8, word(at))) == Some(count)
            };
            if self.learnt.dimensions_at.load(Relaxed) == 0 {
                self.learnt.dimensions_at.store((48..=80).step_by(8).find(holds_sizes)?, Relaxed);
            }
            let at = address + self.learnt.dimensions_at.load(Relaxed);
            let count = Some(word(at)).filter(|&count| count <= MOST_DIMENSIONS)?;
            let (sizes, room) =
                if count > INLINE_DIMENSIONS { (word(at + 8), count) } else { (at + 8, INLINE_DIMENSIONS) };
            let data_type = type_name(((at + DATA_TYPE) as *const u16).read());
            let (sizes, strides) = (numbers(sizes, count), numbers(sizes + 8 * room, count));
            Some(Tensor { sizes, strides, offset: word(at + OFFSET), data_type })
        }
    }

    /// Real numbers are left out, since a learning rate would make each step's operators differ.
    fn concrete(&self, value: Value) -> Option<String> {
        let is_flag = value.tag + FLAG_BEFORE_LIST == self.learnt.list_tag.load(Relaxed);
        match value.tag {
            INTEGER => Some((value.payload as i64).to_string()),
            _ => is_flag.then(|| if value.payload as u8 != 0 { "True" } else { "False" }.to_owned()),
        }
    }

    /// A JSON object.
    ///
    /// # Safety
    /// `record` is a `RecordFunction` whose start is being announced.
    pub unsafe fn describe(&self, record: usize) -> Option<Box<str>> {
        let mut lists: [String; 4] = Default::default();
        // SAFETY: PyTorch keeps the inputs, and all that they hold, alive during the announcement.
        unsafe {
            for value in self.inputs(record)? {
                lists.iter_mut().filter(|list| !list.is_empty()).for_each(|list| list.push(','));
                let is_tensor = |value: &&Value| value.tag == TENSOR && value.payload != self.undefined_tensor;
                let list = (value.tag > INTEGER).then(|| self.is_list.iter().position(|is| is(value))).flatten();
                list.inspect(|_| self.learnt.list_tag.store(value.tag, Relaxed));
                let [sizes, strides, types, concrete] = &mut lists;
                if is_tensor(&value) {
                    let tensor = self.tensor(value.payload)?;
                    write!(sizes, "{:?}", tensor.sizes).and(write!(strides, "{:?}", tensor.strides)).ok()?;
                    write!(types, "\"{}\"", tensor.data_type).and(write!(concrete, "\"\"")).ok()?;
                } else if list == Some(0) {
                    let tensors =
                        elements(*value).iter().filter(is_tensor).map(|it| Some(self.tensor(it.payload)?.sizes));
                    write!(sizes, "{:?}", tensors.collect::<Option<Vec<_>>>()?).and(write!(strides, "[]")).ok()?;
                    write!(types, "\"TensorList\"").and(write!(concrete, "\"\"")).ok()?;
                } else {
                    let all = || elements(*value).iter().map(|&it| self.concrete(it)).collect::<Option<Vec<_>>>();
                    let text = if list.is_some() {
                        all().map(|all| format!("[{}]", all.join(", ")))
                    } else {
                        self.concrete(*value)
                    };
                    write!(sizes, "[]").and(write!(strides, "[]")).and(write!(types, "\"\"")).ok()?;
                    write!(concrete, "\"{}\"", text.unwrap_or_default()).ok()?;
                }
            }
        }
        let [sizes, strides, types, concrete] = lists;
        Some(format!(r#"{{"Input Dims":[{sizes}],"Input Strides":[{strides}],"Input type":[{types}],"Concrete Inputs":[{concrete}]}}"#).into())
    }
}
