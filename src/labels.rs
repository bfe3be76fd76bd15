//! The author's names for arguments, shared buffers and barriers, in the form that the simulator takes.

use mgpu_artifact::{ArrayArg, Call, Param, SharedBuffer, SharedContents};
use mgpu_dialect::{WARP_LANES, WARPGROUP_LANES};
use mgpu_sim::{ArrayLayout, ArrivalUnit, Axis, Contents, Label};

pub(crate) fn of_arguments(call: &Call<'_>) -> Vec<Label> {
    let mut words = call.words().iter().copied();
    let label = |(position, param): (usize, &Param)| {
        let address = words.next()?;
        let Param::Array(param) = param else { return None };
        let [extents, strides] = [&param.extents, &param.strides].map(|numbers| {
            Vec::from_iter(numbers.iter().filter_map(|fixed| fixed.or_else(|| Some(words.next()? as i64))))
        });
        let array = ArrayArg { element: param.element, address, extents: &extents, strides: &strides };
        let bytes = if array.is_empty() { address..address } else { array.bytes()? };
        let axis = |(dimension, (&extent, &stride))| Axis { dimension, weight: 1, extent, stride };
        let layout = ArrayLayout {
            origin: address - bytes.start,
            element_bits: param.element.stored_bits(),
            axes: extents.iter().zip(&strides).enumerate().map(axis).collect(),
            swizzle: [0, 0],
        };
        let name = format!("argument {position}");
        Some(Label { name, is_shared: false, bytes, contents: Contents::Array(layout), users: Vec::new() })
    };
    call.signature().params.iter().enumerate().filter_map(label).collect()
}

pub(crate) fn of_buffer(buffer: &SharedBuffer) -> Label {
    let contents = match buffer.contents {
        SharedContents::Array { ref extents, element_bits, panel_columns, swizzle } => {
            Contents::Array(ArrayLayout { origin: 0, element_bits, axes: axes(extents, panel_columns.into()), swizzle })
        }
        SharedContents::Barriers { arrivals, warp_arrivals } => {
            let unit = |lanes: i64, plural: &str| ArrivalUnit { count: lanes as u32, plural: plural.into() };
            let by_warp = unit(WARP_LANES, "arrivals, counted in warps (a warpgroup makes 4)");
            Contents::Barriers(match (arrivals, warp_arrivals) {
                (_, 0) => vec![unit(WARPGROUP_LANES, "arrivals"), by_warp, unit(1, "arrivals, counted in lanes")],
                (0, _) => vec![unit(WARP_LANES, "arrivals of warps"), unit(1, "arrivals, counted in lanes")],
                _ => vec![by_warp, unit(1, "arrivals, counted in lanes")],
            })
        }
    };
    let bytes = u64::from(buffer.offset)..u64::from(buffer.offset) + u64::from(buffer.bytes);
    Label { name: buffer.name.clone(), is_shared: true, bytes, contents, users: buffer.users.clone() }
}

/// Panels make 8x96 into 3x8x32, whose first and last axes both run along the columns.
fn axes(extents: &[u32], panel_columns: i64) -> Vec<Axis> {
    let axis = |(dimension, &extent): (usize, &u32)| Axis { dimension, weight: 1, extent: extent.into(), stride: 0 };
    let mut axes: Vec<_> = extents.iter().enumerate().map(axis).collect();
    if let [.., _, columns] = &mut axes[..]
        && panel_columns != 0
    {
        let panels = Axis { weight: panel_columns, extent: columns.extent / panel_columns, ..*columns };
        columns.extent = panel_columns;
        axes.insert(axes.len() - 2, panels);
    }
    let mut stride = 1_i64;
    for axis in axes.iter_mut().rev() {
        (axis.stride, stride) = (stride, stride.saturating_mul(axis.extent));
    }
    axes
}
