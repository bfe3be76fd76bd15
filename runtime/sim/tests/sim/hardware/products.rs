//! Probes of `wgmma` and `mma`. Operands fill all of shared memory, so a probe needs no knowledge of where a descriptor leads.

use super::numbers::{Kind, Random};
use super::probe::{Probe, Tolerance, expand};

const B_START: usize = 10240;
const IMAGE: usize = 45056;
const FRAGMENTS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Data {
    /// Small enough that every sum is exact.
    Integers,
    /// Those, with some infinities and NaNs; for integer types, any bits.
    Extremes,
    /// Those, but A is subnormal and the sums start at zero.
    Subnormals,
    /// Below 1 in magnitude, with all bits of the fraction in use.
    Fractions,
}

#[derive(Clone, Copy)]
struct Product<'a> {
    /// Of the sum, A and B.
    types: &'a str,
    columns: usize,
    /// In bytes; 16 is no swizzle.
    swizzle: u64,
    /// How many bytes into the swizzle's pattern the operands start, and the descriptors' base offset.
    start: (u64, u64),
    transposed: [bool; 2],
    a_in_registers: bool,
    accumulates: bool,
    signs: [i32; 2],
    data: Data,
}

pub fn probes() -> impl Iterator<Item = Probe> {
    let all = [
        "{f32,f16}.f16.f16",
        "f32.{bf16.bf16,tf32.tf32}",
        "{f32,f16}.{e4m3,e5m2}.{e4m3,e5m2}",
        "s32.{s8,u8}.{s8,u8}{,.satfinite}",
    ];
    let mut probes = Vec::new();
    for types in &all.into_iter().flat_map(expand).collect::<Vec<_>>() {
        let plain = Product {
            types,
            columns: 48,
            swizzle: 128,
            start: (0, 0),
            transposed: [false; 2],
            a_in_registers: false,
            accumulates: true,
            signs: [1; 2],
            data: Data::Integers,
        };
        let mut products = vec![Product { accumulates: false, ..plain }, Product { data: Data::Extremes, ..plain }];
        for swizzle in [16, 32, 64, 128] {
            products.extend([false, true].map(|a_in_registers| Product { swizzle, a_in_registers, ..plain }));
        }
        if !types.starts_with("s32") {
            products.extend([[-1, 1], [1, -1]].map(|signs| Product { signs, ..plain }));
            products.extend([Data::Subnormals, Data::Fractions].map(|data| Product { data, columns: 8, ..plain }));
        }
        if types.ends_with("f16") {
            for swizzle in [16, 32, 64, 128] {
                let wide = Product { swizzle, columns: 136, ..plain };
                products.extend(
                    [[true, false], [false, true], [true, true]].map(|transposed| Product { transposed, ..wide }),
                );
                products.push(Product { transposed: [false, true], a_in_registers: true, ..wide });
            }
        }
        if types == "f32.bf16.bf16" {
            products.extend([8, 24, 128, 256].map(|columns| Product { columns, ..plain }));
            products.extend([(32, 0), (96, 0), (384, 0), (384, 3)].map(|start| Product { start, ..plain }));
            products.push(Product { start: (32, 0), swizzle: 64, ..plain });
        }
        probes.extend(products.into_iter().map(Product::probe));
    }
    probes.into_iter()
}

pub fn warp_probes() -> impl Iterator<Item = Probe> {
    let all = [
        "{8,16} {f32.f16.f16.f32,f16.f16.f16.f16,f32.bf16.bf16.f32}",
        "8 f32.tf32.tf32.f32",
        "32 f32.{e4m3,e5m2}.{e4m3,e5m2}.f32",
        "{16,32} {,satfinite.}s32.{s8,u8}.{s8,u8}.s32",
    ];
    let forms = all.into_iter().flat_map(expand);
    forms.flat_map(|form| [Data::Integers, Data::Extremes].map(|data| warp_probe(&form, data)))
}

/// Each thread finds C, A and B in 16 bytes each, and D replaces C. `form` is K and the types.
fn warp_probe(form: &str, data: Data) -> Probe {
    let (depth, types) = form.split_once(' ').unwrap();
    let (opcode, depth) = (format!("m16n8k{depth}.row.col.{types}"), depth.parse::<usize>().unwrap());
    let name = format!("mma {opcode} of {data:?}");
    let kinds: Vec<_> = types.split('.').filter_map(Kind::named).collect();
    let buffer = data.fill(&kinds, [FRAGMENTS; 3], &mut Random::for_probe(&name));
    let list = |first: usize, count: usize| {
        format!("{{{}}}", (first..first + count).map(|n| format!("%r{n}")).collect::<Vec<_>>().join(", "))
    };
    let load = |role: usize| format!("ld.global.v4.b32 {}, [%d0+{}];", list(4 * role, 4), role * FRAGMENTS);
    let (sums, bytes) = (kinds[0].bytes(), depth * kinds[1].bytes());
    let operands = [list(12, sums), list(4, bytes / 8), list(8, bytes / 16), list(0, sums)].join(", ");
    let body = format!(
        "mad.wide.u32 %d0, %t, 16, %g; {} mma.sync.aligned.{opcode} {operands}; st.global.v{sums}.b32 [%d0], {};",
        [0, 1, 2].map(load).concat(),
        list(12, sums)
    );
    Probe::new(name, body, buffer, FRAGMENTS)
}

impl Data {
    /// An element of the sum, A or B, as `role` is 0, 1 or 2.
    fn element(self, role: usize, kind: Kind, random: &mut Random) -> u64 {
        let (sign, small) = (random.below(2) * kind.sign(), kind.integer(random.below(7) as i64 - 3));
        match (self, kind.fraction_and_bias()) {
            (Data::Extremes, None) if role == 0 => kind.sign().wrapping_add(random.below(1 << 17)) - (1 << 16),
            (Data::Extremes, None) => random.bits(),
            (Data::Extremes, Some((fraction, bias))) if random.below(100) == 0 => match kind.bits - fraction {
                // e4m3 has no infinity, and one NaN.
                5 => sign | 0x7f,
                _ => sign | (2 * bias + 1) << fraction | random.pick(&[0, 0, 1, 1 << (fraction - 1)]),
            },
            (Data::Subnormals, _) if role == 0 => 0,
            (Data::Subnormals, Some((fraction, _))) if role == 1 => sign | random.below(4) << (fraction - 2),
            (Data::Fractions, Some((fraction, bias))) => {
                sign | (bias - 1 - random.below(4)) << fraction | random.below(1 << fraction)
            }
            _ => small,
        }
    }

    /// This many bytes of the sum, of A and of B.
    fn fill(self, kinds: &[Kind], sizes: [usize; 3], random: &mut Random) -> Vec<u8> {
        let mut buffer = Vec::new();
        for (role, bytes) in sizes.into_iter().enumerate() {
            let size = kinds[role].bytes();
            for _ in 0..bytes / size {
                buffer.extend(&self.element(role, kinds[role], random).to_le_bytes()[..size]);
            }
        }
        buffer
    }
}

impl Product<'_> {
    fn name(self) -> String {
        let Self { types, columns, swizzle, start, transposed, a_in_registers, accumulates, signs, data } = self;
        let mut name = format!("wgmma {types} n{columns} of {data:?}, swizzle {swizzle}");
        let notes = [
            (start != (0, 0), format!("start {start:?}")),
            (transposed[0], "A transposed".into()),
            (transposed[1], "B transposed".into()),
            (a_in_registers, "A in registers".into()),
            (!accumulates, "overwriting".into()),
            (signs != [1; 2], format!("signs {signs:?}")),
        ];
        notes.iter().filter(|(holds, _)| *holds).for_each(|(_, note)| name += &format!(", {note}"));
        name
    }

    fn descriptor(self, transposed: bool) -> u64 {
        let leading = if transposed && self.swizzle > 16 { 2048 } else { 512 };
        let mode = [0, 3, 2, 1][(self.swizzle / 16).ilog2() as usize];
        (self.start.0 / 16) | (leading / 16) << 16 | (1024 / 16) << 32 | self.start.1 << 49 | mode << 62
    }

    fn probe(self) -> Probe {
        let (name, types) = (self.name(), self.types);
        let kinds: Vec<_> = types.split('.').filter_map(Kind::named).collect();
        let (count, depth) = (self.columns * kinds[0].bytes() / 8, 32 / kinds[1].bytes());
        let (observed, mut random) = (512 * count, Random::for_probe(&name));
        let buffer = self.data.fill(&kinds, [observed, FRAGMENTS + B_START, IMAGE - B_START], &mut random);

        let fragment = "{%r0, %r1, %r2, %r3}";
        let each_sum =
            |step: &dyn Fn(usize, usize) -> String| (0..count).map(|n| step(n + 8, 512 * n)).collect::<Vec<_>>();
        let loads = each_sum(&|n, at| format!("ld.global.b32 %r{n}, [%d3+{at}];")).concat();
        let stores = each_sum(&|n, at| format!("st.global.b32 [%d3+{at}], %r{n};")).concat();
        let mut operands = format!("{{{}}}", each_sum(&|n, _| format!("%r{n}")).join(", "));
        operands +=
            &format!(", {}, %d1, {}", if self.a_in_registers { fragment } else { "%d0" }, u8::from(self.accumulates));
        if !types.starts_with("s32") {
            operands += &format!(", {}, {}", self.signs[0], self.signs[1]);
        }
        for &transposed in self.transposed.iter().skip(self.a_in_registers.into()).filter(|_| kinds[1].bits == 16) {
            operands += &format!(", {}", u8::from(transposed));
        }
        let body = format!(
            "add.u32 %r7, %s, {IMAGE}; setp.eq.u32 %p7, %t, 0; @%p7 mbarrier.init.shared.b64 [%r7], 1; fence.proxy.async; bar.sync 0;
            @%p7 mbarrier.arrive.expect_tx.shared.b64 _, [%r7], {IMAGE};
            @%p7 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%g+{}], {IMAGE}, [%r7]; {}
            mad.wide.u32 %d2, %t, 16, %g; ld.global.v4.b32 {fragment}, [%d2+{observed}]; mad.wide.u32 %d3, %t, 4, %g; {loads}
            shr.u32 %r7, %s, 4; cvt.u64.u32 %d2, %r7; add.u64 %d0, %d2, {:#x}; add.u64 %d1, %d2, {:#x};
            wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n{}k{depth}.{types} {operands};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {stores}",
            observed + FRAGMENTS,
            crate::kernel::wait("%r7", "0"),
            self.descriptor(self.transposed[0]),
            self.descriptor(self.transposed[1]) + B_START as u64 / 16,
            self.columns,
        );
        let tolerance = (self.data == Data::Fractions).then(|| tolerance(kinds[0], kinds[1]));
        Probe { tolerance, ..Probe::new(name, body, buffer, observed) }
    }
}

/// The tensor cores cut each product short before they add, and the simulator does not.
fn tolerance(sum: Kind, factor: Kind) -> Tolerance {
    let bound = 2_f64.powi(if factor.bits == 8 { -10 } else { -21 });
    Tolerance { kind: sum, bound: Box::new(move |_, _| bound) }
}
