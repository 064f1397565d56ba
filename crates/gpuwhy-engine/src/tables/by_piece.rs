//! A table with a row for each event, which in a long run is made a piece at a time.

use std::ops::Range;

use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_trace::Trace;
use serde_json::Value;

use crate::rows::Rows;

self_cell::self_cell!(
    struct Piece {
        owner: Trace,
        #[covariant]
        dependent: Scope,
    }
);

type Cells<'a> = Box<dyn Iterator<Item = Vec<Value>> + 'a>;

self_cell::self_cell!(
    struct PieceRows {
        owner: Piece,
        #[covariant]
        dependent: Cells,
    }
);

/// `rows` gives those of a scope's share.
pub fn by_piece<'a>(scope: &'a Scope<'a>, rows: impl for<'p> Fn(&'p Scope<'p>) -> Rows<'p> + 'a) -> Rows<'a> {
    let of_home = rows(scope);
    let Some(long) = &scope.long else { return of_home };
    let of_piece = move |share: Range<i64>| {
        let trace = long.unless_failed(long.pieces().excerpt([share.clone()]))?;
        let piece = Piece::new(trace, |trace| Scope::of_piece(trace, share));
        let mut rows = PieceRows::new(piece, |piece| rows(piece.borrow_dependent()).cells);
        Some(std::iter::from_fn(move || rows.with_dependent_mut(|_, cells| cells.next())))
    };
    Rows { cells: Box::new(long.pieces().shares.into_iter().map_while(of_piece).flatten()), ..of_home }
}
