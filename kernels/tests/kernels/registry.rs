use mgpu::Element::{BF16, F32, I8, I64};
use mgpu::{Array, Target};
use mgpu_kernels::{Error, Plan, Setting, entry};

use crate::harness::{ok, zeros};

tests![
    calls_that_do_not_fit_are_refused,
    a_new_length_builds_nothing,
    dense_kernels_use_the_fast_instructions,
    a_named_target_is_planned_for,
    a_limit_on_resident_blocks_reaches_the_variant
];

fn plan(name: &str, arrays: &[&Array], options: &[(&str, Setting<'_>)]) -> Result<Plan, Error> {
    entry(name)?.plan(None, &arrays.iter().map(|array| array.as_arg()).collect::<Vec<_>>(), options)
}

fn a_named_target_is_planned_for() {
    let [a, b, out] = &[(); 3].map(|()| zeros(BF16, &[512, 512]));
    for target in Target::ALL {
        let named = ("target", target.limits().name.into());
        let copy = ok(plan("copy", &[a, out], &[named]));
        assert_eq!(
            ok(copy.launches()[0].kernel().specialize(&mgpu::Facts::default())).variant().target,
            target.to_string()
        );
        match plan("matmul", &[a, b, out], &[named, ("cluster", 2.into())]) {
            Ok(_) => assert!(target.limits().cluster_size > 1, "{target}"),
            Err(error) => assert!(error.to_string().contains(&format!("expected 1 for `{target}`")), "{error}"),
        }
    }
}

fn a_limit_on_resident_blocks_reaches_the_variant() {
    for (given, expected) in [(6, Some(6)), (0, None)] {
        let plan = ok(plan("copy", &[&zeros(F32, &[9]), &zeros(F32, &[9])], &[("resident_blocks", given.into())]));
        let compiled = ok(plan.launches()[0].kernel().specialize(&mgpu::Facts::default()));
        assert_eq!(compiled.variant().resident_blocks.map(u8::from), expected);
    }
}

fn calls_that_do_not_fit_are_refused() {
    let refused = |name, arrays: &[&Array], options: &[_], expected| match plan(name, arrays, options) {
        Err(Error::Refused(message)) => assert!(message.contains(expected), "{message}"),
        other => panic!("expected {expected:?}, found {other:?}"),
    };
    let [x, y, vector, bytes] = &[zeros(F32, &[4, 4]), zeros(F32, &[4, 4]), zeros(F32, &[4]), zeros(I8, &[4, 4])];
    let sum = ("op", "sum".into());
    refused("copi", &[], &[], "no kernel \"copi\"; the kernels are copy, ");
    refused("copy", &[x], &[], "copy: expected the arrays x, out; found 1");
    refused("copy", &[x, vector], &[], "`x` has shape 4x4, which does not broadcast to 4");
    refused("copy", &[x, y], &[("tile", 1.into())], "no option \"tile\"");
    refused("copy", &[x, y], &[("tile_rows", 0.into())], "`tile_rows` is 0; expected an integer from 1");
    refused("binary", &[x, x, y], &[], "`op` is missing; expected one of add, ");
    refused("binary", &[x, bytes, y], &[("op", "add".into())], "`y` holds i8; expected f32");
    refused("transpose", &[x, x], &[], "`out` overlaps `x`");
    refused("copy", &[&ok(x.view(0, &[15], &[1])), &ok(x.view(1, &[15], &[1]))], &[], "`out` overlaps `x`");
    refused("reduce", &[x, vector], &[sum, sum], "`op` is given twice");
    refused("reduce", &[x, vector], &[sum, ("axis", 2.into())], "`axis` is 2; expected -2 to 1");
    refused("reduce", &[x, y], &[sum], "`out` has shape 4x4; expected 4");
    refused("reduce", &[&zeros(F32, &[4, 0]), vector], &[("op", "max".into())], "the axis of `x` is empty");
    refused("softmax", &[bytes, y], &[], "`x` holds i8");
    refused("rms_norm", &[x, vector, y], &[("eps", f64::NAN.into())], "`eps` is NaN");
}

fn a_new_length_builds_nothing() {
    let kernel = |name, shape: &[i64]| {
        let plan = ok(plan(name, &[&zeros(F32, shape), &zeros(F32, shape)], &[]));
        std::ptr::from_ref(plan.launches()[0].kernel().signature())
    };
    assert_eq!(kernel("copy", &[100]), kernel("copy", &[7, 30, 50]));
    assert_eq!(kernel("softmax", &[9, 1000]), kernel("softmax", &[70, 3, 996]));
    assert_ne!(kernel("softmax", &[9, 1000]), kernel("softmax", &[9, 96]));
}

fn dense_kernels_use_the_fast_instructions() {
    let ptx = |name, arrays: &[&Array], options: &[_]| {
        let plan = ok(plan(name, arrays, options));
        let launch = &plan.launches()[0];
        let facts = ok(launch.kernel().signature().bind(&launch.args())).facts();
        ok(launch.kernel().specialize(&facts)).variant().ptx.clone()
    };
    let sum = ptx("reduce", &[&zeros(I8, &[16, 4096]), &zeros(I64, &[16])], &[("op", "sum".into())]);
    assert!(sum.contains("dp4a") && sum.contains("redux.sync.add"), "{sum}");
    let transpose = ptx("transpose", &[&zeros(BF16, &[1024, 2048]), &zeros(BF16, &[2048, 1024])], &[]);
    let mut accesses = transpose.lines().filter(|line| line.contains("ld.global")).peekable();
    assert!(accesses.peek().is_some() && accesses.all(|line| line.contains(".v4.")), "{transpose}");
}
