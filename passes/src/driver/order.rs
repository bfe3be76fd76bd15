//! The order of the passes, and the stage that each needs and leaves.

use mgpu_dialect::{
    Diagnostics, Function,
    Stage::{self, Flat, Inlined, Input, Nvvm, Placed, Selected},
    ir::{Editor, Pass, PassManager},
};

use super::forget_stage;
use crate::{block, check, front, lanes, nvvm, place, select};

/// A pass at its place in the order.
#[derive(Debug)]
pub struct Step {
    pub pass: &'static Pass,
    needs: Stage,
    leaves: Stage,
    role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// It builds on all passes before it.
    Rewrite,
    /// It changes nothing, and runs whatever stage a module states.
    Check,
    /// It takes a kernel of any stage and leaves it there, so that asking for it runs nothing else.
    Local,
}

const fn rewrite(pass: &'static Pass, needs: Stage, leaves: Stage) -> Step {
    Step { pass, needs, leaves, role: Role::Rewrite }
}

const fn check(pass: &'static Pass, stage: Stage) -> Step {
    Step { pass, needs: stage, leaves: stage, role: Role::Check }
}

const fn local(pass: &'static Pass, stage: Stage) -> Step {
    Step { pass, needs: stage, leaves: stage, role: Role::Local }
}

static ORDER: &[Step] = &[
    local(&front::migrate::PASS, Input),
    local(&front::import_upstream::PASS, Input),
    check(&check::inline::PASS, Input),
    check(&check::SIZE, Input),
    rewrite(&front::reset_placement::PASS, Input, Input),
    rewrite(&front::inline_helpers::PASS, Input, Inlined),
    rewrite(&select::restore_branches::PASS, Inlined, Inlined),
    rewrite(&select::expand_rings::PASS, Inlined, Inlined),
    check(&check::KERNELS, Inlined),
    rewrite(&select::separate_trips::PASS, Inlined, Inlined),
    check(&check::TARGET, Inlined),
    rewrite(&block::drop_ranges::PASS, Inlined, Inlined),
    rewrite(&select::run_once::BLOCKS, Inlined, Inlined),
    rewrite(&front::fold_edges::PASS, Inlined, Inlined),
    local(&front::simplify::VALUES, Inlined),
    rewrite(&block::promote::PASS, Inlined, Inlined),
    rewrite(&front::expand_sorts::PASS, Inlined, Inlined),
    rewrite(&block::strip::PASS, Inlined, Inlined),
    rewrite(&block::plan::PASS, Inlined, Inlined),
    rewrite(&block::unroll::PASS, Inlined, Inlined),
    rewrite(&block::gather_loads::PASS, Inlined, Inlined),
    rewrite(&block::map_blocks::PASS, Inlined, Inlined),
    rewrite(&block::stage_operands::PASS, Inlined, Inlined),
    rewrite(&block::partition::PASS, Inlined, Inlined),
    rewrite(&block::trim::PASS, Inlined, Inlined),
    rewrite(&select::expand_contractions::PASS, Inlined, Inlined),
    rewrite(&block::pipeline::PASS, Inlined, Inlined),
    rewrite(&block::overlap::PASS, Inlined, Inlined),
    rewrite(&select::expand_rings::PLANNED, Inlined, Inlined),
    check(&check::PLANNED, Inlined),
    rewrite(&block::stage_results::PASS, Inlined, Inlined),
    rewrite(&select::choose_tilings::PASS, Inlined, Inlined),
    rewrite(&select::select_copies::PASS, Inlined, Inlined),
    rewrite(&select::stage_factors::PASS, Inlined, Inlined),
    rewrite(&select::merge_indexers::PASS, Inlined, Inlined),
    local(&front::simplify::PASS, Inlined),
    rewrite(&select::run_once::PASS, Inlined, Selected),
    rewrite(&place::infer_layouts::PASS, Selected, Selected),
    rewrite(&place::insert_conversions::PASS, Selected, Selected),
    rewrite(&place::insert_waits::PASS, Selected, Selected),
    rewrite(&place::allocate_shared::PASS, Selected, Selected),
    rewrite(&place::insert_barriers::PASS, Selected, Selected),
    rewrite(&place::choose_arrivals::PASS, Selected, Placed),
    rewrite(&lanes::lower_to_lanes::PASS, Placed, Flat),
    rewrite(&lanes::join_checks::PASS, Flat, Flat),
    local(&lanes::legalize_redux::PASS, Flat),
    local(&front::simplify::PASS, Flat),
    rewrite(&lanes::narrow_positions::PASS, Flat, Flat),
    rewrite(&nvvm::lanes_to_nvvm::PASS, Flat, Nvvm),
];

/// Names that stand for all passes up to one, each with its summary and that last pass.
static GROUPS: &[(&str, &str, &Pass)] = &[
    ("mgpu-select-hardware", "Run the passes that choose between TMA, wgmma and lanes", &select::stage_factors::PASS),
    ("mgpu-place", "Run the passes up to the stage `placed`", &place::choose_arrivals::PASS),
    ("mgpu-lower-to-nvvm", "Run all of the passes, in order", &nvvm::lanes_to_nvvm::PASS),
];

impl Step {
    /// Every pass, in the order in which a kernel goes through them.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        ORDER.iter()
    }

    /// Runs the pass, and has each kernel state the stage that it leaves.
    pub fn run(&self, editor: &Editor<'_>) -> Result<(), Diagnostics> {
        if self.role == Role::Rewrite {
            // A kernel that starts again is no longer where it was.
            forget_stage(editor);
        }
        (self.pass.run)(editor)?;
        if self.role == Role::Rewrite && self.leaves > Input {
            Function::kernels(editor).into_iter().for_each(|kernel| kernel.set_stage(editor, self.leaves));
        }
        Ok(())
    }

    /// With `verify`, MLIR's verifier runs after the pass. LLVM must not get invalid IR, so it always does after the last.
    pub fn add_to(&'static self, manager: &mut PassManager<'_>, verify: bool) {
        let verify = verify && self.role != Role::Check || self.leaves == Nvvm;
        manager.add_as(self.pass, verify, |editor| self.run(editor));
    }
}

/// A pass or a group of passes that was asked for by name.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub name: &'static str,
    pub summary: &'static str,
    /// In the order.
    last: usize,
}

impl Request {
    /// The passes in their order, and then the groups.
    pub fn all() -> impl Iterator<Item = Self> {
        let groups = GROUPS.iter().map(|&(name, summary, last)| Self { name, summary, ..Self::of(last) });
        let requests = ORDER.iter().map(|step| Self::of(step.pass)).enumerate();
        let firsts = requests.filter(|(position, request)| request.last == *position);
        firsts.map(|(_, request)| request.with_checks()).chain(groups)
    }

    pub fn find(name: &str) -> Option<Self> {
        Self::all().find(|request| request.name == name)
    }

    /// With the checks that look at what a rewrite leaves.
    fn with_checks(self) -> Self {
        let is_rewrite = ORDER[self.last].role == Role::Rewrite;
        let checks = ORDER[self.last + 1..].iter().take_while(|step| is_rewrite && step.role == Role::Check).count();
        Self { last: self.last + checks, ..self }
    }

    /// The last pass that it runs.
    pub fn pass(self) -> &'static Pass {
        ORDER[self.last].pass
    }

    pub(super) fn of(pass: &'static Pass) -> Self {
        let last = ORDER.iter().position(|step| step.pass.name == pass.name).expect("each pass has its place");
        Self { name: pass.name, summary: pass.summary, last }
    }
}

/// Where one module is in the order.
///
/// Every pass leaves work that it finds done as it is, so a module may always start again from the top. The default does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Driver {
    next: usize,
    /// Rewrites from an earlier stage than this are not needed.
    trusted: Stage,
}

impl Driver {
    /// For a verified module. Short of `flat`, a stage rests on decisions that no verifier can check, such
    /// as where barriers are needed, and an edit may have spoilt them. So those passes run again.
    pub fn resume(editor: &Editor<'_>) -> Self {
        let stated = Function::all(editor).into_iter().map(Function::stage).min().unwrap_or(Nvvm);
        Self { next: 0, trusted: if stated >= Flat { stated } else { Input } }
    }

    /// What `request` takes: its own pass, after all earlier ones that have not run yet.
    pub fn plan(&mut self, request: Request) -> Vec<&'static Step> {
        match &ORDER[request.last] {
            step if step.role == Role::Local => vec![step],
            _ => self.advance(request.last + 1),
        }
    }

    /// The passes that are left until the module is at `stage`.
    pub fn plan_stage(&mut self, stage: Stage) -> Vec<&'static Step> {
        self.advance(ORDER.iter().position(|step| step.needs >= stage).unwrap_or(ORDER.len()))
    }

    fn advance(&mut self, end: usize) -> Vec<&'static Step> {
        let (start, trusted) = (self.next, self.trusted);
        self.next = start.max(end);
        let is_needed = |step: &&Step| step.needs >= trusted || step.role == Role::Check && trusted < Nvvm;
        ORDER[start..self.next].iter().filter(is_needed).collect()
    }
}
