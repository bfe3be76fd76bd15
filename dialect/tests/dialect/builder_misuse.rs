//! Each mistake is reported once, at the line that makes it.

use insta::assert_snapshot;
use mgpu_dialect::{
    Diagnostic,
    builder::{Element::*, *},
};

/// Shows a location as the code there, so that the snapshots do not depend on line numbers.
fn show(diagnostic: &Diagnostic) -> String {
    assert_eq!(diagnostic.location.file, file!(), "{diagnostic}");
    let line = include_str!("builder_misuse.rs").lines().nth(diagnostic.location.line as usize - 1).unwrap();
    let help = diagnostic.help.iter().map(|help| format!("  help: {help}\n"));
    let head = format!("{}\n  {}: {}\n", line.trim(), diagnostic.severity, diagnostic.message);
    [head].into_iter().chain(help).chain(diagnostic.notes.iter().map(show)).collect()
}

fn report(b: Builder) -> String {
    b.finish().expect_err("a kernel with mistakes").0.iter().map(show).collect::<Vec<_>>().join("\n")
}

fn mistakes(build: impl FnOnce(&Builder)) -> String {
    let b = Builder::new("k", Semantics::Warpgroup);
    build(&b);
    report(b)
}

#[test]
fn wrong_elements() {
    assert_snapshot!(mistakes(|b| {
        let (half, byte) = (b.full(F16, &[8], 1), b.scalar(I8));
        let _ = half + b.scalar(F32);
        let _ = 0.5 * byte;
        let _ = half << 1;
        byte.exp();
        byte.lt(200);
        byte.unsigned().lt(-1);
        half.max(-1e9);
        b.constant(F8E4M3, f32::INFINITY);
        half.gt(0).sum(0);
        half.gt(0).select(1, 0);
        byte.select(half, 0);
        half.saturate(F32);
        byte.bitcast(I32);
    }));
}

#[test]
fn wrong_shapes() {
    assert_snapshot!(mistakes(|b| {
        let v = b.full(F32, &[4, 96], 0);
        let _ = v - v.sum(1);
        v.sum(2);
        v.sum([1, 1]);
        v.reshape(&[100]);
        v.transpose(&[0, 0]);
        v.slice(&[2, 0], &[3, 96]);
        v.extract([4]);
        v.broadcast(&[1 << 40, 4, 96]);
        b.iota(I32, &[1; 9], 0);
        b.concat(&[v, v.transpose(&[1, 0])], 0);
        v.matmul(v, v);
        v.contract("mk,nk->mnk", v, v);
        v.pin(Layout::Wgmma);
    }));
}

#[test]
fn wrong_views() {
    assert_snapshot!(mistakes(|b| {
        let x = b.array(F32, &[DYNAMIC, 8]);
        b.array(F32, &[-1]);
        b.strided_array(F32, &[4, 4], &[1]);
        x.load();
        x.view([at(0), at(0), at(0)]);
        x.view([at(b.scalar(F32))]);
        x.view([slice(0, 1, -4)]);
        x.view([tile(b.tile_number(0), 0)]);
        x.view([gather(b.iota(I32, &[2, 2], 0))]);
        x.view([at(0)]).store(b.full(F32, &[2, 8], 0));
        x.extent(2);
    }));
}

#[test]
fn wrong_regions() {
    assert_snapshot!(mistakes(|b| {
        let (x, mut escaped) = (b.scalar(F32), None);
        b.when(x.gt(0), || escaped = Some(x * 2));
        escaped.unwrap().exp();
        b.when(x.broadcast(&[4]).gt(0), || ());
        b.fold(steps(0, 4, 1), x, |_, sum| sum + b.full(F32, &[4], 1));
        b.if_else(x.gt(0), || vec![x], || vec![x, x]);
        b.while_loop(x, |x| x, |x| x);
        b.reduce(x.broadcast(&[4]), 0, |x, y| x.lt(y));
        b.inline(x, &[], &[], |_| ());
        b.inline(x, &[Layout::Uniform], &[(Layout::Strided(2), &[256])], |x| x.broadcast(&[4]));
    }));
}

#[test]
fn the_verifier_adds_its_findings_and_no_mistake_cascades() {
    assert_snapshot!(mistakes(|b| {
        let x = b.array(F32, &[128]);
        let wrong = x.load() + b.scalar(I32);
        x.store(b.fold(steps(0, 4, 1), wrong, |_, v| (v * 2).exp()).sum(0));
        b.assert(wrong.gt(0), "positive");
        for _ in 0..3 {
            x.load().count_ones();
        }
        x.copy_to(x);
        b.print("{} {}", b.block_id(Axis::X));
    }));
}

#[test]
fn lane_ops_need_lane_code() {
    assert_snapshot!(mistakes(|b| _ = b.thread_id()));
}

#[test]
fn a_value_of_another_kernel_spoils_both() {
    let (first, second) = (Builder::new("first", Semantics::Lane), Builder::new("second", Semantics::Lane));
    let x = first.scalar(F32);
    second.array(F32, &[]).store(x);
    let (first, second) = (report(first), report(second));
    assert_eq!(first, second);
    assert_snapshot!(first);
}

#[test]
fn a_mistake_has_the_frontends_location() {
    let b = Builder::new("k", Semantics::Lane);
    b.located(SourceLocation { file: "model.py".into(), line: 12, column: 7 }, || b.scalar(I32).sqrt());
    assert!(b.finish().unwrap_err().to_string().starts_with("model.py:12:7: error: `sqrt` does not apply to `i32`"));
}

#[test]
fn regions_nest_to_a_limit() {
    fn nest(b: &Builder, depth: usize) {
        if depth > 0 {
            b.for_each(steps(0, 2, 1), |_| nest(b, depth - 1));
        }
    }
    let b = Builder::new("k", Semantics::Lane);
    nest(&b, 64);
    mgpu_dialect::ir::Module::parse(&Default::default(), &b.finish().unwrap()).unwrap();
    assert_snapshot!(mistakes(|b| nest(b, 200)));
}

#[test]
fn wrong_pipelines() {
    assert_snapshot!(mistakes(|b| {
        let (x, stages) = (b.array(F32, &[128]), |count| Stages::new(count).buffer(F32, &[128]));
        b.pipeline(&stages(1).delay_release(), 4, |_| [x], (), |_, _, ()| ());
        b.pipeline(&stages(2), 4, |_| [x, x], (), |_, _, ()| ());
        b.pipeline(&Stages::new(2).multicast_buffer(F32, &[128], Axis::X), 4, |_| [x], (), |_, _, ()| ());
        let produce = |mut producer| {
            b.for_each(steps(0, 2, 1), |_| Producer::load(&mut producer, 4, |_| [x]));
            producer
        };
        b.specialized_pipeline(&stages(2), Roles::default(), produce, |consumer| consumer);
    }));
}

#[test]
fn wrong_rings() {
    assert_snapshot!(mistakes(|b| {
        let (x, stages) = (b.array(F32, &[64]), Stages::new(2).buffer(F32, &[128]));
        b.ring(&stages.clone().delay_release(), 0);
        b.ring(&Stages::new(2), 0).take(0);
        let ring = b.ring(&stages, 1);
        ring.release(b.constant(F32, 0));
        ring.load(0, [x]);
        b.roles([Role::new(1, |_| ()).registers(40), Role::new(1, |_| ())]);
    }));
}

#[test]
fn block_code_has_no_schedule_of_its_own() {
    let b = Builder::new("k", Semantics::Block);
    let (x, stages) = (b.array(F16, &[DYNAMIC, 64]), Stages::new(2).buffer(F16, &[64, 64]));
    let part = |step| [x.view([slice(step, 1, 64)]).padded(0)];
    b.pipeline(&stages, 4, part, (), |_, buffers, ()| _ = buffers[0].load());
    b.specialized_pipeline(&stages, Roles::default(), |producer| producer, |consumer| consumer);
    b.warpgroup_id();
    b.thread_id();
    b.barrier();
    assert_snapshot!(report(b));
}

#[test]
fn block_code_has_no_threads_of_its_own() {
    assert_snapshot!(report(Builder::new("k", Semantics::Block).with_threads(256)));
}
