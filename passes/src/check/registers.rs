//! Checks the budgets of `mgpu.set_registers`. `setmaxnreg` blocks until the registers are free, so a warpgroup that
//! asks for more than the others have given up would hang.
//!
//! Each warpgroup has one count, however often it sets it. A request counts only on what the others give up whenever
//! it is made: in the same loops and branches, or outside them.
//!
//! ```mlir
//! scf.for %tile = %first to %tiles step %blocks {   // may have no trip, and then nobody asks
//!   scf.if %produces { mgpu.set_registers 40 } else { mgpu.set_registers 232 }
//! }
//! ```

use mgpu_dialect::{
    Diagnostic, Function, WARPGROUP_LANES,
    ir::{Block, Op},
    ops::{For, Kind, SetRegisters, Upstream},
};

use crate::analysis::Intervals;

/// An op that a warpgroup may reach.
struct Setting<'m> {
    set: SetRegisters<'m>,
    /// The blocks around it that the warpgroup may or may not enter.
    guards: Vec<Block<'m>>,
}

impl Setting<'_> {
    fn count(&self) -> i64 {
        self.set.count() as i64
    }
}

pub fn check_budgets<'m>(kernel: Function<'m>) -> Result<(), Diagnostic> {
    let sets: Vec<_> = kernel.0.descendants().into_iter().filter_map(SetRegisters::of).collect();
    if sets.is_empty() {
        return Ok(());
    }
    let (warpgroups, initial) = (kernel.threads() / WARPGROUP_LANES, kernel.first_registers());
    let all = (0..warpgroups).map(|warpgroup| settings(kernel, &sets, warpgroup)).collect::<Result<Vec<_>, _>>()?;
    for request in all.iter().flatten().filter(|setting| setting.count() > initial) {
        let counts = |setting: &&Setting<'m>| {
            setting.count() > initial || setting.guards.iter().all(|guard| request.guards.contains(guard))
        };
        let held: Vec<_> = all.iter().map(|own| own.iter().find(counts).map_or(initial, Setting::count)).collect();
        let (total, available) = (held.iter().sum::<i64>(), initial * warpgroups);
        if total > available {
            let message =
                format!("the warpgroups' registers, {held:?}, add up to {total}, and the block has {available}");
            let error = request.set.0.error(message).help(format!("a warpgroup that sets none keeps {initial}"));
            return Err(match all.iter().find(|own| !own.iter().any(|it| counts(&it)) && !own.is_empty()) {
                Some(own) => error.note(own[0].set.0.source_location(), "this does not count, since it may not run"),
                None => error,
            });
        }
    }
    Ok(())
}

fn settings<'m>(
    kernel: Function<'m>,
    sets: &[SetRegisters<'m>],
    warpgroup: i64,
) -> Result<Vec<Setting<'m>>, Diagnostic> {
    let intervals = Intervals::of_warpgroup(kernel, warpgroup);
    let reached = |&set: &SetRegisters<'m>| Some(Setting { set, guards: guards(kernel, set.0, &intervals)? });
    let own: Vec<_> = sets.iter().filter_map(reached).collect();
    if let Some(other) = own.iter().find(|setting| setting.count() != own[0].count()) {
        let (first, second) = (own[0].count(), other.count());
        let error =
            other.set.0.error(format!("warpgroup {warpgroup} may set its registers to {first} and to {second}"));
        let error = error.note(own[0].set.0.source_location(), "the other count");
        return Err(error.help("give each warpgroup one count, in a branch that its number alone decides"));
    }
    Ok(own)
}

/// None if the warpgroup never reaches `op`.
fn guards<'m>(kernel: Function<'m>, op: Op<'m>, intervals: &Intervals<'m>) -> Option<Vec<Block<'m>>> {
    let path: Vec<_> = [op].into_iter().chain(op.ancestors().take_while(|&outer| outer != kernel.0)).collect();
    let (constant, mut guards) = (|value| intervals.get(value).constant(), Vec::new());
    for pair in path.windows(2) {
        let (block, outer) = (pair[0].block()?, pair[1]);
        let region = match (Kind::of(outer), outer.get_operand(0).and_then(constant)) {
            (Kind::Upstream(Upstream::ExecuteRegion), _) => Some(0),
            (Kind::Upstream(Upstream::For), Some(low @ 0..)) => {
                constant(For(outer).bounds()[1]).filter(|&high| low < high).map(|_| 0)
            }
            (Kind::Upstream(Upstream::If), Some(condition)) => Some(usize::from(condition == 0)),
            (Kind::Upstream(Upstream::IndexSwitch), Some(selector)) => {
                let cases = outer.attribute("cases").and_then(|cases| cases.as_integers()).unwrap_or_default();
                Some(cases.iter().position(|&case| case == selector).map_or(0, |case| case + 1))
            }
            _ => None,
        };
        match region {
            Some(region) if outer.regions()[region].first_block() != Some(block) => return None,
            Some(_) => {}
            None => guards.push(block),
        }
    }
    Some(guards)
}
