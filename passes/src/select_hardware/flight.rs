//! Nothing may look at an accumulator while the tensor cores still write it.

use mgpu_dialect::{
    Diagnostic, Function,
    ops::{Kind, Wgmma, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn check_accumulators(kernel: Function<'_>) -> Result<(), Diagnostic> {
    let ops = kernel.0.descendants();
    let mut carried = FxHashMap::default();
    for join in ops.iter().flat_map(|&op| joins(op)) {
        carried.extend(join.sources.iter().map(|&source| (source, join.targets.clone())));
    }
    let mut seen = FxHashSet::default();
    for Wgmma(start) in ops.into_iter().filter_map(Wgmma::of) {
        let mut flying = vec![start.result(0)];
        while let Some(value) = flying.pop() {
            for (user, position) in value.uses().into_iter().filter(|&used| seen.insert(used)) {
                match (Kind::of(user), carried.get(&(user, position))) {
                    (_, Some(targets)) => flying.extend(targets),
                    (Kind::WgmmaWait(_), _) => {}
                    (Kind::Wgmma(_), _) if position == 2 => {}
                    _ => {
                        let error =
                            user.error(format!("`{}` uses an accumulator that is still in flight", user.name()));
                        let error = error.help("pass it through `mgpu.wgmma_wait` first");
                        return Err(error.note(start.source_location(), "the product starts here"));
                    }
                }
            }
        }
    }
    Ok(())
}
