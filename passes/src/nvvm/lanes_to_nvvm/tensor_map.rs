//! Tensor maps: parameters after the hidden ones, which the runtime fills from recipes.

use mgpu_artifact::{TensorMapDim, TensorMapRecipe};
use mgpu_dialect::{Diagnostic, Element, Emitter, ir::Op, ops::TensorMap};

use super::NvvmLowering;
use crate::{analysis::is_argument, analysis::launch_formula};

/// The recipes as JSON, on the `llvm.func`.
const RECIPES: &str = "mgpu.tensor_maps";
const PARAMETER: &str = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant}";
/// They and the other parameters fit the 32 KiB that a launch can pass.
const MAX_TENSOR_MAPS: usize = 128;

pub(super) fn read_recipes(function: Op<'_>) -> Option<Vec<TensorMapRecipe>> {
    function.attribute(RECIPES).map_or(Some(Vec::new()), |text| serde_json::from_str(&text.as_string()?).ok())
}

fn recipe(map: TensorMap<'_>) -> Option<TensorMapRecipe> {
    let root = Some(map.root()).filter(|&root| is_argument(root))?;
    let mut numbers = map.numbers().into_iter().map(launch_formula);
    let offset = numbers.next()??;
    let dim = |box_extent| {
        Some(TensorMapDim { extent: numbers.next()??, stride: numbers.next()??, box_extent: box_extent as u32 })
    };
    Some(TensorMapRecipe {
        param: root.position(),
        element_bytes: root.element().stored_bits().div_ceil(8),
        element: root.element(),
        offset,
        dims: map.box_extents().into_iter().map(dim).collect::<Option<_>>()?,
        swizzle_bytes: map.swizzle_bytes() as u32,
    })
}

impl<'m> NvvmLowering<'_, 'm> {
    pub(super) fn tensor_map(&mut self, map: TensorMap<'m>) -> Result<(), Diagnostic> {
        let recipe = recipe(map)
            .ok_or_else(|| map.0.error("a tensor map must follow from the kernel's arguments by simple arithmetic"))?;
        let position = self.tensor_maps.iter().position(|(known, _)| *known == recipe).unwrap_or_else(|| {
            let parameter = self.function.body().add_argument(self.e.cx().ty("!llvm.ptr"), self.e.location());
            self.tensor_maps.push((recipe, parameter));
            self.tensor_maps.len() - 1
        });
        if position == MAX_TENSOR_MAPS {
            let error = map.0.error(format!("this kernel needs more than {MAX_TENSOR_MAPS} tensor maps"));
            return Err(error.help("copy tiles of fewer different views, or of fewer shapes"));
        }
        let address = self.e.op("llvm.ptrtoint").operand(self.tensor_maps[position].1).value(self.ty(Element::I64));
        self.define(map.0.result(0), address);
        Ok(())
    }

    pub(super) fn declare_tensor_maps(&self) {
        if self.tensor_maps.is_empty() {
            return;
        }
        let (cx, recipes) = (self.e.cx(), self.tensor_maps.iter().map(|(recipe, _)| recipe).collect::<Vec<_>>());
        self.function.set_attribute(RECIPES, cx.string(serde_json::to_string(&recipes).expect("plain data")));
        let mut attributes = vec![cx.attribute("{}"); self.function.body().arguments().len() - recipes.len()];
        attributes.extend(vec![cx.attribute(PARAMETER); recipes.len()]);
        self.function.set_attribute("arg_attrs", cx.array(&attributes));
        self.prefetch_tensor_maps();
    }

    /// Otherwise the first copy through each map waits for memory twice.
    fn prefetch_tensor_maps(&self) {
        const PTX: &str = "{ .reg .b32 thread; .reg .pred first; mov.u32 thread, %tid.x; setp.eq.u32 first, thread, 0; \
                           @first prefetch.tensormap [$0]; }";
        let e = Emitter::before(self.function.body().first_op().expect("a return"));
        for &(_, parameter) in &self.tensor_maps {
            let op =
                e.op("llvm.inline_asm").operand(e.op("llvm.ptrtoint").operand(parameter).value(self.ty(Element::I64)));
            let op = op.attribute("asm_string", e.cx().string(PTX)).attribute("constraints", e.cx().string("l"));
            op.flag("has_side_effects", true).build();
        }
    }
}
