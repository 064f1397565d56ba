//! Rules for what the host does while the GPU waits. Each takes the portions of the gaps that went to one cause.

pub mod checkpoint;
pub mod compilation;
pub mod data_loading;
pub mod garbage_collection;
pub mod host_work;
pub mod interpreter_lock;

use gpuwhy_trace::Stack;

use super::{CallSite, Candidate, Context, Edit, Evidence as Instance};
use crate::base::durations::{heaviest, total_ns};
use crate::base::thresholds::findings::{FEWEST_CPU_SAMPLES, UNLIKE_GAP_FACTOR};
use crate::base::units;
use crate::index::host::{Activity, Compiler, Evidence, Portion};
use crate::index::origins::culprit::Culprit;
use crate::index::origins::{Source, Tally};
use crate::replay::graph::{Index, Timing};
use crate::replay::{Cause, cause_of};

/// The host's time that went to one cause.
pub struct Stalls<'c, 'a> {
    context: &'c Context<'a>,
    /// Each with the call that ends its gap, in order.
    portions: Vec<(Index, Portion)>,
    /// The calls that were made for it.
    calls: Vec<(Index, Activity)>,
}

impl<'c, 'a> Stalls<'c, 'a> {
    pub fn of(context: &'c Context<'a>, cause: Cause) -> Self {
        let (gaps, mut portions, mut calls) = (context.analysis.host_gaps(), Vec::new(), Vec::new());
        for call in gaps.calls() {
            let is_such = |activity: &Activity| cause_of(*activity) == Some(cause);
            portions.extend(gaps.portions(call).iter().filter(|it| is_such(&it.activity)).map(|&it| (call, it)));
            calls.extend(gaps.purpose(call).filter(is_such).map(|activity| (call, activity)));
        }
        Stalls { context, portions, calls }
    }

    /// The GPU is still busy while a module's loading waits for it.
    fn own_ns(&self, call: Index, activity: Activity) -> i64 {
        match activity {
            Activity::Compilation(Compiler::ModuleLoading) => self.context.analysis.traced.calls[call as usize].own_ns,
            _ => self.context.graph.call(call).duration_ns,
        }
    }

    /// When each happened. Portions of one gap are one stall, as are gaps with only the cause's own calls between.
    pub fn instances(&self) -> Vec<Instance> {
        let graph = self.context.graph;
        let of_gaps = self.portions.iter().map(|(call, it)| (*call, it.start_ns, it.start_ns + it.duration_ns));
        let of_calls = self.calls.iter().map(|&(call, activity)| {
            let end_ns = graph.call(call).end_ns();
            (call, end_ns - self.own_ns(call, activity), end_ns)
        });
        let (mut all, mut instances) = (Vec::from_iter(of_gaps.chain(of_calls)), Vec::<(Index, i64, i64)>::new());
        all.sort_unstable_by_key(|&(call, start_ns, end_ns)| (graph.process_of_call(call), call, start_ns, end_ns));
        let steps = self.context.analysis.steps_of_lead();
        let step_at = |time_ns: i64| steps.partition_point(|step| step.host_end_ns <= time_ns);
        for (call, start_ns, end_ns) in all {
            let goes_on = |last: &&mut (Index, i64, i64)| {
                let is_next = call <= last.0 + 1 && self.calls.binary_search_by_key(&last.0, |own| own.0).is_ok();
                // A compiler launches a little now and then.
                let is_near = (start_ns - last.2) * 10 < (last.2 - last.1).max(end_ns - start_ns);
                let is_in_step = !self.calls.is_empty() && step_at(start_ns) == step_at(last.2 - 1);
                graph.process_of_call(call) == graph.process_of_call(last.0)
                    && (call == last.0 || is_next || (is_near && is_in_step))
            };
            match instances.last_mut().filter(goes_on) {
                Some(last) => *last = (call, last.1, last.2.max(end_ns)),
                None => instances.push((call, start_ns, end_ns)),
            }
        }
        instances.into_iter().map(|(call, start_ns, end_ns)| self.context.at_call(call, (start_ns, end_ns))).collect()
    }

    /// The activity that took longest.
    pub fn activity(&self) -> Option<Activity> {
        let of_calls = self.calls.iter().map(|&(call, it)| (it, self.own_ns(call, it)));
        Some(heaviest(self.portions.iter().map(|(_, it)| (it.activity, it.duration_ns)).chain(of_calls))?.0)
    }

    pub fn samples(&self) -> impl Iterator<Item = (Stack, i64)> {
        self.portions.iter().filter_map(|(_, portion)| match portion.evidence {
            Evidence::Sample(sample) => Some((sample.stack, portion.duration_ns)),
            _ => None,
        })
    }

    /// The user's innermost lines, by their time.
    pub fn lines(&self) -> Tally<'a> {
        let (graph, origins) = (self.context.graph, self.context.analysis.scope.indexes.origins());
        let mut lines = Tally::default();
        for &(call, Portion { evidence, duration_ns, .. }) in &self.portions {
            let source = match evidence {
                Evidence::Sample(sample) => origins.of_frames(sample.stack),
                Evidence::Span(span) => origins.of_span(Some(span)),
                Evidence::Call(stack) => origins.of_frames(stack),
                Evidence::None => None,
            };
            // The backward pass has no Python frames of its own, and an imported range no line.
            let is_in_call = !matches!(evidence, Evidence::None);
            let source = source.or_else(|| origins.of_call(graph.call_id(call)).filter(|_| is_in_call));
            source.into_iter().for_each(|source| lines.add(source, duration_ns));
        }
        for &(call, activity) in &self.calls {
            origins.of_call(graph.call_id(call)).into_iter().for_each(|it| lines.add(it, self.own_ns(call, activity)));
        }
        lines
    }

    /// `None` with too few samples to say.
    pub fn culprit(&self) -> Option<Culprit<'a>> {
        let analysis = self.context.analysis;
        self.samples().nth(FEWEST_CPU_SAMPLES - 1)?;
        let gaps = self.portions.chunk_by(|a, b| a.0 == b.0).map(|of_gap| analysis.gap(of_gap[0].0));
        analysis
            .scope
            .indexes
            .origins()
            .culprit(self.samples(), gaps.flat_map(|gap| [gap.before, Some(gap.next)]).flatten())
    }

    /// The user's function that an imported trace shows for most of the time.
    pub fn span(&self) -> Option<Source<'a>> {
        let origins = self.context.analysis.scope.indexes.origins();
        let of_portion = |(_, portion): &(Index, Portion)| match portion.evidence {
            Evidence::Span(span) => Some((origins.of_span(Some(span))?, portion.duration_ns)),
            _ => None,
        };
        let (source, time_ns) = heaviest(self.portions.iter().filter_map(of_portion))?;
        (time_ns * 2 > total_ns(self.portions.iter().map(|(_, portion)| portion.duration_ns))).then_some(source)
    }

    /// `for 310 ms, 5 times`. Stalls of very different lengths get no mean.
    pub fn how_long_and_often(&self, instances: &[Instance]) -> String {
        let mut lengths: Vec<i64> = instances.iter().map(Instance::length_ns).collect();
        lengths.sort_unstable();
        let (often, longest_ns) = (self.context.how_often(lengths.len()), lengths[lengths.len() - 1]);
        match lengths[lengths.len() / 4] * UNLIKE_GAP_FACTOR >= longest_ns {
            true => format!("for {}, {often}", units::duration(total_ns(lengths) / instances.len() as i64)),
            false => format!("for up to {}, {often}", units::duration(longest_ns)),
        }
    }

    /// Takes the portions out of their gaps, which the tracer's cost has shortened alike.
    pub fn removal(&self) -> Edit {
        let analysis = self.context.analysis;
        let of_gap = |portions: &[(Index, Portion)]| {
            let (call, removed_ns) = (portions[0].0 as usize, total_ns(portions.iter().map(|it| it.1.duration_ns)));
            let share = removed_ns as f64 / analysis.traced.calls[call].gap_ns.max(1) as f64;
            (call, (analysis.baseline.calls[call].gap_ns as f64 * share).round() as i64)
        };
        let cuts: Vec<(usize, i64)> = self.portions.chunk_by(|a, b| a.0 == b.0).map(of_gap).collect();
        Box::new(move |timing: &mut Timing| {
            for &(call, cut_ns) in &cuts {
                let gap_ns = &mut timing.calls[call].gap_ns;
                *gap_ns = (*gap_ns - cut_ns).max(0).min(*gap_ns);
            }
        })
    }

    /// `None` if there was no stall. `message` gets their length and frequency in words.
    pub fn candidate(&self, message: impl FnOnce(&str) -> String, remedy: String) -> Option<Candidate> {
        let evidence = Some(self.instances()).filter(|instances| !instances.is_empty())?;
        let message = message(&self.how_long_and_often(&evidence));
        Some(Candidate { message, remedy, place: CallSite::new(self.lines(), None), evidence, edit: self.removal() })
    }
}

/// ` It is in load_batch, called at train.py:12, and mostly in read_file.`
fn describe(culprit: &Culprit) -> String {
    let Culprit { function, line, share, .. } = culprit;
    let relation = if culprit.is_called { "called at" } else { "at" };
    let inside = culprit.callee.as_ref().map_or(String::new(), |callee| format!(", and mostly in {callee}"));
    let when = if *share >= 0.9 { "It is".to_owned() } else { format!("For {:.0}% of that it is", share * 100.0) };
    format!(" {when} in {function}, {relation} {line}{inside}.")
}
