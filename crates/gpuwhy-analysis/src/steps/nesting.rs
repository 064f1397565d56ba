//! Which of a program's nested loops is the one of its steps.
//!
//! Layers lie in a forward pass, micro-batches in an optimizer's step, steps in an epoch, and tokens in a request. The
//! search starts at the outermost loop, and goes one level in for as long as the trace shows that the inner iterations
//! are whole in themselves.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::launches::GpuCall;
use super::pattern::Level;
use super::roles::*;
use crate::base::durations::{percent, total_ns};
use crate::base::thresholds::steps::*;

pub struct Choice {
    /// Its place among the levels.
    pub level: usize,
    /// What a usual iteration does.
    pub roles: Roles,
    /// False where the iterations may be layers.
    pub is_certain: bool,
}

pub struct Nest<'n, 's, 'a> {
    pub cast: &'n Cast<'s, 'a>,
    pub calls: &'n [GpuCall],
    pub tokens: &'n [u32],
    pub levels: &'n [Level],
}

/// The iterations of a level that have exactly its usual length, and so hold nothing of the loop around them.
struct Body {
    iterations: Vec<Range<usize>>,
    roles: Roles,
    /// By token: whether most of them have it. Few calls have a stack, so one of such a token speaks for all.
    has_token: Vec<bool>,
    /// Most of its calls are an optimizer's, or most are a backward pass's.
    is_one_pass: bool,
}

impl Body {
    fn is_usual(&self, level: &Level) -> bool {
        self.iterations.len() * 5 > level.count() * 3
    }
}

/// What the loop around a body does besides running it.
#[derive(Default)]
struct Rest {
    roles: Roles,
    /// In one outer iteration.
    kernels: usize,
    /// Of the outer iterations' time on the GPU.
    gpu_percent: f64,
    /// All stacks of the body are at one line, and some of these are there too, as in a compiled function.
    shares_its_line: bool,
}

fn gpu_ns<'c>(calls: impl Iterator<Item = &'c GpuCall>) -> i64 {
    total_ns(calls.map(|call| call.gpu_ns))
}

impl Nest<'_, '_, '_> {
    fn body(&self, level: &Level) -> Body {
        let marks = level.marks(self.tokens);
        let mut iterations: Vec<_> = marks.windows(2).map(|ends| ends[0]..ends[1]).collect();
        let nearest = iterations.iter().map(|it| it.len()).min_by_key(|length| length.abs_diff(level.usual));
        iterations.retain(|iteration| Some(iteration.len()) == nearest);
        // By token: in how many of them it is, and the last of those. Unlike parts of a step may be equally long.
        let mut presence = vec![(0, usize::MAX); self.cast.tokens()];
        for iteration in &iterations {
            for &token in &self.tokens[iteration.clone()] {
                let (count, last) = &mut presence[token as usize];
                *count += usize::from(std::mem::replace(last, iteration.start) != iteration.start);
            }
        }
        let has_token = Vec::from_iter(presence.iter().map(|(count, _)| count * 3 >= iterations.len() * 2));
        let (mut of_stacks, mut in_pass) = (Roles::default(), [0; 3]);
        let of_iteration = |iteration: &Range<usize>| {
            self.calls[iteration.clone()].iter().fold(Roles::default(), |all, call| {
                let own = self.cast.of(call);
                of_stacks = of_stacks | own.only(OF_STACKS).when(has_token[call.token as usize]);
                in_pass[if own.has_any(BACKWARD) { 0 } else { 1 + usize::from(!own.has_any(OPTIMIZER)) }] += 1;
                all | own
            })
        };
        let roles = Roles::of_most(&Vec::from_iter(iterations.iter().map(of_iteration))) | of_stacks;
        let is_one_pass = (roles.has_any(OPTIMIZER) && !roles.has_any(MATRIX | FORWARD | BACKWARD | GRAPH))
            || (roles.has_any(PER_TENSOR) && !roles.has_any(OUTSIDE | FORWARD | BACKWARD))
            || in_pass[0] > 20 * (in_pass[1] + in_pass[2]);
        Body { iterations, roles, has_token, is_one_pass }
    }

    fn rest(&self, body: &Body, around: &[Range<usize>]) -> Rest {
        let calls_of = |ranges: &'_ [Range<usize>]| Vec::from(ranges).into_iter().flat_map(|range| &self.calls[range]);
        let others = || calls_of(around).filter(|call| !body.has_token[call.token as usize]);
        let lines: FxHashSet<_> = calls_of(&body.iterations).filter_map(|call| self.cast.line(call)).collect();
        Rest {
            roles: self.cast.of_all(others()),
            kernels: others().filter(|call| self.cast.of(call).has_any(KERNEL)).count() / around.len().max(1),
            gpu_percent: percent(gpu_ns(others()), gpu_ns(calls_of(around))).unwrap_or(0.0),
            shares_its_line: lines.len() == 1
                && others().any(|call| {
                    self.cast.of(call).has_any(KERNEL | GRAPH)
                        && self.cast.line(call).is_some_and(|line| lines.contains(&line))
                }),
        }
    }

    /// The longest iterations that fill most of this level's.
    fn filling(&self, outer: usize) -> Option<usize> {
        let span = self.levels[outer].span().len();
        let fills = |calls: usize| calls * 100 >= span * LOOP_SHARE_PERCENT;
        (outer + 1..self.levels.len()).filter(|&inner| self.is_inside(inner, outer)).find(|&inner| {
            // The iterations that an action interrupts count too, where it is known to be one.
            let (outer, inner) = (&self.levels[outer], &self.levels[inner]);
            fills(inner.covered) || (fills(inner.count() * inner.usual) && self.is_periodic_action(outer, inner))
        })
    }

    fn is_inside(&self, inner: usize, outer: usize) -> bool {
        let (inner, outer) = (&self.levels[inner], &self.levels[outer]);
        let shared = inner.span().end.min(outer.span().end).saturating_sub(inner.span().start.max(outer.span().start));
        inner.count() > outer.count() && shared * 2 >= outer.span().len()
    }

    /// A run of like layers takes a few calls each. Three projections in a row are no such run.
    fn has_layers(&self, level: usize) -> bool {
        self.filling(level).is_some_and(|inner| {
            let (inner, outer) = (&self.levels[inner], &self.levels[level]);
            inner.usual >= 4 && inner.count() > outer.count() * FEWEST_STEPS && self.body(inner).is_usual(inner)
        })
    }

    fn is_part_of_a_pass(body: &Body, rest: &Rest) -> bool {
        let is_all_forward = body.roles.has_any(FORWARD) && !body.roles.has_any(OUTSIDE | LOSS | BACKWARD | OPTIMIZER);
        body.is_one_pass || (is_all_forward && rest.roles.has_any(FORWARD)) || rest.shares_its_line
    }

    /// As a scan's are, in JAX.
    fn is_compiled_loop(&self, body: &Body) -> bool {
        let goes_on = |it: &&Range<usize>| {
            self.calls.get(it.end).is_some_and(|next| self.cast.are_compiled_together(&self.calls[it.start], next))
        };
        body.iterations.iter().filter(goes_on).count() * 2 > body.iterations.len()
    }

    /// Programs compile a model whole, so such an iteration is no layer.
    fn is_one_compiled_call(&self, body: &Body) -> bool {
        let is_one =
            |it: &&Range<usize>| self.cast.are_compiled_together(&self.calls[it.start], &self.calls[it.end - 1]);
        body.iterations.iter().filter(is_one).count() * 2 > body.iterations.len()
    }

    /// A model that is nothing but like layers makes the same calls from one pass to the next as within one.
    fn is_in_one_submodule(&self, body: &Body) -> bool {
        let calls = body.iterations.iter().flat_map(|iteration| &self.calls[iteration.clone()]);
        let mut callers = calls.filter_map(|call| self.cast.submodule(call));
        callers.next().is_some_and(|first| first.is_some() && callers.all(|next| next == first))
    }

    /// Whether it has what no layer has.
    fn is_whole(&self, level: usize, body: &Body) -> bool {
        let roles = body.roles;
        // Some layers sync, so a sync counts only where stacks show that the loop is outside the model.
        roles.has_any(LOSS | OPTIMIZER | GRAPH)
            || (roles.has_any(LOOKUP) && roles.has_any(CHOICE))
            || (roles.has_any(WAIT) && (roles.has_any(OUTSIDE) || !roles.has_any(MATRIX)))
            || (roles.has_any(MATRIX) && self.has_layers(level))
    }

    /// A few updates from different lines, as a GAN's are, make one step. So do two or three parts of unlike length.
    fn are_unlike_parts(&self, outer: &Level, outer_body: &Body, inner: &Level) -> bool {
        let calls = outer_body.iterations.iter().flat_map(|iteration| &self.calls[iteration.clone()]);
        let updates = calls.filter(|call| self.cast.of(call).has_any(OPTIMIZER));
        let lines: FxHashSet<_> = updates.filter_map(|call| self.cast.users_line(call)).collect();
        // Where the stacks show one optimizer, it takes more than other kernels for other shapes.
        let slack = (inner.usual / if lines.is_empty() { 50 } else { 10 }).max(1);
        let marks = inner.marks(self.tokens);
        let alike = marks.windows(2).filter(|ends| (ends[1] - ends[0]).abs_diff(inner.usual) <= slack).count();
        let parts = (outer.usual + inner.usual / 2) / inner.usual;
        outer.has_even_lengths()
            && ((lines.len() > 1 && parts <= MOST_UPDATES) || (parts <= 3 && alike * 5 <= marks.len() * 3))
    }

    /// What a program does `if step % n == 0` comes after the very first step. The end of a loop around them would not.
    fn is_periodic_action(&self, outer: &Level, inner: &Level) -> bool {
        let (actions, steps) = (outer.first_openings(), inner.marks(self.tokens));
        let [first, second] = [0, 1].map(|nth| steps.partition_point(|&step| step <= actions[nth]));
        inner.span().start > 0 && first == 1 && second > 2 && !self.cast.of(&self.calls[actions[0]]).has_any(INPUT)
    }

    fn holds_steps(&self, (outer, outer_body): (usize, &Body), (inner, body): (usize, &Body)) -> bool {
        let (outer_level, inner_level) = (&self.levels[outer], &self.levels[inner]);
        let rest = self.rest(body, &outer_body.iterations);
        let per_outer = (outer_level.usual as f64 / inner_level.usual as f64).round() as usize;
        if Self::is_part_of_a_pass(body, &rest) || self.are_unlike_parts(outer_level, outer_body, inner_level) {
            return false;
        }
        // An encoder before its heads, or a rollout before its updates. Unlike a validation, it gives the host nothing.
        // Kernels that change with the shapes take the place of others, and add no calls.
        let inner_calls =
            inner_level.usual * (inner_level.count() as f64 / outer_level.count() as f64).round() as usize;
        let added = outer_level.usual.saturating_sub(inner_calls);
        let has_own_work = rest.gpu_percent >= OWN_WORK_PERCENT
            && rest.kernels <= 2 * added
            && !rest.roles.has_any(WAIT | LOSS | VALIDATES);
        let decodes = body.roles.has_any(GENERATES) || (body.roles.has_any(LOOKUP) && body.roles.has_any(CHOICE));
        // A program sees nothing of a loop inside a compiled call, so the calls are its steps if they repeat at all.
        let is_part = (has_own_work && !decodes && outer_level.count() > per_outer)
            || (self.is_compiled_loop(body) && outer_level.count() >= FEWEST_STEPS);
        if is_part && outer_level.has_even_lengths() {
            return false;
        }
        if outer_body.roles.has_any(OPTIMIZER) {
            return body.roles.has_any(OPTIMIZER);
        }
        // A residual or a progress line only looks at what the inner iterations have done, and gives them no input.
        let most_kernels = if rest.roles.has_any(REDUCTION) { MOST_OBSERVING_KERNELS } else { 2 };
        let has_input = rest.roles.has_any(INPUT) || (rest.roles.has_any(COPY) && !rest.roles.has_any(REDUCTION));
        let only_observes =
            !has_input && (rest.kernels == 0 || (rest.roles.has_any(WAIT) && rest.kernels <= most_kernels));
        // Results that are read one by one, or uploads of a batch's parts.
        let only_transfers = !body.roles.has_any(KERNEL | GRAPH) && rest.kernels > 0;
        let only_reads = body.roles.has_any(WAIT)
            && !body.roles.has_any(MATRIX | GRAPH | LOSS | LOOKUP)
            && rest.gpu_percent >= OWN_WORK_PERCENT;
        // A few passes over one input, as in an attack or an ensemble, whose result only the outer loop takes.
        let shares_input = has_input
            && !body.roles.has_any(WAIT | INPUT)
            && !decodes
            && per_outer <= MOST_UPDATES.min(outer_level.count());
        let is_part = only_transfers || only_reads || (shares_input && outer_level.has_even_lengths());
        if is_part && outer_level.count() >= FEWEST_STEPS {
            return false;
        }
        // A model has fewer layers than a run has steps, and a solver checks less often than it iterates.
        let is_many = per_outer > outer_level.count() || self.is_periodic_action(outer_level, inner_level);
        // Kernels that libraries choose by shape can seem to form a loop, which has no call of its own.
        let goes_on_forward = rest.roles.has_any(FORWARD) && outer_level.usual != per_outer * inner_level.usual;
        match body.roles {
            _ if self.is_whole(inner, body) || !outer_level.has_even_lengths() => true,
            roles if roles.has_any(FORWARD) => !goes_on_forward && (roles.has_any(OUTSIDE) || is_many),
            roles if roles.has_any(MATRIX) => {
                let is_checked = rest.roles.has_any(DOWNLOAD) && self.is_one_compiled_call(body);
                roles.has_any(OUTSIDE) && only_observes && (is_many || is_checked)
            }
            // A bare sync is how a program ends a step, unless it times a few long rounds.
            _ => only_observes && (is_many || rest.kernels > 0 || rest.roles.has_any(DOWNLOAD)),
        }
    }

    /// The next level in. An optimizer's steps count even where long validations make them the lesser part.
    fn inner_of(&self, outer: usize, body: &Body) -> Option<(usize, Body)> {
        let filling = self.filling(outer);
        let is_long = |&inner: &usize| self.levels[inner].count() > self.levels[outer].count().pow(2);
        let others = (outer + 1..filling.unwrap_or(self.levels.len())).filter(|&inner| self.is_inside(inner, outer));
        let mut others = others.filter(is_long).take_while(|_| body.roles.has_any(OPTIMIZER));
        let with_body = |inner: usize| (inner, self.body(&self.levels[inner]));
        let trains = |(_, body): &(usize, Body)| body.roles.has_any(OPTIMIZER) && !body.is_one_pass;
        others.find_map(|inner| Some(with_body(inner)).filter(trains)).or_else(|| filling.map(with_body))
    }

    /// The outermost loop that spans most of what any does.
    fn root(&self) -> Option<usize> {
        let is_loop =
            |level: &&Level| level.has_even_lengths() || level.covered * 100 >= level.span().len() * LOOP_SHARE_PERCENT;
        let widest = self.levels.iter().filter(is_loop).map(|level| level.span().len()).max()?;
        self.levels.iter().position(|level| is_loop(&level) && level.span().len() * 3 >= widest * 2)
    }

    pub fn choose(&self) -> Option<Choice> {
        let (mut level, mut is_root) = (self.root()?, true);
        let mut body = self.body(&self.levels[level]);
        let after = self.levels[level].span().end..self.calls.len();
        let is_layer = Self::is_part_of_a_pass(&body, &self.rest(&body, std::slice::from_ref(&after)));
        while let Some((inner, inner_body)) = self.inner_of(level, &body)
            && self.holds_steps((level, &body), (inner, &inner_body))
        {
            (is_root, level, body) = (false, inner, inner_body);
        }
        let roles = body.roles;
        // What happens twice may be a warm-up and a run, unless each time ends with an optimizer's step.
        (self.levels[level].count() >= FEWEST_STEPS || roles.has_any(OPTIMIZER)).then_some(())?;
        let has_no_stacks = roles.has_any(MATRIX) && !roles.has_any(FORWARD | OUTSIDE);
        let may_be_layer = (has_no_stacks || self.is_in_one_submodule(&body)) && !self.is_whole(level, &body);
        (!(is_root && is_layer)).then_some(Choice { level, roles, is_certain: !may_be_layer })
    }
}
