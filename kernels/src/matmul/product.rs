//! Plans the launches of a product: copies of its factors, the product itself, and the merge of its parts.

use mgpu::Scalar;
use mgpu::builder::Builder;

use super::Config;
use super::cost::Problem;
use super::epilogue::Formula;
use super::factor::{Factor, Path};
use super::operands::{Operands, Role};
use super::split::Parts;
use super::step::Kind;
use super::strategy::Strategy;
use super::{few_rows, merge};
use crate::Error;
use crate::arena::Arena;
use crate::error::require;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::{ArrayType, View};

/// `operands` are [aligned](super::batch::Shapes::align), and `numbers` are the scales that are no arrays.
pub(super) fn plan(
    request: &mut Request<'_>,
    kind: Kind,
    mut operands: Operands<View>,
    numbers: &[Scalar],
) -> Result<(), Error> {
    let (problem, mut arena) = (problem(request, kind, &operands), Arena::of(request)?);
    request.check_overlaps(&Vec::from_iter(operands.iter().map(|(_, view)| view)))?;
    if few_rows::suits(request, &problem) {
        return few_rows::plan(request, &problem, &operands);
    }
    let Strategy { config, repacks, split, blocks } = Strategy::choose(request, &problem, &arena)?;
    let tiles = problem.cluster_tiles(&config);
    require!(tiles <= i32::MAX.into(), "`out` has {tiles} tiles; expected fewer than 2^31");
    if tiles == 0 {
        return Ok(());
    }
    for (role, side) in [(Role::A, 0), (Role::B, 1), (Role::Gate, 1)] {
        let Some(view) = operands.get(role).filter(|_| repacks[side]) else { continue };
        let factor = factor(kind, &view, side);
        if factor.path != Path::Direct {
            operands[role] = factor.repack(view, side, &mut arena, request)?;
        }
    }

    let (formula, mut views) = Formula::of(request, kind, &operands, numbers, |_| true);
    let Some(split) = split else {
        return request.launch(Product { formula, config, parts: None }, [blocks, 1, 1], views, numbers);
    };
    let is_late = |role| !matches!(role, Role::A | Role::B | Role::WeightScales);
    let (finish, finish_views) = Formula::of(request, kind, &operands, numbers, is_late);
    let footprint = problem.footprint;
    let partials =
        arena.take(request, footprint.sum(), &split.extents(config.cluster, footprint.sums(), config.tile()));
    views.push(partials);
    let recipe = Product { formula, config, parts: Some((partials.ty(), split.rounds > 0)) };
    request.launch(recipe, [blocks, 1, 1], views, &[numbers, &split.scalars()].concat())?;
    merge::plan(request, (finish, finish_views, numbers), config, &split, partials)
}

fn factor(kind: Kind, view: &View, side: usize) -> Factor {
    // The tensor cores transpose only 16-bit factors. Weights of four bits go through registers in any case.
    Factor::of(view, side, view.element.bits() == 8 && kind.group_size().is_none())
}

fn problem(request: &Request<'_>, kind: Kind, operands: &Operands<View>) -> Problem {
    let (a, out) = (operands[Role::A], operands[Role::Out]);
    let (batch, &[m, n]) = out.extents().split_last_chunk().expect("a matrix");
    // Only the kernel sees the groups, so they count as a batch of equal ones.
    let groups = operands.get(Role::Ends).map_or(1, |ends| ends.dim(0).0.clamp(1, m.max(1)));
    let second = factor(kind, &operands[Role::B], 1);
    let second = operands.get(Role::Gate).map_or(second, |gate| second.and(factor(kind, &gate, 1)));
    let follows_k = |role, back| operands.get(role).is_some_and(|scale: View| scale.dim(scale.rank() - back).0 != 1);
    let changes = |view: View| [2, 1].map(|back| view.strides().iter().nth_back(back - 1).is_some_and(|&it| it != 0));
    Problem {
        kind,
        footprint: kind.footprint(&operands.map(|_, view| (view.element, changes(view)))),
        batch: groups * batch.iter().product::<i64>(),
        extents: [tiles(m, groups), n, a.dim(a.rank() - 1).0],
        factors: [factor(kind, &a, 0), second],
        stores_by_tma: Factor::of(&out, 0, false).path <= Path::Straddling,
        scales_steps: follows_k(Role::ScaleA, 1) || follows_k(Role::ScaleB, 2),
        multiprocessors: request.multiprocessors(),
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Product {
    formula: Formula,
    config: Config,
    /// If it is split: the partial sums, and whether some tiles are whole.
    parts: Option<(ArrayType, bool)>,
}

impl Recipe for Product {
    fn build(&self) -> Builder {
        let b = self.config.builder("matmul");
        let product = self.formula.declare_arrays(&b);
        let partials = self.parts.map(|(ty, has_whole_tiles)| (ty.declare(&b), has_whole_tiles));
        let epilogue = self.formula.epilogue(product);
        let parts = partials.map(|(partials, has_whole_tiles)| Parts::declare(partials, has_whole_tiles));
        // These blocks leave no room beside them, so those of the merge would crowd onto the first free
        // multiprocessors. With the wait alone, it starts when all have ended.
        if parts.is_some()
            && self.config.early_launch
            && self.config.consumers > 1
            && self.config.target.limits().sm90_instructions
        {
            b.await_previous_kernel();
        }
        product.write(&self.config, parts, |tile| epilogue.begin(tile));
        b
    }
}
