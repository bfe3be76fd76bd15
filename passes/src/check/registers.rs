//! Checks the budgets of `mgpu.set_registers`. `setmaxnreg` blocks until the registers are free, so a warpgroup that
//! asks for more than the others have given up would hang.

use mgpu_dialect::{
    Diagnostic, Function, WARPGROUP_LANES,
    ir::Op,
    ops::{Kind, SetRegisters, Upstream},
};

use crate::analysis::Intervals;

pub fn check_budgets(kernel: Function<'_>) -> Result<(), Diagnostic> {
    let sets: Vec<_> = kernel.0.descendants().into_iter().filter_map(SetRegisters::of).collect();
    let Some(last) = sets.last() else { return Ok(()) };
    let (warpgroups, initial) = (kernel.threads() / WARPGROUP_LANES, kernel.first_registers());
    let mut counts = Vec::new();
    for warpgroup in 0..warpgroups {
        let (intervals, mut own) = (Intervals::of_warpgroup(kernel, warpgroup), None);
        for set in &sets {
            if reaches(kernel, set.0, &intervals)? && own.replace(set.count() as i64).is_some() {
                return Err(set.0.error(format!("warpgroup {warpgroup} sets its registers a second time")));
            }
        }
        counts.push(own.unwrap_or(initial));
    }
    let (total, available) = (counts.iter().sum::<i64>(), initial * warpgroups);
    if total > available {
        let message =
            format!("the warpgroups' registers, {counts:?}, add up to {total}, and the block has {available}");
        return Err(last.0.error(message).help(format!("a warpgroup that sets none keeps {initial}")));
    }
    Ok(())
}

fn reaches<'m>(kernel: Function<'m>, op: Op<'m>, intervals: &Intervals<'m>) -> Result<bool, Diagnostic> {
    let path: Vec<_> = [op].into_iter().chain(op.ancestors().take_while(|&outer| outer != kernel.0)).collect();
    for pair in path.windows(2).rev() {
        let (inner, outer) = (pair[0], pair[1]);
        let selector = outer.get_operand(0).and_then(|selector| intervals.get(selector).constant());
        let region = match (Kind::of(outer), selector) {
            (Kind::Upstream(Upstream::ExecuteRegion), _) => 0,
            (Kind::Upstream(Upstream::If), Some(condition)) => usize::from(condition == 0),
            (Kind::Upstream(Upstream::IndexSwitch), Some(selector)) => {
                let cases = outer.attribute("cases").and_then(|cases| cases.as_integers()).unwrap_or_default();
                cases.iter().position(|&case| case == selector).map_or(0, |case| case + 1)
            }
            _ => {
                let error = op.error(
                    "`mgpu.set_registers` must stand outside loops, and only in branches on the warpgroup's number",
                );
                return Err(error.note(outer.source_location(), "the number alone does not decide this"));
            }
        };
        if outer.regions()[region].first_block() != inner.block() {
            return Ok(false);
        }
    }
    Ok(true)
}
