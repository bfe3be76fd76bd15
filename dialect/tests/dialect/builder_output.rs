//! The ops that the builder chooses. What they compute is tested end to end.

use insta::assert_snapshot;
use mgpu_dialect::{
    builder::{Element::*, *},
    ir::{Context, Module, PrintOptions},
};

/// The finished kernel as it reads back, without locations.
fn text(semantics: Semantics, build: impl FnOnce(&Builder)) -> String {
    let b = Builder::new("k", semantics);
    build(&b);
    let source = b.finish().unwrap_or_else(|mistakes| panic!("{mistakes}"));
    Module::parse(&Context::new(), &source).unwrap().print(PrintOptions { local_scope: true, ..Default::default() })
}

/// The names of the ops with results, but for constants.
fn ops(build: impl FnOnce(&Builder)) -> String {
    let text = text(Semantics::Warpgroup, build);
    let ops = text.lines().filter(|line| line.trim_start().starts_with('%')).filter_map(|line| line.split_once(" = "));
    let names = ops.filter_map(|(_, op)| op.split([' ', '(']).next()).filter(|&name| name != "arith.constant");
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn views_keep_the_strides_that_are_static() {
    assert_snapshot!(text(Semantics::Warpgroup, |b| {
        let x = b.strided_array(F32, &[DYNAMIC, 64, 8], &[DYNAMIC, 8, 1]);
        let rows = b.array(I32, &[4]).load();
        let part = x.view([tile(b.block_tile(Axis::Y), 16), slice(63, -2, 32), at(b.scalar(I16))]);
        part.transpose(&[1, 0]).view([slice(0, 1, x.stride(0)), gather(rows)]);
    }));
}

#[test]
fn numbers_and_shapes_adapt() {
    assert_snapshot!(text(Semantics::Warpgroup, |b| {
        let x = b.array(F16, &[4, 96]);
        let v = x.load();
        x.store(b.approximate(|| (1 - v).exp()) / v.sum(keep(1)));
    }));
}

#[test]
fn carried_refs_forget_their_strides() {
    assert_snapshot!(text(Semantics::Warpgroup, |b| {
        let x = b.array(I8, &[DYNAMIC]);
        let (rest, _) = b.fold(steps(0, 3, 1), (x, b.scalar(Index)), |i, (rest, n)| (rest.view([slice(i, 2, 5)]), n));
        rest.view([at(0)]).clipped().store(255);
    }));
}

#[test]
fn assembly_takes_addresses_and_gives_several_results() {
    assert_snapshot!(text(Semantics::Lane, |b| {
        let (x, lane) = (b.array(I32, &[2]), b.lane_id());
        b.ptx("ld.global.u32 $0, [$2]; mov.u64 $1, $3; // \"", "=r,=l,l,l", (x, lane), [I32, Index]);
    }));
}

#[test]
fn casts_pick_their_ops() {
    let pairs = [
        (I8, I32),
        (I64, I4),
        (I1, I32),
        (I1, F32),
        (I32, I1),
        (F32, I1),
        (I32, Index),
        (Index, F16),
        (F64, Index),
        (F16, BF16),
        (F8E4M3, F32),
        (F64, F8E5M2),
    ];
    let row = |(from, to)| {
        let signed = ops(|b| _ = b.scalar(from).cast(to));
        format!("{from} to {to}: {signed}; unsigned: {}", ops(|b| _ = b.scalar(from).unsigned().cast(to)))
    };
    assert_snapshot!(pairs.map(row).join("\n"));
}

#[test]
fn every_cast_and_bitcast_verifies() {
    let made = ops(|b| {
        for (from, to) in Element::ALL.into_iter().flat_map(|from| Element::ALL.map(|to| (from, to))) {
            let v = b.full(from, &[2, 64], 1);
            for result in [v.cast(to), v.unsigned().cast(to), v.bitcast(to), v.extract([0, 1]).cast(to)] {
                assert_eq!(result.element(), to);
            }
            assert_eq!(v.bitcast(to).shape(), [2, i64::from(64 * from.bits() / to.bits())]);
        }
    });
    assert!(made.contains("vector.bitcast"));
}

#[test]
fn functions_pick_their_ops() {
    let floats = ops(|b| {
        let x = b.scalar(F32);
        let _ = [x.abs(), x.copysign(-1), x.mul_add(2, x), x.floor(), x.ceil(), x.trunc(), x.round()];
        let _ = [x.round_ties_even(), x.sqrt(), x.rsqrt(), x.cbrt(), x.pow(3), x.exp(), x.exp2(), x.exp_m1()];
        let _ = [x.ln(), x.ln_1p(), x.log2(), x.log10(), x.sin(), x.cos(), x.tan(), x.asin(), x.acos(), x.atan()];
        let _ = [x.atan2(1), x.sinh(), x.cosh(), x.tanh(), x.asinh(), x.acosh(), x.atanh(), x.erf(), x.erfc()];
        let _ = [-x, x % 2, x.clamp(0, 1), x.combine(Combine::MaxNumber, 0), x.is_nan(), x.is_finite()];
    });
    let integers = ops(|b| {
        let (x, u) = (b.scalar(I16), b.scalar(I16).unsigned());
        let _ = [x.abs(), x.pow(3), x.div_ceil(3), x.div_floor(3), x.count_ones(), x.leading_zeros()];
        let _ = [x.trailing_zeros(), -x, !x, x / 3, x % 3, x >> 1, x << 1, x.min(1), u / 3, u % 3, u >> 1, u.min(1)];
    });
    assert_snapshot!([floats, integers].join("\n\n").replace(' ', "\n"));
}

#[test]
fn ops_carry_their_callers_location() {
    let frontend = |line| SourceLocation { file: "a \"b\".py".into(), line, column: 5 };
    let b = Builder::new("k", Semantics::Warpgroup).with_location(frontend(1)).with_threads(256);
    let x = b.located(frontend(2), || b.scalar(F32));
    let y = b.located(frontend(3), || -b.located(frontend(4), || x.exp()));
    let (_, line) = (y * y, line!());
    let text = String::from_utf8(b.finish().unwrap().bytes().to_vec()).unwrap();
    assert_snapshot!(text.replace(&format!("{}\":{line}:", file!()), "HERE\":"));
}

#[test]
fn block_code_states_its_plan_its_independent_loops_and_its_mixed_products() {
    let b = Builder::new("k", Semantics::Block).with_plan("stages=3".parse().unwrap());
    let (x, w, out) = (b.array(F8E4M3, &[64, 32]), b.array(F8E5M2, &[32, 8]), b.array(F32, &[4, 64, 8]));
    b.for_each(steps(0, 4, 1).independent(), |i| {
        out.view([at(i)]).store(x.load().matmul(w.load(), b.constant(F32, 0)));
    });
    let source = b.finish().unwrap_or_else(|mistakes| panic!("{mistakes}"));
    let text = String::from_utf8_lossy(source.bytes());
    for expected in ["mgpu.semantics = \"block\"", "stages = 3", "{mgpu.independent}", "mgpu.fp8"] {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
}
