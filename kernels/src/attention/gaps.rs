//! One launch checks the starts of packed sequences, and fills the results of the tokens that belong to none.

use mgpu::builder::*;

use super::Arrays;
use super::sequence::Sequences;
use crate::Error;
use crate::clear::Filling;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{block_kernel, tiles};
use crate::view::{ArrayType, UNIT, View};

#[derive(PartialEq, Eq, Hash)]
struct Gaps {
    /// `q`, `k` and their starts.
    arrays: [ArrayType; 4],
    /// Each with its side.
    fillings: Vec<(Filling, usize)>,
}

/// `results` are arranged as `arrays` are, and each comes with its side. One without a width is a log-sum-exp.
pub(super) fn plan(request: &mut Request<'_>, arrays: &Arrays, results: &[(View, usize)]) -> Result<(), Error> {
    let Some([q_starts, k_starts]) = arrays.starts else { return Ok(()) };
    let (given, mut fillings) = ([arrays.q, arrays.k, q_starts, k_starts], Vec::new());
    let (mut views, mut blocks) = (Vec::from(given), tiles(q_starts.dim(0).0, 1024));
    for &(view, side) in results.iter().filter(|(view, _)| !view.as_arg().is_empty()) {
        let is_lse = view.rank() == 3;
        let by_token =
            view.with_dims(if is_lse { [view.dim(2), UNIT, view.dim(1)] } else { [2, 1, 3].map(|it| view.dim(it)) });
        fillings.push((Filling::of(&by_token, true, is_lse), side));
        views.push(by_token);
        blocks = blocks.max(Filling::blocks(request, view.dim(2).0));
    }
    request.launch(Gaps { arrays: given.each_ref().map(View::ty), fillings }, [blocks, 1, 1], views, &[])
}

impl Recipe for Gaps {
    fn build(&self) -> Builder {
        let b = block_kernel("fill_gaps", 1);
        let [q, k, q_starts, k_starts] = self.arrays.map(|ty| ty.declare(&b));
        let starts = [q_starts, k_starts];
        Sequences { tokens: [q.extent(2), k.extent(2)], starts: Some(starts) }.check_starts();
        self.fillings.iter().for_each(|(filling, side)| filling.write(starts[*side]));
        b
    }
}
