//! Reads the GPU's log of sightings, hands each to the model of origins, and words its verdicts.

use std::sync::atomic::{Ordering, fence};

use super::{Found, Nans, Operation, Role};
use crate::format::keys::error;
use crate::grouped;
use crate::inject::check::errors::{During, Error, Location};
use crate::inject::check::launches::{Site, site_of};
use crate::inject::check::model::layout::{INPUT_SHIFT, IS_INFINITE, IS_NAN, SIGHTINGS, Sighting};
use crate::inject::check::model::origins::{Causes, How, MOST_OVERFLOWS, Origins, Verdict, Work};
use crate::inject::check::model::tensor::{Element, Tensor};
use crate::inject::check::{Checker, State, wording};
use crate::inject::recorder::stacks::Stack;

const KINDS: u32 = IS_NAN | IS_INFINITE;

impl Operation {
    fn found(&self, tensor: &Tensor, sighting: &Sighting) -> Found {
        // A graph that holds a whole step is launched once for each.
        let replay = self.sightings.div_ceil(self.scanned.len() as u64);
        let replay =
            if self.is_in_graph { format!(", in launch {} of its graph", grouped(replay)) } else { String::new() };
        let during = During { step: self.moment.during.step.filter(|_| !self.is_in_graph), ..self.moment.during };
        let first = tensor.index_at(sighting.first).filter(|_| tensor.elements() > 1);
        let extent = match (first, sighting.count) {
            (None, _) => replay,
            (Some(index), 1) => format!(", at {index:?}{replay}"),
            (Some(index), count) => {
                format!(", where {} elements from {index:?} on are not finite{replay}", grouped(count))
            }
        };
        Found {
            location: Location { kernel: self.kernel, stack: self.stack, during, ..Location::default() },
            tensor: tensor.name(),
            extent,
            is_from_host: self.role == Role::Uploads,
        }
    }

    fn follow(&self, sighting: &Sighting, origins: &mut Origins<Found>) {
        let Some(tensor) = self.scanned.get(sighting.index as usize) else { return };
        let work = Work { is_half: tensor.element == Element::Float16, ..self.moment.work };
        let (span, kinds) = (tensor.span(), sighting.kinds & KINDS);
        let found = || self.found(tensor, sighting);
        if self.role != Role::ChecksScale {
            origins.work_met(kinds, work, self.moment.during.step.unwrap_or(0), self.moment.is_in_optimizer);
        }
        match self.role {
            Role::ChecksScale => origins.scaler_read(span, kinds, found),
            Role::UpdatesScale => origins.scaler_updated(),
            // What lies in a tensor's gaps has not been looked at.
            _ if kinds == 0 && span.end - span.start > tensor.elements() * tensor.element.bytes() => {}
            _ if kinds == 0 => origins.clear(&span),
            Role::Reads => origins.read(work, span, kinds, false, found),
            Role::Downloads => origins.read(work, span, kinds, tensor.elements() == 1, found),
            Role::Writes | Role::Uploads => {
                let (searched, others) = self.inputs.split_at(self.searched);
                let mut inputs = origins.causes(self.inputs.iter().map(Tensor::span));
                // The search of the inputs overrules what is remembered of their addresses.
                if kinds & IS_NAN != 0 {
                    let (read, known) =
                        (sighting.kinds >> INPUT_SHIFT, origins.causes(others.iter().map(Tensor::span)));
                    let source = searched.get(sighting.cause as usize).filter(|_| read & IS_NAN != 0);
                    inputs.nan = origins.causes(source.iter().map(|source| source.span())).nan;
                    let unseen = || Found { tensor: source.unwrap_or(tensor).name(), extent: String::new(), ..found() };
                    let Causes { nan, infinity } = Origins::confirmed(inputs, read, work, unseen);
                    inputs = Causes { nan: nan.or(known.nan), infinity: infinity.or(known.infinity) };
                }
                origins.wrote(work, span, kinds, inputs, found);
            }
        }
    }
}

impl Nans {
    fn follow_scan(&mut self, sighting: &Sighting) {
        let Some(operation) = self.operations.get_mut(&sighting.work) else { return };
        operation.sightings += 1;
        operation.follow(sighting, &mut self.origins);
        if !operation.is_in_graph && operation.sightings == operation.scanned.len() as u64 {
            self.operations.remove(&sighting.work);
        }
    }

    fn follow_store(&mut self, sighting: &Sighting, site: &Site) {
        let launch = self.launches.binary_search_by_key(&(sighting.work as u32), |launch| launch.0);
        let moment = launch.map(|at| self.launches[at].1).unwrap_or_default();
        let element = Element::numbered(sighting.index).unwrap_or(Element::Float32);
        let work = Work { is_half: element == Element::Float16, ..moment.work };
        if moment.is_in_optimizer {
            self.origins.work_met(sighting.kinds & KINDS, work, moment.during.step.unwrap_or(0), true);
        }
        let found = || {
            let stack = if moment.forward_stack != 0 {
                Stack { python: moment.forward_stack, native: 0 }
            } else {
                site.place.stack
            };
            let location = site.at(sighting.pc, sighting.block, site.thread_index(sighting.thread));
            let [elements, first] = [sighting.end, sighting.first].map(|to| (to - sighting.start) / element.bytes());
            // A graph's kernel knows no more of a tensor than its type.
            let has_bounds = sighting.count != 0;
            Found {
                location: Location { stack, during: moment.during, ..location },
                tensor: if has_bounds { format!("{}[{elements}]", element.name()) } else { element.name().to_owned() },
                extent: if has_bounds { format!(", at [{first}]") } else { String::new() },
                is_from_host: false,
            }
        };
        let known = self.origins.causes(std::iter::once(sighting.cause..sighting.cause + 1));
        let inputs = Origins::confirmed(known, sighting.kinds >> INPUT_SHIFT, work, found);
        // Its NaNs and its infinities are logged apart.
        let range = sighting.start..sighting.end;
        let has_nan = self.origins.causes([range.clone()].into_iter()).nan.is_some();
        if sighting.kinds & IS_NAN != 0 || !has_nan || self.latest_store != (sighting.work, sighting.start) {
            self.origins.wrote(work, range, sighting.kinds & KINDS, inputs, found);
        }
        self.latest_store = (sighting.work, sighting.start);
    }
}

impl Checker {
    fn word(&self, Verdict { origin, effect, outlasts_scaler }: Verdict<Found>) -> Error {
        let Found { tensor, extent, is_from_host, location } = &origin.place;
        let is_patched = location.block_and_thread.is_some();
        let subject = if is_patched { "The kernel" } else { "The operator" };
        let mut message = match origin.how {
            How::Nan if *is_from_host => format!("A NaN comes from the host into a {tensor} tensor{extent}"),
            // What it reads from memory of no known type cannot be judged.
            How::Nan if is_patched => {
                format!("The kernel stores a NaN, and was not seen to read one. It is in a {tensor} tensor{extent}")
            }
            How::Nan => format!("The operator makes a NaN from finite inputs, in a {tensor} tensor{extent}"),
            How::NanFromInfinity => format!(
                "{subject} makes a NaN from infinities in its input, as a softmax does of a row that is wholly masked. \
                 It is in a {tensor} tensor{extent}"
            ),
            How::Infinity => format!("{subject} makes an infinity, in a {tensor} tensor{extent}"),
            How::Unseen => format!(
                "{subject} is the first to read a NaN, in a {tensor} tensor{extent}. Its origin is unknown: nothing wrote \
                 that memory, or another process or an unchecked kernel did"
            ),
        };
        if outlasts_scaler {
            message += &format!(
                ". The loss scaler has skipped {MOST_OVERFLOWS} steps in a row, so its scale is not the cause"
            );
        }
        let place = |found: &Found| {
            let during = During { tensor: self.recorder.intern(&found.tensor), ..found.location.during };
            Location { during, ..found.location }
        };
        let found = Error::new(error::NAN, message, place(&origin.place));
        effect.iter().fold(found, |found, effect| found.with(error::EFFECT, place(effect)))
    }

    pub(in crate::inject::check) fn read_logs(&self, state: &mut State) {
        for context in state.contexts.values_mut().filter(|context| context.log != 0) {
            loop {
                let next = (context.log as *const Sighting).wrapping_add(context.logged as usize % SIGHTINGS);
                // SAFETY: the log lives as long as its context, and the GPU writes `number` last.
                let sighting = unsafe {
                    if (&raw const (*next).number).read_volatile() <= context.logged {
                        break;
                    }
                    fence(Ordering::Acquire);
                    next.read_volatile()
                };
                if std::mem::replace(&mut context.logged, sighting.number) + 1 != sighting.number {
                    state.errors.not_modelled(wording::LOG_OVERRUN, "");
                }
                match sighting.site.checked_sub(1) {
                    Some(id) => {
                        site_of(&state.sites, id, sighting.pc).inspect(|site| state.nans.follow_store(&sighting, site));
                    }
                    None => state.nans.follow_scan(&sighting),
                }
            }
        }
        self.report_nans(state, false);
    }

    pub(in crate::inject::check) fn report_nans(&self, state: &mut State, is_last: bool) {
        if is_last {
            state.nans.origins.end(self.step());
        }
        for verdict in std::mem::take(&mut state.nans.origins.verdicts) {
            state.errors.add_from_host(self.word(verdict));
        }
    }
}
