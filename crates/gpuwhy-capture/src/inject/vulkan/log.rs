//! What the program's threads hand to the writer, and the rows that it makes of that.

use std::cell::Cell;
use std::fmt::Write;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use ash::vk;

use super::device::Device;
use super::recording::{Description, Uses};
use super::resources::Touch;
use crate::format::*;
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::inject::recorder::backend::{Backend, PerProcess};
use crate::inject::recorder::stacks::Stack;
use crate::inject::recorder::thread_log::ThisThread;
use crate::inject::recorder::writer::Output;
use crate::now_ns;

#[derive(Clone)]
pub struct Call {
    name: &'static str,
    pub class: CallClass,
    pub correlation: u32,
    pub thread: u64,
    device: u32,
    pub stream: Option<u64>,
    /// The first command that it submits.
    pub first: Option<Arc<Description>>,
    pub start_ns: i64,
    end_ns: Option<i64>,
    result: u32,
    stack: Stack,
    pub is_recorded: bool,
    /// It has been written as open.
    announced: bool,
}

pub struct Range {
    pub name: Arc<str>,
    pub kind: SpanKind,
    pub thread: u64,
    pub start_ns: i64,
    pub end_ns: i64,
}

pub struct Run {
    pub what: Arc<Description>,
    pub times_ns: Option<(i64, i64)>,
    pub unchecked: bool,
}

pub struct Finished {
    pub number: u64,
    pub correlation: u32,
    pub device: u32,
    pub stream: u64,
    pub known_ns: i64,
    pub runs: Vec<Run>,
}

pub enum Event {
    Call(Call),
    Range(Range),
    Submission(SubmissionRow, Uses),
    Dependency(DependencyRow),
    Finished(Finished),
}

#[derive(Default)]
struct Lists {
    events: Vec<Event>,
    bytes: usize,
    /// Calls that can block and have not returned.
    waiting: Vec<Call>,
}

static LISTS: PerProcess<Mutex<Lists>> = PerProcess::new();

fn lists() -> MutexGuard<'static, Lists> {
    lock(LISTS.get_or_init(Mutex::default))
}

/// Questions that follow each other this closely are one wait.
const LONGEST_POLL_GAP_NS: i64 = 50_000;

thread_local! {
    /// When the thread's run of unanswered questions began, and when it last asked.
    static POLLING_NS: Cell<Option<(i64, i64)>> = const { Cell::new(None) };
}

fn polling_since_ns(time_ns: i64) -> Option<i64> {
    POLLING_NS.get().filter(|(_, last_ns)| time_ns - last_ns <= LONGEST_POLL_GAP_NS).map(|(first_ns, _)| first_ns)
}

/// The thread asked whether something had finished, and learnt nothing.
pub fn note_poll() {
    let time_ns = now_ns();
    POLLING_NS.set(Some((polling_since_ns(time_ns).unwrap_or(time_ns), time_ns)));
}

pub fn thread() -> u64 {
    Recorder::existing().and_then(|recorder| ThisThread::with(recorder, |this| this.shared.tid)).unwrap_or(0)
}

pub fn push(event: Event) {
    let Some(recorder) = Recorder::existing().filter(|recorder| !recorder.is_stopped()) else { return };
    let of_uses = |uses: &Uses| size_of_val(&uses.touches[..]) + size_of_val(&uses.sets[..]);
    // What began while recording is kept whole.
    let extra_bytes = match &event {
        Event::Call(_) => 0,
        Event::Submission(_, uses) => of_uses(uses),
        Event::Finished(all) => all.runs.iter().map(|run| size_of::<Description>() + of_uses(&run.what.uses)).sum(),
        Event::Range(range) if recorder.was_recording_since(range.start_ns) => range.name.len(),
        Event::Dependency(_) if recorder.is_recording() => 0,
        _ => return,
    };
    let (budget_bytes, mut lists) = (recorder.settings.memory_bytes / 2, lists());
    if lists.bytes > budget_bytes {
        return recorder.threads.count_lost(1);
    }
    lists.bytes += 2 * size_of::<Event>() + extra_bytes;
    lists.events.push(event);
    if lists.bytes > budget_bytes / 4 {
        recorder.mailbox.wake();
    }
}

impl Call {
    pub fn begin(device: &Device, name: &'static str, class: CallClass) -> Call {
        static LAST_CORRELATION: AtomicU32 = AtomicU32::new(0);
        let recorder = Recorder::existing().filter(|recorder| recorder.is_recording());
        // CUPTI counts from 1 too.
        let apart = u32::from(recorder.is_some_and(|recorder| recorder.settings.cuda)) << 31;
        let start_ns = now_ns();
        POLLING_NS.set(None);
        let origin = recorder.and_then(|recorder| {
            ThisThread::with(recorder, |this| {
                (this.shared.tid, this.stacks.take(recorder, &this.shared, name.as_ptr().addr()))
            })
        });
        let (thread, stack) = origin.unwrap_or_default();
        Call {
            name,
            class,
            correlation: (LAST_CORRELATION.fetch_add(1, Relaxed) % (u32::MAX >> 1) + 1) | apart,
            thread,
            device: device.number,
            stream: None,
            first: None,
            start_ns,
            end_ns: None,
            result: 0,
            stack,
            is_recorded: recorder.is_some(),
            announced: false,
        }
    }

    /// A question that got its answer. After a loop of them it is a wait, and not the host's own work.
    pub fn answered(device: &Device, name: &'static str) -> Call {
        match polling_since_ns(now_ns()) {
            Some(start_ns) => Call { start_ns, ..Call::begin(device, name, CallClass::EventSync) },
            None => Call::begin(device, name, CallClass::Query),
        }
    }

    /// One that may never return, and should be in the recording all the same.
    pub fn blocking(device: &Device, name: &'static str, class: CallClass, stream: Option<u64>) -> Call {
        let call = Call { stream, ..Call::begin(device, name, class) };
        if call.is_recorded {
            lists().waiting.push(call.clone());
        }
        call
    }

    pub fn end(mut self, result: vk::Result) {
        let Some(recorder) = Recorder::existing().filter(|_| self.is_recorded) else { return };
        // A swapchain that no longer fits its window still works.
        let code = if result == vk::Result::SUBOPTIMAL_KHR { 0 } else { result.as_raw() };
        (self.end_ns, self.result) = (Some(now_ns()), code.cast_unsigned());
        let mut lists = lists();
        let open = lists.waiting.iter().position(|open| open.correlation == self.correlation);
        self.announced = open.is_some_and(|index| lists.waiting.swap_remove(index).announced);
        drop(lists);
        if result == vk::Result::ERROR_DEVICE_LOST {
            let message = format!("{} reported that the Vulkan device was lost: the GPU faulted or hung", self.name);
            lock(&recorder.facts).note(keys::note::GPU_FAULT, 1, &message);
        }
        push(Event::Call(self));
    }

    fn write(self, rows: &mut BatchBuilder) {
        let row = CallRow {
            start_ns: self.start_ns,
            duration_ns: self.end_ns.map_or(0, |end_ns| end_ns - self.start_ns),
            thread: self.thread,
            correlation: self.correlation,
            name: rows.text(self.name),
            class: self.class,
            result: self.result,
            device: Some(self.device),
            stream: self.stream,
            kernel: rows.text(self.first.as_ref().map_or("", |first| match &*first.name {
                "" => first.detail.kind.as_str(),
                name => name,
            })),
            captured: false,
            open: self.end_ns.is_none(),
            closes: self.announced,
            python_stack: self.stack.python,
            native_stack: self.stack.native,
        };
        rows.batch.calls.push(row);
    }
}

pub struct VulkanBackend;

impl Backend for VulkanBackend {
    fn write_calls(&self, output: &mut Output, announce: bool) -> bool {
        let Some(mut lists) = LISTS.get().map(lock) else { return false };
        let mut events = std::mem::take(&mut lists.events);
        lists.bytes = 0;
        for call in lists.waiting.iter_mut().filter(|call| announce && !call.announced) {
            events.push(Event::Call(call.clone()));
            call.announced = true;
        }
        let is_waiting = announce && !lists.waiting.is_empty();
        drop(lists);
        for event in events {
            output.make_room();
            write_event(event, &mut output.rows);
        }
        is_waiting
    }

    fn forget(&self) {
        LISTS.forget();
    }
}

fn write_event(event: Event, rows: &mut BatchBuilder) {
    match event {
        Event::Call(call) => call.write(rows),
        Event::Range(Range { name, kind, thread, start_ns, end_ns }) => {
            let (name, duration_ns) = (rows.text(&name), end_ns - start_ns);
            rows.batch.spans.push(SpanRow { start_ns, duration_ns, thread, kind, name, ..SpanRow::default() });
        }
        Event::Submission(row, uses) => {
            let (text, _) = text_of(&uses, rows);
            let uses = rows.text(&text);
            rows.batch.submissions.push(SubmissionRow { uses, ..row });
        }
        Event::Dependency(row) => rows.batch.dependencies.push(row),
        Event::Finished(Finished { number, correlation, device, stream, known_ns, runs }) => {
            for (Run { what, times_ns, unchecked }, position) in runs.into_iter().zip(0..) {
                let name = rows.text(&what.name);
                let detail = rows.detail(Detail { name, ..what.detail });
                let ((start_ns, end_ns), untimed) = (times_ns.unwrap_or((known_ns, known_ns)), times_ns.is_none());
                let duration_ns = (end_ns - start_ns).max(0);
                rows.batch.work.push(WorkRow { start_ns, duration_ns, device, stream, correlation, detail, untimed });
                let (text, is_aliased) = what.text.get_or_init(|| text_of(&what.uses, rows));
                let (uses, start_ns) = (rows.text(text), if untimed { 0 } else { start_ns });
                rows.batch.commands.push(CommandRow {
                    submission: number,
                    position,
                    start_ns,
                    detail,
                    uses,
                    unchecked: unchecked || *is_aliased,
                });
            }
        }
    }
}

/// With whether any of the resources is aliased. Also writes the rows of those that are new.
fn text_of(uses: &Uses, rows: &mut BatchBuilder) -> (String, bool) {
    let (mut all, mut is_aliased) = (Vec::new(), false);
    let mut add = |Touch { resource, access, start, end }: Touch| {
        if !resource.is_written_out.swap(true, Relaxed) {
            let row = ResourceRow {
                id: resource.id,
                is_image: resource.image.is_some(),
                host_visible: resource
                    .memory
                    .get()
                    .is_some_and(|flags| flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE)),
                presentable: resource.image.is_some_and(|image| image.is_presentable),
                name: rows.text(&lock(&resource.name)),
            };
            rows.batch.resources.push(row);
        }
        is_aliased |= resource.is_aliased.load(Relaxed);
        all.extend((start < end).then_some(Use { resource: resource.id, access, start, end }));
    };
    uses.touches.iter().cloned().for_each(&mut add);
    for set in &uses.sets {
        let weakened = |touch: Touch| if set.is_stale { touch.with(touch.access.doubtful()) } else { touch };
        set.contents.touches(&set.dynamic_offsets, |touch| add(weakened(touch)));
    }
    all.sort_unstable();
    all.dedup_by(|next, last| {
        let joins = (next.resource, next.access) == (last.resource, last.access) && next.start <= last.end;
        if joins {
            last.end = last.end.max(next.end);
        }
        joins
    });
    let text = all.iter().fold(String::new(), |mut text, one| {
        let _ = write!(text, "{}{one}", if text.is_empty() { "" } else { " " });
        text
    });
    (text, is_aliased)
}
