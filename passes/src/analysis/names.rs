//! The names by which faults and the simulator's findings refer to a kernel's memory.
//!
//! Invariant: a name follows from the source alone, by an argument's position or a buffer's location. Scratch space,
//! which the author never wrote, has none.
//!
//! ```mlir
//! func.func @k(%n: index, %x: memref<?xf32>)    // %x is "argument 1"
//!   %b = mgpu.alloc                             // "the shared buffer at kernel.mlir:2:8"
//! ```

use mgpu_artifact::{SharedBuffer, SharedContents};
use mgpu_dialect::{
    Function, WARPGROUP_LANES,
    ir::{Op, Value},
    ops::{Alloc, Barriers, Local, Table},
};
use mgpu_layout::PanelLayout;
use rustc_hash::FxHashMap;

use super::{Origins, buffers, footprint, is_scratch, private_pitch, touches};

/// The name of a kernel argument, or of the memory that an op makes.
pub fn name_of(root: Value<'_>) -> String {
    match root.defining_op() {
        None => format!("argument {}", root.position()),
        Some(op) if Barriers::of(op).is_some() => format!("the barriers at {}", op.source_location()),
        Some(op) if Local::of(op).is_some() => format!("the private array at {}", op.source_location()),
        Some(op) if Table::of(op).is_some() => format!("the constant at {}", op.source_location()),
        Some(op) => format!("the shared buffer at {}", op.source_location()),
    }
}

/// Describes the buffers of a kernel after allocation. Each warpgroup's copy of a private buffer is listed separately.
pub fn shared_buffers(kernel: Function<'_>) -> Vec<SharedBuffer> {
    let (mut buffers, pitch) = (buffers(kernel), private_pitch(kernel));
    buffers.retain(|&buffer| !is_scratch(buffer));
    let offset = |buffer: Op<'_>| buffer.attribute("offset").and_then(|offset| offset.as_integer()).unwrap_or(0);
    let mut places: Vec<_> =
        buffers.iter().map(|&buffer| (offset(buffer), offset(buffer) + footprint(buffer))).collect();
    places.sort_unstable();
    let mut users =
        if places.windows(2).any(|pair| pair[1].0 < pair[0].1) { users(kernel) } else { Default::default() };
    let mut described = Vec::new();
    for buffer in buffers {
        let (name, users) = (name_of(buffer.result(0)), users.remove(&buffer.result(0)).unwrap_or_default());
        let copies =
            if Alloc::of(buffer).is_some_and(Alloc::private) { (kernel.threads() / WARPGROUP_LANES).max(1) } else { 1 };
        described.extend((0..copies).map(|copy| SharedBuffer {
            name: if copies == 1 { name.clone() } else { format!("warpgroup {copy}'s copy of {name}") },
            offset: (offset(buffer) + copy * pitch) as u32,
            bytes: footprint(buffer) as u32,
            contents: contents(buffer),
            users: users.clone(),
        }));
    }
    described
}

/// By root, the line and column of each op that touches it.
fn users(kernel: Function<'_>) -> FxHashMap<Value<'_>, Vec<[u32; 2]>> {
    let (origins, mut users) = (Origins::of_kernel(kernel), FxHashMap::<_, Vec<_>>::default());
    for op in kernel.0.descendants() {
        for root in touches(op).into_iter().flat_map(|touch| origins.roots(touch.through)) {
            let (position, known) = (op.source_location(), users.entry(root).or_default());
            if known.last() != Some(&[position.line, position.column]) {
                known.push([position.line, position.column]);
            }
        }
    }
    users
}

fn contents(buffer: Op<'_>) -> SharedContents {
    if let Some(barriers) = Barriers::of(buffer) {
        let [arrivals, warp_arrivals] = [barriers.arrivals(), barriers.warp_arrivals().unwrap_or(0)].map(|n| n as u32);
        return SharedContents::Barriers { arrivals, warp_arrivals };
    }
    let (alloc, ty) = (Alloc(buffer), buffer.result(0).ty().as_ref().expect("a verified buffer"));
    let (shape, bits) = (ty.static_shape().expect("a verified shape"), i64::from(ty.element.stored_bits()));
    let tiling = alloc.tiling().and_then(|panel| PanelLayout::new(&shape, bits, panel as i64));
    let swizzle = match (alloc.swizzle(), &tiling) {
        (Some(swizzle), _) => [swizzle.shift(), swizzle.mask()],
        (None, Some(tiling)) => [PanelLayout::SWIZZLE_SHIFT, tiling.swizzle_mask()],
        (None, None) => [0, 0],
    };
    SharedContents::Array {
        extents: shape.iter().map(|&extent| extent as u32).collect(),
        element_bits: bits as u32,
        panel_columns: tiling.map_or(0, |tiling| tiling.panel_columns()) as u32,
        swizzle: swizzle.map(|number| number as u32),
    }
}
