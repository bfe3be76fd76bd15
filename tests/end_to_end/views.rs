//! Chains of views, in both semantics and both memories.

use mgpu::Element::{self, F32, I1, I4, I8, I16, I32, Index};

use crate::harness::{DEVICE, array, compile, ok, run, values, zeros};
use crate::script::{Pick::*, Route, Script, Typed, Value};

tests![
    starts_steps_and_lengths_known_only_at_run_time,
    huge_positions_do_not_wrap_into_range,
    arguments_with_any_strides,
    rank_eight,
    short_rows_move_together,
    empty_arrays_give_the_fill_and_take_nothing,
    views_pass_through_control_flow_and_helpers,
    reshapes_split_and_merge,
    a_reshape_may_overhang_by_whole_rows,
    any_stride_may_be_claimed_for_an_extent_of_one,
    aliasing_arguments_keep_program_order,
    five_ways_read_the_same_elements,
    gather_and_scatter_within_chains,
    bits_nibbles_and_indices_in_memory,
    a_lane_copies_more_than_its_registers_hold,
    one_to_four_warpgroups,
    a_variant_serves_every_call_with_its_facts,
];

/// Calls `write` with a filled ref of its own, in each semantics and each memory.
fn everywhere(element: Element, shape: &[i64], write: impl Fn(&Script, Value)) {
    for s in [Script::warpgroup(), Script::lanes()] {
        let (global, shared) = (s.own_array(element, shape), s.own_buffer(element, shape));
        s.copy(global, shared, None, false);
        write(&s, global);
        write(&s, shared);
        s.copy(shared, s.own_array(element, shape), None, false);
        s.check_by(if s.per_lane { Route::Specialised } else { Route::General });
    }
}

fn starts_steps_and_lengths_known_only_at_run_time() {
    everywhere(I16, &[40], |s, x| {
        for [start, step, length] in [[37, -3, 11], [-5, 2, 30], [9, 0, 4], [3, 1, -2]] {
            let window = s.view(x, &[Window(s.unknown(start), s.unknown(step), s.unknown(length))]);
            let view = s.view(window, &[Slice(s.index(12), s.index(-2), 8)]);
            let loaded = s.load(view, Some(-1));
            s.output(loaded);
            s.output(s.dim(window, s.index(0)));
            if step != 0 {
                s.store(s.arith("addi", loaded, s.like(loaded, 1)), view, true);
            }
        }
    });
}

fn huge_positions_do_not_wrap_into_range() {
    let s = Script::warpgroup();
    let x = s.array(I32, &[64]);
    for number in [Script::index, Script::unknown] {
        for [start, step] in [[1, 1 << 62], [i64::MIN, i64::MAX], [i64::MAX, i64::MIN + 9], [1 << 32, 1], [5, i64::MIN]]
        {
            let outer = s.view(x, &[Slice(number(&s, start), number(&s, step), 9)]);
            s.output(s.load(s.view(outer, &[Slice(s.index(0), number(&s, 1), 9)]), Some(7)));
        }
    }
    s.check();
}

fn arguments_with_any_strides() {
    for (typed, route) in
        [(Typed::Fully, Route::Specialised), (Typed::RankOnly, Route::Specialised), (Typed::RankOnly, Route::General)]
    {
        let s = Script::warpgroup();
        for (offset, strides) in [(0, [1, 12]), (31, [32, -1]), (383, [-32, -1]), (3, [0, 1]), (1, [67, 2])] {
            let x = s.argument(s.storage(F32, 1024), offset, &[12, 32], &strides, typed);
            let y = s.argument(s.storage(F32, 1024), 440, &[12, 32], &[-40, 1], typed);
            let tile = |whole, number| s.view(whole, &[Tile(s.index(number), 8), Tile(s.index(0), 16)]);
            s.store(s.load(tile(x, 1), Some(-2)), tile(y, 0), false);
        }
        s.check_by(route);
    }
}

fn short_rows_move_together() {
    for (element, shape) in [(F32, [3, 250, 2]), (I8, [2, 520, 4]), (I16, [5, 6, 2]), (I4, [1, 64, 2])] {
        let s = Script::warpgroup();
        let (x, y) = (s.array(element, &shape), s.array(element, &shape));
        s.output(s.load(x, None));
        for first in [0, 8, shape[1] - 4] {
            let rows = |whole| {
                s.view(
                    whole,
                    &[Tile(s.index(0), shape[0]), Slice(s.unknown(first), s.index(1), 16), Tile(s.index(0), shape[2])],
                )
            };
            s.store(s.load(rows(x), Some(1)), rows(y), true);
        }
        s.check();
    }
}

fn rank_eight() {
    let s = Script::warpgroup();
    let x = s.transpose(s.array(I8, &[2, 3, 2, 1, 3, 2, 2, 5]), &[7, 0, 6, 1, 5, 2, 4, 3]);
    let back = |start, length| Slice(s.unknown(start), s.index(-1), length);
    let view = s.view(x, &[back(4, 6), All, back(1, 2), Tile(s.index(1), 2), All, All, back(2, 3), All]);
    s.output(s.load(view, Some(3)));
    s.check();
}

fn empty_arrays_give_the_fill_and_take_nothing() {
    for s in [Script::warpgroup(), Script::lanes()] {
        for extents in [[0, 5], [5, 0]] {
            let x = s.argument(s.storage(I32, 4), 0, &extents, &[5, 1], Typed::RankOnly);
            let tile = s.view(x, &[Tile(s.unknown(0), 2), Tile(s.index(0), 4)]);
            s.store(s.splat(I32, &[2, 4], 1), tile, true);
            s.output(s.load(tile, Some(9)));
        }
        s.check();
    }
}

fn views_pass_through_control_flow_and_helpers() {
    everywhere(I32, &[20], |s, x| {
        let first = |view, start| s.view(view, &[Slice(s.index(start), s.index(1), 6)]);
        let (low, high) = (first(x, -2), s.view(x, &[Slice(s.index(21), s.index(-2), 6)]));
        let swapped =
            s.repeat([s.index(0), s.unknown(3), s.index(1)], &[low, high], |_, own| vec![first(own[1], 1), own[0]]);
        let holds = s.compare("eq", s.arith("remui", s.actor(), s.index(2)), s.index(0));
        let chosen = s.branch(holds, |arm| vec![swapped[usize::from(arm)]])[0];
        let test = |own: &[Value]| vec![s.compare("sgt", s.dim(own[0], s.index(0)), s.index(9)), own[0]];
        let halve = |own: &[Value]| {
            let length = s.arith("divui", s.dim(own[0], s.index(0)), s.index(2));
            vec![s.view(own[0], &[Window(s.index(1), s.index(2), length)])]
        };
        let short = s.repeat_while(&[s.view(x, &[Window(s.index(0), s.index(1), s.index(20))])], test, halve)[0];
        let helped = s.call(&[short], |own| vec![first(own[0], 0)])[0];
        for view in [chosen, helped, s.select(holds, low, helped)] {
            let loaded = s.load(view, Some(-1));
            s.output(loaded);
            s.store(s.arith("muli", loaded, loaded), view, true);
        }
    });
}

fn reshapes_split_and_merge() {
    everywhere(I16, &[4, 6], |s, x| {
        s.output(s.load(s.view(s.reshape(x, &[3, 1, 8]), &[Slice(s.index(2), s.index(-2), 2)]), None));
        let odd_columns = s.view(x, &[All, Slice(s.index(1), s.index(2), 3)]);
        s.store(s.iota(I16, &[2, 6], 1), s.reshape(odd_columns, &[2, 6]), false);
    });
}

fn a_reshape_may_overhang_by_whole_rows() {
    let s = Script::warpgroup();
    let x = s.argument(s.storage(F32, 96), 0, &[96], &[1], Typed::RankOnly);
    s.output(s.load(s.reshape(s.view(x, &[Slice(s.unknown(-16), s.index(1), 128)]), &[8, 16]), Some(-3)));
    s.check();
}

fn any_stride_may_be_claimed_for_an_extent_of_one() {
    let kernel = compile(
        r#"
!rows = memref<2x4xi32, strided<[4, 1], offset: -4>>
!flat = memref<8xi32, strided<[1], offset: -4>>
func.func @k(%x: memref<4xi32>, %y: memref<8xi32>, %z: memref<2x4xi32>, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %before = arith.constant -1 : index
  %c1 = arith.constant 1 : index
  %fill = arith.constant -1 : i32
  %row = "mgpu.reshape"(%x) : (memref<4xi32>) -> memref<1x4xi32>
  %rows = "mgpu.index"(%row, %before, %c1) {dims = #mgpu.dims<slice, all>} : (memref<1x4xi32>, index, index) -> !rows
  %flat = "mgpu.reshape"(%rows) : (!rows) -> !flat
  %merged = "mgpu.load"(%flat, %fill) : (!flat, i32) -> vector<8xi32>
  "mgpu.store"(%merged, %y) : (vector<8xi32>, memref<8xi32>) -> ()
  %same = arith.select %any, %rows, %rows : !rows
  %carried = "mgpu.load"(%same, %fill) : (!rows, i32) -> vector<2x4xi32>
  "mgpu.store"(%carried, %z) : (vector<2x4xi32>, memref<2x4xi32>) -> ()
  return
}"#,
    );
    let (y, z) = (zeros(I32, &[8]), zeros(I32, &[2, 4]));
    run(&kernel, &[1], args![&array(&[4], |n| n as i32), &y, &z, true]);
    assert_eq!([values::<i32>(&y), values(&z)], [[-1, -1, -1, -1, 0, 1, 2, 3]; 2]);
}

fn aliasing_arguments_keep_program_order() {
    for (offset, strides) in [(0, [32, 1]), (1, [32, 1]), (0, [1, 32]), (1023, [-32, -1])] {
        let s = Script::warpgroup();
        let storage = s.storage(I32, 1025);
        let x = s.argument(storage, 0, &[32, 32], &[32, 1], Typed::ExtentsOnly);
        let y = s.argument(storage, offset, &[32, 32], &strides, Typed::ExtentsOnly);
        s.repeat([0, 2, 1].map(|n| s.index(n)), &[], |_, _| {
            s.store(s.arith("addi", s.load(x, None), s.iota(I32, &[32, 32], 0)), y, false);
            Vec::new()
        });
        s.check();
    }
}

fn five_ways_read_the_same_elements() {
    let s = Script::warpgroup();
    let (x, [i, j]) = (s.array(I32, &[3, 4, 5, 8]), [2, 1].map(|n| s.unknown(n)));
    let scalars = s.repeat([0, 40, 1].map(|n| s.index(n)), &[s.splat(I32, &[40], 0)], |n, own| {
        let [k, l] = ["divui", "remui"].map(|name| At(s.arith(name, n, s.index(8))));
        vec![s.insert(s.load(s.view(x, &[At(i), At(j), k, l]), None), own[0], &[n])]
    });
    let tile = s.reshape(s.load(s.view(x, &[Tile(i, 1), Tile(j, 1)]), None), &[40]);
    let (number, flat) = (s.arith("addi", s.arith("muli", i, s.index(4)), j), s.reshape(x, &[480]));
    let positions = s.arith("addi", s.iota(Index, &[40], 0), s.splat(Index, &[40], 360));
    let views =
        [s.row(s.reshape(x, &[12, 40]), number), s.view(flat, &[Tile(number, 40)]), s.view(flat, &[Gather(positions)])];
    for way in [tile].into_iter().chain(views.map(|view| s.load(view, None))) {
        s.output(way);
        s.assert(s.reduce("and", s.compare("eq", way, scalars[0]), s.splat(I1, &[], 1), &[0]));
    }
    s.check();
}

fn gather_and_scatter_within_chains() {
    everywhere(I32, &[9, 4], |s, x| {
        let reversed = s.view(x, &[Slice(s.unknown(9), s.index(-1), 8)]);
        let rows =
            s.view(reversed, &[Gather(s.table(I8, &[5, 0, -1, 7, 8, 2, 3])), Gather(s.table(Index, &[3, 4, 0]))]);
        let again = s.view(s.transpose(rows, &[1, 0]), &[All, Gather(s.table(I32, &[6, 7, 0, 3, 1]))]);
        for view in [s.view(again, &[All, Slice(s.index(5), s.unknown(-1), 6)]), s.view(rows, &[At(s.unknown(3))])] {
            let loaded = s.load(view, Some(-7));
            s.output(loaded);
            s.store(s.arith("xori", loaded, s.like(loaded, -1)), view, true);
        }
    });
}

fn bits_nibbles_and_indices_in_memory() {
    let s = Script::warpgroup();
    for element in [I1, I4, Index] {
        let (x, y) = (s.array(element, &[1024]), s.array(element, &[1024]));
        s.output(s.load(x, None));
        s.output(s.load(s.view(x, &[Slice(s.index(1023), s.index(-1), 1024)]), None));
        let thirds = s.load(s.view(x, &[Slice(s.unknown(-3), s.index(3), 301)]), Some(1));
        s.store(thirds, s.view(y, &[Slice(s.index(1), s.index(1), 301)]), false);
        s.store(s.load(s.row(y, s.index(7)), None), s.row(y, s.unknown(900)), false);
    }
    s.check();
}

fn a_lane_copies_more_than_its_registers_hold() {
    let s = Script::lanes();
    let (x, y) = (s.array(Index, &[3, 100]), s.array(Index, &[3, 100]));
    s.branch(s.compare("eq", s.actor(), s.index(5)), |chosen| {
        if chosen {
            let buffer = s.own_buffer(Index, &[3, 100]);
            s.copy(x, buffer, None, false);
            s.copy(buffer, y, None, false);
        }
        Vec::new()
    });
    s.check_by(Route::After("mgpu-select-hardware"));
}

/// Each has scratch memory and barriers of its own, and may take another branch.
fn one_to_four_warpgroups() {
    for warpgroups in 1..=4 {
        let s = Script::new(false, 128 * warpgroups, 2);
        let (x, buffer) = (s.own_array(I32, &[16, 32]), s.own_buffer(I32, &[16, 32]));
        s.repeat([s.index(-1), s.actor(), s.index(1)], &[], |_, _| {
            s.store(s.scan("add", s.load(x, None), 0, 0, true)[0], buffer, false);
            s.store(s.reshape(s.load(s.transpose(buffer, &[1, 0]), None), &[16, 32]), x, false);
            Vec::new()
        });
        s.check();
    }
}

fn a_variant_serves_every_call_with_its_facts() {
    let (kernel, x) = (compile(crate::examples::REVERSE_BITS), array(&[4096], |n| n as i32));
    let variant = |offset, length| {
        let arguments = [(&ok(x.view(offset, &[length], &[1]))).into()];
        std::ptr::from_ref(ok(kernel.prepare(*DEVICE, &arguments)).specialization())
    };
    assert_eq!(variant(0, 1024), variant(64, 2048));
    assert_eq!(variant(1, 1001), variant(5, 77));
    assert_ne!(variant(0, 1024), variant(1, 1024));
}
