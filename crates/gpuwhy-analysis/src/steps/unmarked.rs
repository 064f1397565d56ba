//! Cuts the calls of a program that marks no steps.

use std::ops::Range;

use gpuwhy_trace::{Id, Thread, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ends::ends;
use super::launches::{GpuCall, between};
use super::nesting::{Choice, Nest};
use super::pattern::{self, Level};
use super::roles::*;
use super::{Bounds, Cut, StepKind, timer};
use crate::base::durations::{heaviest, median, total_ns};
use crate::base::hardware;
use crate::base::thresholds::steps::{FEWEST_STEPS, LOOP_SHARE_PERCENT, OTHER_LOOP_PERCENT};
use crate::index::host::{Activity, Host};
use crate::index::scope::Scope;

/// The iterations of one loop, as ranges of the calls that it was looked for in.
struct Loop {
    iterations: Vec<Range<usize>>,
    /// The leading ones that are unlike the usual.
    irregular: usize,
    choice: Choice,
    level: Level,
}

fn gpu_ns(calls: &[GpuCall]) -> i64 {
    total_ns(calls.iter().map(|call| call.gpu_ns))
}

/// `seams` are where one thread's calls end and the next one's begin, if threads run the loop side by side.
fn find_loop(cast: &Cast, calls: &[GpuCall], seams: &[usize]) -> Option<Loop> {
    let tokens: Vec<u32> = calls.iter().map(|call| call.token).collect();
    let levels = pattern::levels(&tokens);
    let choice = Nest { cast, calls, tokens: &tokens, levels: &levels }.choose()?;
    let level = levels[choice.level].clone();
    let mut ends_of_steps = ends(cast, &level, calls, &tokens, seams);
    // The first backward pass makes the gradients that later ones add to, and so may lack the anchor.
    let second = ends_of_steps[0].saturating_sub(level.usual);
    let before = cast.of_all(&calls[second.saturating_sub(level.usual)..second]);
    if before.has_any(BACKWARD) && before.has_any(OPTIMIZER) && tokens[second - 1] == tokens[ends_of_steps[0] - 1] {
        ends_of_steps.insert(0, second);
    }
    let mut iterations: Vec<Range<usize>> = Vec::new();
    let mut start = ends_of_steps[0].saturating_sub(level.usual);
    for end in ends_of_steps {
        // Code between two steps may happen to use the anchor.
        if (end - start) * 10 >= level.usual {
            iterations.push(std::mem::replace(&mut start, end)..end);
        }
    }
    // Uploading a model and reading a result back may use it too, but keep the GPU less busy.
    let regular = || iterations.iter().filter(|iteration| level.is_regular(iteration.len()));
    let usual_ns = median(&mut Vec::from_iter(regular().map(|iteration| gpu_ns(&calls[iteration.clone()]))))?;
    let is_step = |iteration: &Range<usize>| {
        // The first iteration also sets things up, and so began earlier than its length suggests.
        let is_first = *iteration == iterations[0];
        let from = if is_first { iteration.start.saturating_sub(2 * level.usual) } else { iteration.start };
        (iteration.len() == level.usual && !is_first)
            || (iteration.len() * 2 >= level.usual && gpu_ns(&calls[from..iteration.end]) >= usual_ns / 2)
    };
    let (first, last) = (iterations.iter().position(is_step)?, iterations.iter().rposition(is_step)?);
    let mut iterations = iterations[first..=last].to_vec();
    // A trace that begins in the middle of a step has only a part of it.
    if iterations.len() > FEWEST_STEPS && iterations[0].start == 0 && !level.is_regular(iterations[0].len()) {
        iterations.remove(0);
    }
    // Where the first iteration began is a guess, unless it is just like the second.
    let is_unlike = |pair: &[Range<usize>]| tokens[pair[0].clone()] != tokens[pair[1].clone()];
    let irregular = iterations.iter().take_while(|iteration| !level.is_regular(iteration.len())).count();
    // What the first step sets up, such as an optimizer's state, may use the anchor too, and split that step.
    let split = iterations.iter().take(FEWEST_STEPS).rposition(|iteration| !is_step(iteration));
    let irregular = irregular.max(split.map_or(0, |part| part + 1));
    let irregular = irregular.max(usize::from(first == 0 && iterations.windows(2).next().is_some_and(is_unlike)));
    calls[iterations[irregular.min(iterations.len() - 1)].clone()].iter().any(|call| call.work > 0).then_some(())?;
    Some(Loop { iterations, irregular, choice, level })
}

/// The iterations of a second loop that runs in these parts, such as the validation between two epochs.
fn other_loop(cast: &Cast, calls: &[GpuCall], parts: &[Range<usize>]) -> Vec<Range<usize>> {
    let positions: Vec<usize> = parts.iter().flat_map(Range::clone).collect();
    let others: Vec<GpuCall> = positions.iter().map(|&position| calls[position]).collect();
    let Some(found) = find_loop(cast, &others, &[]).filter(|found| found.choice.is_certain) else { return Vec::new() };
    // Layers and tensors have loops too, so it has to show a whole pass of a model.
    let roles = found.choice.roles;
    if !(roles.has_any(LOSS | BACKWARD | VALIDATES) || (roles.has_any(FORWARD) && roles.has_any(OUTSIDE))) {
        return Vec::new();
    }
    let place = |iteration: &Range<usize>| {
        let last = positions[iteration.end - 1];
        let part = &parts[parts.partition_point(|part| part.end <= last)];
        positions[iteration.start].max(part.start)..last + 1
    };
    found.iterations.iter().map(place).collect()
}

/// A run that is stopped goes on into one more iteration, whose layers are no loop of steps. A validation begins like
/// one too, but has no backward pass, and goes on for much longer.
fn end_of_last(cast: &Cast, calls: &[GpuCall], last: &Range<usize>) -> usize {
    let rest = &calls[last.end..];
    let alike = rest.iter().zip(&calls[last.clone()]).take_while(|(call, before)| call.token == before.token).count();
    let is_begun = alike * 2 > rest.len() || cast.of_all(&rest[..alike]).has_any(BACKWARD);
    last.end + if is_begun { alike } else { 0 }
}

/// All iterations in order, each with whether it is of the main loop.
fn with_other_loops(cast: &Cast, calls: &[GpuCall], main: &Loop) -> Vec<(Range<usize>, bool)> {
    let (usual, own) = (main.level.usual, &main.iterations);
    let is_overlong = |iteration: &&Range<usize>| iteration.len() > usual && !main.level.is_regular(iteration.len());
    let mut parts: Vec<_> =
        own[main.irregular..].iter().filter(is_overlong).map(|it| it.start..it.end - usual).collect();
    parts.push(end_of_last(cast, calls, &own[own.len() - 1])..calls.len());
    let mut others = other_loop(cast, calls, &parts);
    // A short loop before the main one is part of the start-up, as a sanity check of the validation is.
    let earlier = other_loop(cast, calls, std::slice::from_ref(&(0..own[0].start)));
    let earlier_ns = total_ns(earlier.iter().map(|iteration| gpu_ns(&calls[iteration.clone()])));
    others.extend(earlier.into_iter().filter(|_| earlier_ns >= gpu_ns(calls) / (100 / OTHER_LOOP_PERCENT)));
    let mut all: Vec<_> =
        own.iter().map(|it| (it.clone(), true)).chain(others.into_iter().map(|it| (it, false))).collect();
    all.sort_by_key(|(iteration, _)| iteration.end);
    (1..all.len()).for_each(|index| all[index].0.start = all[index - 1].0.end);
    all
}

/// A trace of one pass has short runs of like calls too. Uploading a model is no part of the comparison.
fn is_most_of_the_run(cast: &Cast, calls: &[GpuCall], main: &Loop, iterations: &[(Range<usize>, bool)]) -> bool {
    let is_upload = |call: &GpuCall| call.work > 0 && !cast.of(call).has_any(KERNEL | GRAPH | WAIT);
    let uploads_count = !main.choice.roles.has_any(KERNEL | GRAPH);
    let weigh = |calls: &[GpuCall]| {
        let counted = calls.iter().filter(|call| uploads_count || !is_upload(call));
        counted.fold([0i64; 2], |[count, gpu_ns], call| [count + 1, gpu_ns.saturating_add(call.gpu_ns)])
    };
    // An iteration that something interrupts counts for as many calls as a usual one.
    let counted = |(it, is_main): &(Range<usize>, bool)| match !is_main || main.level.is_regular(it.len()) {
        true => it.clone(),
        false => it.end.saturating_sub(main.level.usual).max(it.start)..it.end,
    };
    let own = iterations.iter().map(|it| weigh(&calls[counted(it)])).fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
    let (all, is_evident) = (weigh(calls), main.choice.roles.has_any(OPTIMIZER | LOSS));
    let percent = if is_evident { LOOP_SHARE_PERCENT / 2 } else { LOOP_SHARE_PERCENT } as f64;
    let is_most = |measure: usize| own[measure] as f64 * 100.0 >= all[measure] as f64 * percent;
    is_most(0) || (is_most(1) && iterations.len() >= 2 * FEWEST_STEPS)
}

/// Threads that run the same loop at the same time, as a server's do. Threads that take turns at a step are none.
fn peer_threads(trace: &Trace, cast: &Cast, calls: &[GpuCall]) -> FxHashSet<Id<Thread>> {
    let thread_of = |call: &GpuCall| trace.calls[call.id].thread;
    let mut threads: FxHashMap<Id<Thread>, (Range<usize>, usize)> = FxHashMap::default();
    for (position, call) in calls.iter().enumerate() {
        let (extent, count) = threads.entry(thread_of(call)).or_insert((position..position, 0));
        (extent.end, *count) = (position + 1, *count + 1);
    }
    let most = threads.values().map(|(_, count)| *count).max().unwrap_or(0);
    threads.retain(|_, (_, count)| *count * 8 >= most);
    if threads.len() < 2 {
        return FxHashSet::default();
    }
    let (mut tokens, mut computing) = (FxHashMap::<Id<Thread>, FxHashSet<u32>>::default(), FxHashSet::default());
    for call in calls.iter().filter(|call| threads.contains_key(&thread_of(call))) {
        if cast.of(call).has_any(BACKWARD | OPTIMIZER) {
            return FxHashSet::default();
        }
        tokens.entry(thread_of(call)).or_default().insert(call.token);
        computing.extend(cast.of(call).has_any(KERNEL | GRAPH).then(|| thread_of(call)));
    }
    // A pool that only uploads and downloads serves the thread that makes the steps.
    threads.retain(|thread, _| computing.is_empty() || computing.contains(thread));
    let mut threads = Vec::from_iter(threads.into_iter().map(|(thread, (extent, _))| (thread, extent)));
    threads.sort_by_key(|(_, extent)| extent.start);
    let are_peers = |pair: &&[(Id<Thread>, Range<usize>)]| {
        let (a, b) = (&tokens[&pair[0].0], &tokens[&pair[1].0]);
        pair[1].1.start < pair[0].1.end && a.intersection(b).count() * 2 > a.len().max(b.len())
    };
    threads.windows(2).filter(are_peers).flatten().map(|(thread, _)| *thread).collect()
}

/// The steps with a model of their own before them. A first step alone may be long because it sets things up.
fn encoders(cast: &Cast, steps: &[&[GpuCall]]) -> Vec<usize> {
    let size =
        |calls: &[GpuCall]| [calls.iter().filter(|it| cast.of(it).has_any(MATRIX)).count() as i64, gpu_ns(calls)];
    let sizes = Vec::from_iter(steps.iter().map(|calls| size(calls)));
    let usual = [0, 1].map(|measure| median(&mut Vec::from_iter(sizes.iter().map(|size| size[measure]))).unwrap_or(0));
    let is_larger = |&step: &usize| sizes[step].iter().zip(usual).all(|(&own, usual)| own / 2 > usual);
    Some(Vec::from_iter((0..steps.len()).filter(is_larger))).filter(|all| all.len() >= FEWEST_STEPS).unwrap_or_default()
}

/// For each step of a loop that looks tokens up and chooses the next: whether it looks up more than the one after it,
/// as a prefill does, or runs an encoder. A classifier has those kernels too, but no long runs of equal steps behind a
/// larger one.
fn prefills(trace: &Trace, cast: &Cast, roles: Roles, steps: &[&[GpuCall]]) -> Option<Vec<bool>> {
    (roles.has_any(LOOKUP) && roles.has_any(CHOICE | GENERATES) && !roles.has_any(BACKWARD | OPTIMIZER))
        .then_some(())?;
    let size = |calls: &&[GpuCall]| {
        let lookup = calls.iter().find(|call| cast.of(call).has_any(LOOKUP))?;
        Some((lookup.token, hardware::blocks(&trace.details[lookup.detail?])))
    };
    let sizes = Vec::from_iter(steps.iter().map(size));
    let is_larger =
        |pair: &[Option<(u32, Option<u64>)>]| pair[0].zip(pair[1]).is_some_and(|(a, b)| a.0 != b.0 || a.1 > b.1);
    let (usual, _) = heaviest(sizes.iter().map(|&size| (size, 1)))?;
    let mut prefills = Vec::from_iter(sizes.windows(2).map(|pair| pair[0] != usual && is_larger(pair)).chain([false]));
    encoders(cast, steps).into_iter().for_each(|step| prefills[step] = true);
    let count = prefills.iter().filter(|&&it| it).count();
    (roles.has_any(GENERATES) || (count > 0 && count * 5 <= steps.len())).then_some(prefills)
}

fn kinds(trace: &Trace, cast: &Cast, main: &Choice, steps: &[&[GpuCall]]) -> Vec<StepKind> {
    let (prefills, mut has_trained) = (prefills(trace, cast, main.roles, steps), false);
    let kind = |(index, calls): (usize, &&[GpuCall])| {
        let roles = cast.of_all(*calls);
        has_trained |= roles.has_any(BACKWARD | OPTIMIZER);
        match &prefills {
            _ if !main.is_certain => StepKind::Repeat,
            _ if roles.has_any(BACKWARD | OPTIMIZER) => StepKind::Train,
            Some(prefills) if prefills[index] => StepKind::Prefill,
            Some(_) => StepKind::Decode,
            _ if roles.has_any(VALIDATES) || (has_trained && roles.has_any(LOSS)) => StepKind::Validate,
            _ if (roles | main.roles).has_any(FORWARD) => StepKind::Inference,
            _ => StepKind::Step,
        }
    };
    let mut kinds = Vec::from_iter(steps.iter().enumerate().map(kind));
    // Few launches have a stack, so one step that shows a validation speaks for its neighbours.
    for run in kinds.chunk_by_mut(|a, b| (*a == StepKind::Train) == (*b == StepKind::Train)) {
        if run.contains(&StepKind::Validate) {
            run.fill(StepKind::Validate);
        }
    }
    kinds
}

/// What is compiled between two steps is for the second. A checkpoint is of the first, up to its last write.
fn share_out_episodes(host: Host, calls: &[GpuCall], bounds: &mut [Bounds]) {
    for next in 1..bounds.len() {
        let others = between(calls, bounds[next - 1].end_ns, bounds[next].start_ns);
        let compiles = |call: &&GpuCall| matches!(host.purpose_of(call.id), Some(Activity::Compilation(_)));
        if let Some(first) = others.iter().find(compiles) {
            bounds[next].start_ns = first.start_ns;
        } else if !others.is_empty() {
            bounds[next - 1].end_ns = bounds[next].start_ns;
        }
    }
}

pub(super) fn cut(scope: &Scope, cast: &Cast, all_calls: &[GpuCall]) -> Option<Cut> {
    let (trace, host) = (scope.trace, scope.indexes.host());
    let thread_of = |call: &GpuCall| trace.calls[call.id].thread;
    let mut calls = std::borrow::Cow::Borrowed(all_calls);
    // Autotuning and saving have loops of their own, which would drown the program's.
    if host.has_episodes() {
        calls.to_mut().retain(|call| host.purpose_of(call.id).is_none());
    }
    // So has uploading a model, a tensor at a time.
    let loads =
        |call: &GpuCall| host.own_stack(call.id).is_some_and(|it| host.marks(it).activity == Activity::LoadingModel);
    if calls.iter().filter(|call| loads(call)).count() * 2 > calls.len() {
        calls.to_mut().retain(|call| !loads(call));
    }
    let peers = peer_threads(trace, cast, &calls);
    let mut seams = Vec::new();
    if !peers.is_empty() {
        let mut places: FxHashMap<Id<Thread>, usize> = FxHashMap::default();
        calls.to_mut().retain(|call| peers.contains(&thread_of(call)));
        calls.iter().enumerate().for_each(|(position, call)| _ = places.entry(thread_of(call)).or_insert(position));
        calls.to_mut().sort_by_key(|call| places[&thread_of(call)]);
        seams.extend((1..calls.len()).filter(|&at| thread_of(&calls[at - 1]) != thread_of(&calls[at])));
    }
    let main = find_loop(cast, &calls, &seams)?;
    let iterations = with_other_loops(cast, &calls, &main);
    is_most_of_the_run(cast, &calls, &main, &iterations).then_some(())?;
    let own_calls = |(iteration, _): &(Range<usize>, bool)| {
        let (own, thread) = (&calls[iteration.clone()], thread_of(&calls[iteration.end - 1]));
        &own[own.iter().position(|call| peers.is_empty() || thread_of(call) == thread).unwrap_or(0)..]
    };
    let steps = Vec::from_iter(iterations.iter().map(own_calls));
    let bounds = |(own, kind): (&&[GpuCall], StepKind)| Bounds {
        start_ns: own[0].start_ns,
        end_ns: own[own.len() - 1].end_ns.max(own[0].start_ns + 1),
        kind,
        batch: None,
        own: (!peers.is_empty()).then(|| (thread_of(&own[0]), own.to_vec())),
    };
    let mut bounds = Vec::from_iter(steps.iter().zip(kinds(trace, cast, &main.choice, &steps)).map(bounds));
    let timer = timer::find(trace, &calls, &bounds).filter(|_| peers.is_empty());
    if let Some((last, end_ns)) = bounds.last_mut().zip(timer.as_ref().and_then(|timer| timer.end_ns)) {
        last.end_ns = end_ns;
    }
    if host.has_episodes() && peers.is_empty() {
        share_out_episodes(host, all_calls, &mut bounds);
    }
    let irregular = if iterations[0].1 && peers.is_empty() { main.irregular } else { 0 };
    let irregular = irregular.max(timer.map_or(0, |timer| timer.warm_up));
    let is_evident = main.choice.is_certain
        && (main.choice.roles.has_any(OPTIMIZER) || bounds.iter().any(|step| step.kind == StepKind::Decode));
    Some(Cut { range: None, bounds, irregular, is_evident, is_last_resort: !main.choice.is_certain })
}
