//! Times the simulator on three kernels, with checks on and off.

use std::error::Error;
use std::time::Instant;

use mgpu_sim::{Launch, Memory, Options, Program};

const PTX: &str = "
.extern .shared .align 16 .b8 tile[];
.entry add(.param .u64 x, .param .u64 y, .param .u64 z) {
    .reg .b32 %r<4>; .reg .b64 %d<4>;
    ld.param.b64 %d0, [x]; ld.param.b64 %d1, [y]; ld.param.b64 %d2, [z];
    mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; mad.lo.u32 %r0, %r0, 128, %r1; mul.wide.u32 %d3, %r0, 4;
    add.u64 %d0, %d0, %d3; add.u64 %d1, %d1, %d3; add.u64 %d2, %d2, %d3;
    ld.global.f32 %r2, [%d0]; ld.global.f32 %r3, [%d1]; add.f32 %r2, %r2, %r3; st.global.f32 [%d2], %r2;
}
// Each block stores a word, and then counts itself with release and acquire.
.entry tiny(.param .u64 x, .param .u64 y, .param .u64 z) {
    .reg .pred %p; .reg .b32 %r<3>; .reg .b64 %d<3>;
    ld.param.b64 %d0, [x]; ld.param.b64 %d1, [y]; ld.param.b64 %d2, [z];
    mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; setp.eq.u32 %p, %r1, 0; mad.wide.u32 %d2, %r0, 4, %d2;
    ld.global.b32 %r2, [%d0]; @%p st.global.b32 [%d2], %r2; bar.sync 0; @%p atom.acq_rel.gpu.global.add.u32 %r2, [%d1], 1;
}
// 100 times, each thread writes a word of shared memory and sums those of all 128 threads.
.entry share(.param .u64 x, .param .u64 y, .param .u64 z) {
    .reg .pred %p; .reg .b32 %r<6>;
    mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r0, %r0, 4, %r1; mov.u32 %r2, 0; mov.f32 %r5, 0.0;
round:
    st.shared.b32 [%r0], %r2; bar.sync 0; mov.u32 %r3, 0;
word:
    add.u32 %r4, %r1, %r3; ld.shared.f32 %r4, [%r4]; add.f32 %r5, %r5, %r4;
    add.u32 %r3, %r3, 4; setp.lt.u32 %p, %r3, 512; @%p bra word;
    bar.sync 0; add.u32 %r2, %r2, 1; setp.lt.u32 %p, %r2, 100; @%p bra round;
}";

fn main() -> Result<(), Box<dyn Error>> {
    let program = Program::parse(PTX)?;
    let params = [1 << 32, 2 << 32, 3 << 32];
    for (entry, blocks) in [("add", 8192), ("tiny", 70_000), ("share", 10)] {
        for checks in [true, false] {
            let mut buffers = params.map(|_| vec![1; 4 << 20]);
            let mut memory = Memory::new();
            params.iter().zip(&mut buffers).for_each(|(&address, buffer)| memory.map(address, buffer));
            let launch = Launch {
                entry,
                grid: [blocks, 1, 1],
                threads: 128,
                shared_bytes: 512,
                params: &params,
                ..Launch::default()
            };
            let start = Instant::now();
            if let Some(finding) = program.run(&launch, &mut memory, &Options::default().with_checks(checks))?.finding {
                return Err(finding.to_string().into());
            }
            println!("{entry}, checks {}: {:.2?}", if checks { "on" } else { "off" }, start.elapsed());
        }
    }
    Ok(())
}
