//! Reports every call for a while, in the form of a trace, so that the watcher can find the program's steps in it.

use super::log::Call;
use crate::format::{BatchBuilder, CallClass, CallRow, Detail, Direction, WorkKind, WorkRow};
use crate::inject::recorder::Recorder;
use crate::inject::recorder::thread_log::ThisThread;
use crate::inject::recorder::writer::Output;
use crate::protocol::watch::{self, Listen};

/// Stacks tell a model's passes apart. A call that is no launch has one more often, as its line tells it from others.
const LAUNCH_STACK_INTERVAL_NS: i64 = 1_000_000;
const WORK_NS: i64 = 1_000;

pub struct Heard {
    call: Call,
    thread: u64,
    python_stack: u32,
    number: u32,
}

#[derive(Default)]
pub struct Listening {
    order: Option<Listen>,
    calls_left: u32,
    number: u32,
    last_stack_ns: i64,
    heard: Vec<Heard>,
}

impl Listening {
    pub fn obey(&mut self, order: Option<Listen>) {
        if std::mem::replace(&mut self.order, order) != order {
            self.calls_left = order.map_or(0, |order| order.calls);
        }
    }

    pub fn is_on(&self) -> bool {
        self.calls_left > 0
    }

    #[inline]
    pub fn hear(&mut self, recorder: &Recorder, this: &mut ThisThread, call: &Call) {
        if self.is_on() {
            self.note(recorder, this, call);
        }
    }

    #[cold]
    fn note(&mut self, recorder: &Recorder, this: &mut ThisThread, call: &Call) {
        let is_launch = call.function.class == CallClass::Launch;
        let has_stack = !is_launch || call.end_ns - self.last_stack_ns >= LAUNCH_STACK_INTERVAL_NS;
        if is_launch && has_stack {
            self.last_stack_ns = call.end_ns;
        }
        let python_stack = if has_stack { this.stacks.take_only_python(recorder) } else { 0 };
        (self.calls_left, self.number) = (self.calls_left - 1, self.number.wrapping_add(1).max(1));
        self.heard.push(Heard { call: Call { ..*call }, thread: this.shared.tid, python_stack, number: self.number });
    }

    pub fn take(&mut self) -> Vec<Heard> {
        std::mem::take(&mut self.heard)
    }
}

fn work(rows: &mut BatchBuilder, call: &Call) -> Option<Detail> {
    let (name, none) = (&*call.function.name, Detail::default());
    let direction = if name.contains("DtoH") { Direction::DeviceToHost } else { Direction::Unknown };
    Some(match call.function.class {
        CallClass::Launch => {
            let [grid_x, grid_y, grid_z] = [call.size.try_into().unwrap_or(u32::MAX), 1, 1].map(Some);
            Detail { kind: WorkKind::Kernel, name: rows.text(call.kernel), grid_x, grid_y, grid_z, ..none }
        }
        CallClass::GraphLaunch => Detail { kind: WorkKind::Graph, ..none },
        CallClass::Copy | CallClass::CopyAsync => Detail { kind: WorkKind::Copy, direction, ..none },
        _ => return None,
    })
}

pub fn write(heard: &[Heard], output: &mut Output) {
    for part in heard.chunks(1 << 14) {
        let mut rows = BatchBuilder::default();
        rows.property(None, watch::HEARD, "yes");
        for &Heard { ref call, thread, python_stack, number: correlation } in part {
            let row = CallRow {
                start_ns: call.start_ns,
                duration_ns: call.end_ns - call.start_ns,
                thread,
                correlation,
                name: rows.text(&call.function.name),
                class: call.function.class,
                kernel: rows.text(call.kernel),
                python_stack,
                ..CallRow::default()
            };
            rows.batch.calls.push(row);
            if let Some(detail) = work(&mut rows, call).map(|detail| rows.detail(detail)) {
                let (start_ns, duration_ns) = (call.start_ns, WORK_NS.min(row.duration_ns).max(1));
                rows.batch.work.push(WorkRow { start_ns, duration_ns, correlation, detail, ..WorkRow::default() });
            }
        }
        output.write(&rows.batch);
    }
}
