//! Refuses what a target lacks and nothing can stand in for.

use mgpu_dialect::{
    Diagnostic, Function, Semantics,
    ir::Op,
    ops::{Kind, Upstream},
};
use mgpu_layout::Limits;

use crate::analysis::check_budget;

/// Parts of the names of instructions and `nvvm` ops.
const WGMMA: &[&str] = &["wgmma."];
const MOVES_REGISTERS: &[&str] = &["setmaxnreg.", "setmaxregister"];
/// All that came with compute capability 9.0, and stayed.
const SINCE_SM90: &[&str] = &[
    ".async.bulk",
    "st.async",
    "red.async",
    "tensormap",
    "fence.proxy.async",
    "fence.mbarrier",
    "mbarrier.try_wait",
    "expect_tx",
    "complete_tx",
    "elect.sync",
    "stmatrix",
    "griddepcontrol",
    ".cluster",
    "::cluster",
    "%cluster",
    "%ncluster",
    "mapa.",
    "nvvm.mapa",
];

pub fn check_target(kernel: Function<'_>) -> Result<(), Diagnostic> {
    let (target, limits) = (kernel.target(), kernel.target().limits());
    // Lowered code keeps the offsets that it has, which may be another target's.
    if kernel.semantics() == Semantics::Lane {
        check_budget(kernel, kernel.shared_bytes())?;
    }
    let lacking = lacking_parts(limits);
    if lacking.is_empty() && limits.tma && limits.multicast && kernel.cluster_size() <= limits.cluster_size {
        return Ok(());
    }
    let ops = kernel.0.descendants();
    let refusal = |op: Op<'_>, what: String, way_out: &str| {
        Err(op
            .error(format!("{what} is not available for `{target}`"))
            .help(format!("{way_out}, or compile for `sm_90a`")))
    };
    if kernel.cluster_size() > limits.cluster_size {
        let user = ops.iter().copied().find(|&op| reaches_other_blocks(op)).unwrap_or(kernel.0);
        let what = format!("a cluster of {} blocks", kernel.cluster_size());
        return match limits.cluster_size {
            1 => refusal(user, what, "remove `mgpu.cluster`, and let blocks meet in global memory"),
            most => refusal(user, what, &format!("use up to {most} blocks")),
        };
    }
    for op in ops {
        let named = || format!("`{}`", op.name());
        match Kind::of(op) {
            Kind::TensorMap(_) | Kind::TmaLoad(_) | Kind::TmaStore(_) | Kind::TmaPrefetch(_) if !limits.tma => {
                return refusal(op, named(), "use `mgpu.async_load`, `mgpu.async_store` or `mgpu.prefetch`");
            }
            Kind::TmaLoad(load) if load.multicast().is_some() && !limits.multicast => {
                return refusal(op, format!("{} with `multicast`", named()), "use `mgpu.async_load`");
            }
            Kind::Peer(_) if limits.cluster_size == 1 => return refusal(op, named(), "use the buffer itself"),
            Kind::Read(_) | Kind::Write(_) | Kind::Update(_) if op.has("peer") && limits.cluster_size == 1 => {
                return refusal(op, format!("{} with `peer`", named()), "remove `peer`");
            }
            Kind::Upstream(Upstream::Assembly | Upstream::Llvm) | Kind::ElementwisePtx(_) => {
                if let Some(name) = lacking_name(op, &lacking) {
                    return refusal(op, format!("`{name}`"), "use the `mgpu` op for it, which suits every target");
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn reaches_other_blocks(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::Arrive(arrive) => arrive.block().is_some(),
        kind => matches!(kind, Kind::ClusterBarrier(_) | Kind::Peer(_)) || op.has("multicast"),
    }
}

fn lacking_parts(limits: &Limits) -> Vec<&'static str> {
    let features =
        [(limits.wgmma, WGMMA), (limits.moves_registers, MOVES_REGISTERS), (limits.capability >= (9, 0), SINCE_SM90)];
    features.into_iter().filter(|(has_it, _)| !has_it).flat_map(|(_, parts)| parts).copied().collect()
}

/// The name of the `nvvm` op, or the instruction in the assembly, that has one of the `lacking` parts.
fn lacking_name(op: Op<'_>, lacking: &[&str]) -> Option<String> {
    let text = op.attribute("asm_string").and_then(|text| text.as_string()).unwrap_or(op.name().into());
    let lines = text.lines().flat_map(|line| line.split("//").next());
    let code = lines.collect::<Vec<_>>().join(" ");
    let code = code.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, after)| after));
    let mut words = code.flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric() && !"._:%".contains(c)));
    words.find(|word| lacking.iter().any(|part| word.contains(part))).map(String::from)
}
