//! `mgpu.atomic`.

use mgpu::Element::{BF16, F16, F32, F64, I8, I16, I32, I64, Index};

use crate::script::{Pick::*, Script};

tests![every_kind_gives_the_old_value, copies_of_an_element_count_once, collisions_all_count];

fn every_kind_gives_the_old_value() {
    for element in [I8, I16, I32, I64, Index, F16, BF16, F32, F64] {
        let s = Script::warpgroup();
        let ordered: &[_] = if element.is_float() {
            &["minf", "maxf"]
        } else {
            &["minsi", "minui", "maxsi", "maxui", "and", "or", "xor"]
        };
        let (global, shared) = (s.array(element, &[96]), s.own_buffer(element, &[96]));
        s.copy(global, shared, None, false);
        for memory in [global, shared] {
            let view = s.view(memory, &[Slice(s.index(99), s.index(-1), 100)]);
            for &kind in [&["add", "exchange", "cas"], ordered].concat().iter() {
                let partly_right = || {
                    s.select(s.iota(mgpu::Element::I1, &[100], 0), s.load(view, Some(0)), s.splat(element, &[100], 3))
                };
                let expected = (kind == "cas").then(partly_right);
                s.output(s.atomic(kind, s.input(element, &[100]), view, expected, true));
            }
        }
        s.output(s.load(shared, None));
        s.check();
    }
}

fn copies_of_an_element_count_once() {
    let s = Script::warpgroup();
    let x = s.array(I32, &[5]);
    s.output(s.atomic("add", s.splat(I32, &[], 1), s.row(x, s.index(2)), None, false));
    for layout in ["same, d0<1>, same, same, same, d0<2>, d0<4>", "d0<2>, same, same, same, same, same, same"] {
        let pinned = |value| s.pin(value, &format!("lanes<{layout}>"));
        s.output(pinned(s.atomic("add", pinned(s.input(I32, &[5])), x, None, false)));
    }
    s.check();
}

fn collisions_all_count() {
    for s in [Script::new(false, 256, 3), Script::new(true, 64, 2)] {
        let positions = s.arith("remsi", s.input(I16, &[20]), s.splat(I16, &[20], 9));
        let bins = s.view(s.array(I64, &[7]), &[Gather(positions)]);
        s.atomic("add", s.input(I64, &[20]), bins, None, true);
        s.check();
    }
}
