//! Mistakes with views that show before the kernel runs.

use mgpu_artifact::{Facts, FaultDimension};
use mgpu_dialect::{
    Diagnostic,
    ir::{Op, Value},
    ops::{Address, Alloc, Arith, For, If, Kind, Upstream},
};
use mgpu_layout::{Arithmetic, Witness};

use super::{Merged, Merger};
use crate::{analysis::is_argument, analysis::name_of, ints::Int};

/// What an overlay or a peer is made of, and what a peer is used for. Helpers hide this from the verifier.
pub(super) fn check_buffer<'m>(op: Op<'m>, kind: Kind<'m>) -> Result<(), Diagnostic> {
    if op.get_operand(0).is_some_and(|buffer| buffer.defining_op().and_then(Alloc::of).is_none()) {
        return Err(op.error(format!("`{}` takes a whole `mgpu.alloc`, and no view of one", op.name())));
    }
    if let Some(under) = op.get_operand(0).and_then(|buffer| buffer.defining_op()).map(Alloc)
        && under.private() != Alloc::of(op).is_some_and(Alloc::private)
    {
        return Err(op.error("a private buffer has no peers, and shares its memory only with private ones"));
    }
    let mut views = Vec::from_iter(matches!(kind, Kind::Peer(_)).then(|| op.result(0)));
    while let Some(view) = views.pop() {
        for (user, _) in view.uses() {
            match Kind::of(user) {
                Kind::Index(_) | Kind::View(_) | Kind::Upstream(Upstream::TransposeRef | Upstream::CastRef) => {
                    views.push(user.result(0))
                }
                Kind::Load(_) | Kind::Store(_) | Kind::Atomic(_) if view.element().stored_bits() >= 8 => {}
                Kind::Copy(_) | Kind::Upstream(Upstream::Dim) => {}
                _ => {
                    return Err(user.error(format!(
                        "`{}` cannot take a peer's buffer, of which whole bytes can only be loaded, stored and updated",
                        user.name()
                    )));
                }
            }
        }
    }
    Ok(())
}

impl<'m> Merger<'_, 'm> {
    pub(super) fn refuse_certain_fault(
        &self,
        op: Op<'m>,
        Merged { root, chain, .. }: &Merged<'m>,
        guarded: bool,
    ) -> Result<(), Diagnostic> {
        let (ints, indexer) = (&self.ints, &chain.indexer);
        let plain = indexer.dims.iter().filter(|dim| dim.positions.is_none());
        let overhangs =
            !guarded && ints.and(indexer.present, ints.all(plain.map(|dim| dim.is_whole(ints)))) == 0.into();
        // Under facts a fault is certain only for some arguments, and must be reported as in every other variant.
        let certain = (overhangs || indexer.misplaced.is == 1.into()) && self.kernel.facts() == Facts::default();
        if !certain || !self.always_runs(op) {
            return Ok(());
        }
        let show = |int| ints.constant(int).map_or("?".into(), |value| value.to_string());
        let is_misplaced = indexer.misplaced.is == 1.into();
        let Witness { index, extent, dimension } =
            if is_misplaced { indexer.misplaced.witness } else { chain.with_witness(ints).outside };
        let (message, help) = if !is_misplaced {
            let message = format!("index {} is outside the extent {}", show(index), show(extent));
            (message, "elements outside need a mask, a fill on `mgpu.load` or `clip` on `mgpu.store`")
        } else {
            let (index, extent) = (show(index), show(extent));
            match indexer.misplaced.tile {
                Int::Constant(0) => (
                    format!("a reshape cannot keep {index} of {extent} elements inside"),
                    "reshape first, and take the overhanging view afterwards",
                ),
                tile => (
                    format!("tile {index}, of {} elements, does not start within the extent {extent}", show(tile)),
                    "a tile number counts tiles, not elements",
                ),
            }
        };
        let root = root.defining_op().and_then(Address::of).map_or(*root, Address::source);
        let is_named = is_argument(root) || root.defining_op().and_then(Alloc::of).is_some();
        let dimension = ints.constant(dimension).and_then(FaultDimension::from_code).filter(|_| is_named);
        let place = dimension.map(|dimension| format!(" ({})", dimension.of(&name_of(root)))).unwrap_or_default();
        Err(op.error(format!("out of bounds: {message}{place}")).help(help))
    }

    fn always_runs(&self, op: Op<'m>) -> bool {
        let constant = |value| self.intervals.borrow().get(value).constant();
        let mut inner = op;
        op.ancestors().take_while(|&outer| outer != self.kernel.0).all(|outer| {
            let in_first_region = std::mem::replace(&mut inner, outer).block() == Some(outer.body());
            match Kind::of(outer) {
                Kind::Upstream(Upstream::For) => {
                    matches!(For(outer).bounds().map(constant), [Some(low @ 0..), Some(high), Some(1..)] if low < high)
                }
                Kind::Upstream(Upstream::If) => constant(If(outer).condition()) == Some(in_first_region.into()),
                Kind::Upstream(Upstream::While | Upstream::ExecuteRegion) | Kind::Inline(_) => in_first_region,
                Kind::EachWarp(_) => true,
                _ => false,
            }
        })
    }

    pub(super) fn warn_of_offset_as_tile_number(&self, op: Op<'m>, number: Value<'m>, extent: i64) {
        let is_cast = |op: &Op<'m>| {
            matches!(Arith::of(*op), Some(Arith::IndexCast | Arith::IndexCastUI | Arith::ExtSI | Arith::ExtUI))
        };
        let source =
            std::iter::successors(number.defining_op(), |op| is_cast(op).then(|| op.operand(0).defining_op())?).last();
        let scaled = source.is_some_and(|source| match Arith::of(source) {
            Some(Arith::MulI) => source.operands().iter().any(|factor| factor.as_integer() == Some(extent)),
            Some(Arith::ShlI) => {
                extent.count_ones() == 1 && source.operand(1).as_integer() == Some(extent.ilog2().into())
            }
            _ => false,
        });
        if scaled && extent > 1 && self.ints.lift(number).as_value().is_some() {
            let warning = op.warning(format!("this tile number is a product with the tile's extent, {extent}"));
            self.editor
                .report(warning.help("a tile number counts tiles: drop the factor, or use `slice` for an offset"));
        }
    }
}
