//! Divides the gap between two calls among what the host did in it.

use gpuwhy_trace::{Call, Id, Span, Stack, Thread};

use super::{Activity, Compiler, Host, Pass, Sample};

#[derive(Clone, Copy)]
pub struct Gap {
    pub start_ns: i64,
    pub end_ns: i64,
    pub before: Option<Id<Call>>,
    pub next: Id<Call>,
}

#[derive(Clone, Copy, Debug)]
pub enum Evidence {
    None,
    /// With the native stack of the nearest native sample, where that is near.
    Sample(Sample),
    Span(Id<Span>),
    /// The stack of the call that ends the gap.
    Call(Stack),
}

/// It ends where the next one begins, or with its gap.
#[derive(Clone, Copy, Debug)]
pub struct Portion {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub activity: Activity,
    pub evidence: Evidence,
}

fn within(samples: &[Sample], start_ns: i64, end_ns: i64) -> &[Sample] {
    let later = &samples[samples.partition_point(|sample| sample.time_ns < start_ns)..];
    &later[..later.partition_point(|sample| sample.time_ns < end_ns)]
}

fn known_ns(portions: &[Portion]) -> i64 {
    portions.iter().filter(|portion| portion.activity.is_cause()).map(|portion| portion.duration_ns).sum()
}

impl<'s> Host<'s, '_> {
    /// The Python and the native samples of a thread, or of the Python thread on whose behalf it makes calls.
    pub fn samples_behind(&self, own: Id<Thread>, start_ns: i64, end_ns: i64) -> (&'s [Sample], &'s [Sample]) {
        let behind = self.python_thread(own).filter(|_| self.python_samples(own).is_empty()).unwrap_or(own);
        let thread = &self.index.threads[behind.index()];
        (within(&thread.python, start_ns, end_ns), within(&thread.native, start_ns, end_ns))
    }

    /// In order of time, and together as long as the gap. Empty if nothing is known about it.
    pub fn explain(&self, gap: &Gap) -> Vec<Portion> {
        let own = self.trace.calls[gap.next].thread;
        let other = gap.before.map(|call| self.trace.calls[call].thread).filter(|&other| other != own);
        let of_thread = |thread| {
            Some(self.sampled(thread, gap)).filter(|all| !all.is_empty()).unwrap_or_else(|| self.spanned(thread, gap))
        };
        // Where one thread hands over to another, the one that does not merely wait for the backward pass did the work.
        let waits = |portions: &[Portion]| {
            let is_waiting = |portion: &&Portion| matches!(portion.evidence, Evidence::Sample(it) if self.marks(it.stack).pass == Pass::Backward);
            portions.iter().filter(is_waiting).count() * 2 >= portions.len()
        };
        let mut portions = of_thread(own);
        if let Some(theirs) = other.map(of_thread).filter(|theirs| !theirs.is_empty())
            && (known_ns(&theirs), waits(&portions)) > (known_ns(&portions), false)
        {
            portions = theirs;
        }
        // A library's own threads make calls on behalf of the Python thread, whose samples say what it has asked for.
        let is_helper = |thread| self.python_samples(thread).is_empty() && !self.is_autograd(thread);
        let asker = other.filter(|&other| !is_helper(other)).or(self.python_thread(own));
        if is_helper(own)
            && let Some(theirs) = asker.map(of_thread).filter(|theirs| !theirs.is_empty())
            && known_ns(&theirs) >= known_ns(&portions)
        {
            portions = theirs;
        }
        if waits(&portions) && known_ns(&portions) == 0 {
            portions.clear();
        }
        if let Some((activity, stack)) = self.activity_of_calls(gap, !portions.is_empty()) {
            let is_on_the_same_line = |portion: &Portion| match portion.evidence {
                Evidence::Sample(sample) => stack.python.is_none_or(|python| sample.stack.python == Some(python)),
                _ => false,
            };
            let is_in_it = |portion: &&mut Portion| portion.activity == Activity::Other && is_on_the_same_line(portion);
            portions.iter_mut().filter(is_in_it).for_each(|portion| portion.activity = activity);
            let (start_ns, duration_ns) = (gap.start_ns, gap.end_ns - gap.start_ns);
            portions.extend(portions.is_empty().then_some(Portion {
                start_ns,
                duration_ns,
                activity,
                evidence: Evidence::Call(stack),
            }));
        }
        portions
    }

    /// A gap between two calls of one activity is part of it, and code is loaded when it has just been compiled.
    fn activity_of_calls(&self, gap: &Gap, is_sampled: bool) -> Option<(Activity, Stack)> {
        let (trace, stack) = (self.trace, self.own_stack(gap.next).unwrap_or_default());
        let purpose = self.purpose_of(gap.next);
        let shared = purpose.filter(|_| gap.before.and_then(|before| self.purpose_of(before)) == purpose);
        // A checkpoint's last download is followed by its last write.
        let saved = gap.before.filter(|&before| self.purpose_of(before) == Some(Activity::Checkpoint));
        if let Some(before) = saved.filter(|_| purpose.is_none() && !is_sampled) {
            return Some((Activity::Checkpoint, self.own_stack(before).unwrap_or_default()));
        }
        let loads = trace.call_details[trace.calls[gap.next].detail].traits.loads_code;
        let loaded = purpose.unwrap_or(Activity::Compilation(Compiler::ModuleLoading));
        Some((shared.or(loads.then_some(loaded))?, stack))
    }

    /// Each sample stands for the time that is nearer to it than to any other.
    fn sampled(&self, thread: Id<Thread>, gap: &Gap) -> Vec<Portion> {
        let thread = &self.index.threads[thread.index()];
        let [python, mut native] = [&thread.python, &thread.native].map(|all| within(all, gap.start_ns, gap.end_ns));
        let samples = if python.is_empty() { std::mem::take(&mut native) } else { python };
        // Native samples start late, and the first speaks for the earlier ones that are at its line of Python.
        let first_native = native.first().map(|first| first.time_ns);
        let (earlier, later) = samples.split_at(samples.partition_point(|it| Some(it.time_ns) < first_native));
        let line = later.first().or(earlier.last()).map(|sample| sample.stack.python);
        let at_its_line = earlier.iter().rev().take_while(|sample| Some(sample.stack.python) == line).count();
        let is_spoken_for = earlier.len() - at_its_line..earlier.len();
        let mut start_ns = gap.start_ns;
        let portion = |(index, &(mut sample)): (usize, &Sample)| {
            let end_ns = samples.get(index + 1).map_or(gap.end_ns, |next| sample.time_ns.midpoint(next.time_ns));
            let distance_ns = |other: &Sample| (other.time_ns - sample.time_ns).abs();
            while native.get(1).is_some_and(|next| distance_ns(next) <= distance_ns(&native[0])) {
                native = &native[1..];
            }
            let is_near = |near: &&Sample| distance_ns(near) <= near.period_ns.into() || is_spoken_for.contains(&index);
            if let Some(near) = native.first().filter(is_near) {
                sample.stack.native = near.stack.native;
                if !matches!(sample.activity, Activity::GarbageCollection | Activity::InterpreterLock) {
                    sample.activity = self.marks(sample.stack).activity;
                }
            }
            let start_ns = std::mem::replace(&mut start_ns, end_ns);
            Portion {
                start_ns,
                duration_ns: end_ns - start_ns,
                activity: sample.activity,
                evidence: Evidence::Sample(sample),
            }
        };
        samples.iter().enumerate().map(portion).collect()
    }

    /// By the outermost spans that begin in the gap. One that names no activity gives way to those in it that do.
    fn spanned(&self, thread: Id<Thread>, gap: &Gap) -> Vec<Portion> {
        let (trace, spans) = (self.trace, &self.index.threads[thread.index()].spans);
        let later = &spans[spans.partition_point(|&span| trace.spans[span].start_ns < gap.start_ns)..];
        let begun = &later[..later.partition_point(|&span| trace.spans[span].start_ns < gap.end_ns)];
        let mut portions: Vec<Portion> = Vec::new();
        let mut cover = |until_ns: i64, activity, evidence| {
            let start_ns = portions.last().map_or(gap.start_ns, |last| last.start_ns + last.duration_ns);
            let duration_ns = until_ns.min(gap.end_ns) - start_ns;
            portions.extend((duration_ns > 0).then_some(Portion { start_ns, duration_ns, activity, evidence }));
        };
        // What is left is named by the user's or a package's outermost function that takes most of the gap.
        let takes_most = |&&span: &&Id<Span>| {
            let (span, gap_ns) = (&trace.spans[span], gap.end_ns - gap.start_ns);
            span.end_ns() <= gap.end_ns
                && span.duration_ns * 2 > gap_ns
                && crate::index::origins::user_span(trace, &trace.span_details[span.detail])
                    .is_some_and(|at| at.function != Some("__call__"))
        };
        let rest = begun.iter().find(takes_most).map_or(Evidence::None, |&span| Evidence::Span(span));
        let mut is_known = !matches!(rest, Evidence::None);
        for (id, span) in begun.iter().map(|&id| (id, &trace.spans[id])) {
            let activity = self.index.span_activities[span.detail.index()];
            if activity.is_cause() {
                cover(span.start_ns, Activity::Other, rest);
                cover(span.end_ns(), activity, Evidence::Span(id));
                is_known = true;
            }
        }
        if is_known {
            cover(gap.end_ns, Activity::Other, rest);
        }
        portions
    }
}
