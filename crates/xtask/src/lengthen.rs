//! Makes a long run of a real recording, by repeating some of its steps in place.

use std::io::{self, Read, Write};
use std::ops::Range;

use gpuwhy_capture::format::{Batch, FrameReader, FrameWriter, Item};

/// By so much time, and so many correlation ids.
type Shift = (i64, u32);

/// The calls with those ids, and their time.
struct Part {
    correlations: Range<u32>,
    time: Range<i64>,
}

impl Part {
    fn copy_of(&self, batch: &Batch) -> Batch {
        let mut copy = Batch { texts: batch.texts.clone(), details: batch.details.clone(), ..Batch::default() };
        copy.work.extend(batch.work.iter().filter(|row| self.correlations.contains(&row.correlation)));
        copy.calls.extend(batch.calls.iter().filter(|row| self.correlations.contains(&row.correlation) && !row.open));
        copy.syncs.extend(batch.syncs.iter().filter(|row| self.correlations.contains(&row.correlation)));
        let is_inside = |start_ns: i64, duration_ns: i64| {
            self.time.contains(&(start_ns + duration_ns / 2)) && duration_ns < self.time.end - self.time.start
        };
        copy.spans.extend(batch.spans.iter().filter(|row| is_inside(row.start_ns, row.duration_ns) && !row.open));
        copy.allocations.extend(batch.allocations.iter().filter(|row| self.time.contains(&row.time_ns)));
        copy.gap_samples.extend(batch.gap_samples.iter().filter(|row| self.time.contains(&row.time_ns)));
        copy
    }
}

/// Moves what comes from that time and that id on. A span goes with its middle, unless it lasts `long_ns`: then it stretches.
fn moved(batch: &Batch, (from_ns, from_id): Shift, (by_ns, by_ids): Shift, long_ns: i64) -> Batch {
    let mut batch = batch.clone();
    let time = |time_ns: &mut i64| *time_ns += if *time_ns >= from_ns { by_ns } else { 0 };
    let id = |id: &mut u32| *id += if *id >= from_id { by_ids } else { 0 };
    for row in batch.work.iter_mut().filter(|row| row.correlation >= from_id) {
        (row.start_ns, row.correlation) = (row.start_ns + by_ns, row.correlation + by_ids);
    }
    batch.calls.iter_mut().for_each(|row| _ = (time(&mut row.start_ns), id(&mut row.correlation)));
    batch.allocations.iter_mut().for_each(|row| _ = (time(&mut row.time_ns), id(&mut row.correlation)));
    batch.syncs.iter_mut().for_each(|row| _ = (id(&mut row.correlation), row.record_correlation.as_mut().map(id)));
    for row in &mut batch.spans {
        if row.duration_ns < long_ns {
            row.start_ns += if row.start_ns + row.duration_ns / 2 >= from_ns { by_ns } else { 0 };
            continue;
        }
        let mut end_ns = row.start_ns + row.duration_ns - 1;
        [&mut row.start_ns, &mut end_ns].into_iter().for_each(time);
        row.duration_ns = end_ns + 1 - row.start_ns;
    }
    batch.gap_samples.iter_mut().for_each(|row| time(&mut row.time_ns));
    batch.samples.iter_mut().for_each(|row| time(&mut row.time_ns));
    batch.phases.iter_mut().for_each(|row| time(&mut row.time_ns));
    batch
}

/// Repeats the calls with these correlation ids until they have added that many events. Returns how many they added.
pub fn lengthen(input: impl Read, correlations: Range<u32>, events: usize, mut out: impl Write) -> io::Result<usize> {
    let (mut frames, mut batches) = (FrameReader::new(input), Vec::new());
    while let Some(Item::Frame(frame)) = frames.next_item()? {
        batches.extend(frame.decode().map(|batch| (frame.header.source, batch)));
    }
    let calls = || batches.iter().flat_map(|(source, batch)| batch.calls.iter().map(move |call| (*source, call)));
    let call = |id: u32| {
        calls().find(|(_, call)| call.correlation == id).ok_or(io::Error::other(format!("no call has id {id}")))
    };
    let ((user, first), (_, next)) = (call(correlations.start)?, call(correlations.end)?);
    let part = Part { correlations, time: first.start_ns..next.start_ns };
    let own = batches.iter().filter(|(source, _)| *source == user).map(|(_, batch)| part.copy_of(batch));
    let copies = Vec::from_iter(own.filter(|copy| copy.rows() > copy.details.len()));
    let each: usize =
        copies.iter().map(|copy| copy.work.len() + copy.calls.len() + copy.spans.len() + copy.allocations.len()).sum();
    let count = events.div_ceil(each);
    let shift =
        |times: usize| ((part.time.end - part.time.start) * times as i64, (part.correlations.len() * times) as u32);

    let mut writers = std::collections::BTreeMap::new();
    let mut write = |source, batch| {
        out.write_all(&writers.entry(source).or_insert_with(|| FrameWriter::new(source)).encode(&batch))
    };
    for (source, batch) in &batches {
        write(*source, moved(batch, (part.time.end, part.correlations.end), shift(count), shift(1).0))?;
    }
    for times in 1..=count {
        copies.iter().try_for_each(|copy| write(user, moved(copy, (i64::MIN, 1), shift(times), i64::MAX)))?;
    }
    out.flush().map(|()| count * each)
}
