//! The text after `#mgpu.`, read as each kind of attribute. What is read must read the same after it is written.

use std::fmt::Debug;

use mgpu_artifact::Facts;
use mgpu_dialect::attributes::{AtomicKind, Dims, FaultName, IndexerPattern, LayoutName, Swizzle, Syntax};
use mgpu_dialect::ir::{Attribute, Context, Module};

use crate::findings::Verdict;
use crate::tokens;

pub const FAMILIES: tokens::Families = &[
    "all at slice tile gather",
    "uniform ref strided wgmma lanes swizzle",
    "d0 d1 d2 d8 d18446744073709551615 same",
    "present outside misplaced start inside",
    "disjoint small bounded forward scalar array times",
    "? 0 1",
];
const SHAPES: [&[i64]; 6] = [&[], &[1], &[512], &[64, 96], &[3, 5, 7], &[1 << 40, 1 << 40]];

thread_local!(static CONTEXT: Context = Context::new());

pub fn oracle(input: &[u8]) -> Verdict {
    let text = &*String::from_utf8_lossy(input);
    if let Ok(name) = text.parse::<LayoutName>() {
        for layout in SHAPES.iter().filter_map(|shape| name.resolve(shape).ok()) {
            if layout.register_count() <= 2048 {
                assert_eq!(name.register_order(&layout).len() as i64, layout.register_count());
            }
        }
    }
    CONTEXT.with(|context| {
        Module::empty(context).edit(|editor| {
            let attribute = editor.cx().mgpu_attribute(text);
            round_trip::<AtomicKind>(attribute);
            round_trip::<Dims>(attribute);
            round_trip::<Facts>(attribute);
            round_trip::<FaultName>(attribute);
            round_trip::<IndexerPattern>(attribute);
            round_trip::<LayoutName>(attribute);
            round_trip::<Swizzle>(attribute);
        });
    });
    Ok(true)
}

fn round_trip<T: Syntax + PartialEq + Debug>(attribute: Attribute<'_>) {
    if let Ok(value) = T::from_attribute(attribute) {
        assert_eq!(T::from_attribute(value.to_attribute(attribute.cx())), Ok(value));
    }
}
