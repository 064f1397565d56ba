//! The model of a run that is seen a piece at a time. Like operations are kept as one, so it stays small.

use gpuwhy_trace::format::Text;
use rustc_hash::FxHashMap;

use super::{Model, Operation, Signature};
use crate::base::peaks::Peaks;
use crate::index::long_events::NeedsWhole;
use crate::index::operators::{Module, Operators, Phase};
use crate::index::scope::Scope;

/// The signature, the module, the phase, the address of the peaks, and whether it beat its floor, which then is its time.
type Key = (usize, Option<Module>, Phase, Option<usize>, bool);

/// Its names and modules are those of one excerpt of the run, its home.
struct Folded<'a> {
    model: Model<'a>,
    home: &'a Scope<'a>,
    modules: FxHashMap<Vec<&'a str>, Module>,
    /// By their description.
    signatures: FxHashMap<String, usize>,
    operations: FxHashMap<Key, usize>,
}

fn path<'a>(operators: Operators<'_, 'a>, module: Module) -> Vec<&'a str> {
    operators.with_callers(Some(module)).map(|it| operators.instance(it)).collect()
}

impl<'a> Model<'a> {
    /// Of all the selected work. That of a long run does not know which work an operation has.
    pub fn of_all(scope: &'a Scope<'a>) -> Result<Self, NeedsWhole> {
        if scope.long.is_none() {
            return Ok(Model::of(scope, scope.work()));
        }
        let (mut folded, mut fits) = (Folded::new(scope), true);
        scope.each_piece(|piece| fits = fits && folded.add(piece).is_some());
        fits.then_some(folded.model).ok_or(NeedsWhole)
    }
}

impl<'a> Folded<'a> {
    fn new(home: &'a Scope<'a>) -> Self {
        let operators = home.indexes.operators();
        let modules = operators.modules().map(|module| (path(operators, module), module)).collect();
        Folded {
            model: Model::default(),
            home,
            modules,
            signatures: Default::default(),
            operations: Default::default(),
        }
    }

    fn signature(&mut self, of_piece: &Signature) -> Option<usize> {
        let description = format!("{of_piece:?}");
        if let Some(&known) = self.signatures.get(&description) {
            return Some(known);
        }
        let texts = &self.home.trace.texts;
        let operator = match of_piece.operator {
            super::UNKNOWN => super::UNKNOWN,
            name => {
                // XLA's operators are parts of longer names.
                let part = |text: &'a str| Some(&text[text.find(name)?..][..name.len()]);
                texts
                    .find(name)
                    .map(|text| &texts[text])
                    .or_else(|| (0..texts.count() as u32).find_map(|at| part(&texts[Text(at)])))?
            }
        };
        let Signature { family, shapes, cost, arithmetic, .. } = of_piece.clone();
        self.model.signatures.push(Signature { operator, family, shapes, cost, arithmetic });
        Some(*self.signatures.entry(description).or_insert(self.model.signatures.len() - 1))
    }

    /// Adds the operations whose first work is in the piece's share. `None` if the home lacks one's module.
    fn add(&mut self, piece: &Scope) -> Option<()> {
        let model = Model::of(piece, piece.work());
        let mut signatures = vec![None; model.signatures.len()];
        let operators = piece.indexes.operators();
        let modules: FxHashMap<Module, Option<Module>> =
            operators.modules().map(|it| (it, self.modules.get(&path(operators, it)).copied())).collect();
        // Operations are numbered by their first work.
        let mut next = 0;
        for (nth, work) in piece.work().enumerate() {
            let Some(operation) = model.operations.get(next).filter(|_| model.of_work(nth) == Some(next)) else {
                continue;
            };
            next += 1;
            if !piece.share.contains(&work.start_ns) {
                continue;
            }
            let module = operation.module.map_or(Some(None), |it| modules[&it].map(Some))?;
            let has_beaten = model.floor_ns(operation).is_some_and(|(floor_ns, _)| floor_ns >= operation.gpu_ns as f64);
            let known = &mut signatures[operation.signature];
            let signature = *known.insert(known.or_else(|| self.signature(model.signature(operation)))?);
            let peaks = operation.peaks.map(|peaks: &Peaks| std::ptr::from_ref(peaks).addr());
            let all = &mut self.model.operations;
            let place =
                *self.operations.entry((signature, module, operation.phase, peaks, has_beaten)).or_insert_with(|| {
                    all.push(Operation { signature, module, count: 0, gpu_ns: 0, ..*operation });
                    all.len() - 1
                });
            (all[place].count, all[place].gpu_ns) =
                (all[place].count + 1, all[place].gpu_ns.saturating_add(operation.gpu_ns));
        }
        Some(())
    }
}
