//! Probes of instructions on which lanes work together, and of short sequences.

use super::numbers::Random;
use super::probe::{Probe, expand};

/// Each leaves results in `%r0` and `%p0`. `%r1` to `%r3` are random, and so is `%p1`; `%r4` has few values in a warp, or
/// one; `%r5` names the lane's half of the warp; `%r6` is the address of a shared word, which is zero.
const SEQUENCES: &str = "\
shfl.sync.{up,down,bfly,idx}.b32 %r0|%p0; %r1; {%r2,1,5,16}; {%r3,0,31,0x1807,0x1c1f}; -1
vote.sync.{all,any,uni}.pred %p0; {%p1,!%p1}; {-1,%r5}
vote.sync.ballot.b32 %r0; {%p1,!%p1}; {-1,%r5}
match.any.sync.b32 %r0; %r4; {-1,%r5}
match.all.sync.b32 %r0|%p0; %r4; {-1,%r5}
cvt.u64.u32 %d1; %r4 / shl.b64 %d1; %d1; 32 / match.any.sync.b64 %r0; %d1; -1
redux.sync.{add.u32,min.u32,max.u32,min.s32,max.s32,and.b32,or.b32,xor.b32} %r0; {%r1,%r4}; {-1,%r5}
elect.sync %r0|%p0; -1
activemask.b32 %r0
mov.u32 %r0; {%laneid,%lanemask_eq,%lanemask_lt,%lanemask_le,%lanemask_gt,%lanemask_ge,%ntid.x,%nctaid.x}
barrier.red.popc.u32 %r0; 1; {%p1,!%p1}
barrier.red.{and,or}.pred %p0; 1; %p1
add.cc.u32 %r0; %r1; %r2 / addc.cc.u32 %r0; %r0; %r3 / addc.u32 %r0; %r0; 0
sub.cc.u32 %r0; %r1; %r2 / subc.cc.u32 %r0; %r0; %r3 / subc.u32 %r0; %r0; 0
mad.{lo,hi}.cc.{u,s}32 %r0; %r1; %r2; %r3 / madc.hi.u32 %r0; %r0; %r2; %r3
{add,sub}.cc.{u,s}32 %r0; %r1; {%r2,%r1} / {addc,subc}.u32 %r0; %r3; 0
{add,sub}.cc.u32 %r0; %r1; %r2 / {addc,subc}.cc.u32 %r0; %r0; %r3 / {addc,subc}.u32 %r0; %r0; 0
sub.cc.u32 %r0; %r1; %r2 / madc.{lo,hi}.cc.u32 %r0; %r0; %r2; %r3 / {addc,subc}.u32 %r0; %r0; 0
mad.{lo,hi}.cc.u32 %r0; %r1; %r2; %r3 / subc.u32 %r0; %r0; 0
mul.wide.u32 %d1; %r1; %r2 / mul.wide.u32 %d2; %r2; %r3 / {add,sub}.cc.u64 %d1; %d1; %d2 / {addc,subc}.u64 %d1; %d2; 0 / cvt.u32.u64 %r0; %d1
red.shared.{add.u32,min.s32,max.u32,xor.b32} [%r6]; %r1 / bar.sync 0 / ld.shared.b32 %r0; [%r6]
atom.shared.{inc,dec}.u32 %r0; [%r6]; 37 / bar.sync 0 / ld.shared.b32 %r0; [%r6]";

const THREADS: usize = 512;

pub fn probes() -> impl Iterator<Item = Probe> {
    SEQUENCES.lines().flat_map(expand).map(|line| {
        // Commas would end a choice, so the table has semicolons between operands and slashes between instructions.
        let sequence = line.replace(';', ",").replace(" /", ";");
        let observed = 8 * THREADS;
        let body = format!(
            "mad.wide.u32 %d0, %t, 16, %g; ld.global.v4.b32 {{%r1, %r2, %r3, %r4}}, [%d0+{observed}];
            shr.u32 %r0, %t, 5; and.b32 %r4, %r4, %r0; and.b32 %r4, %r4, 3; setp.ne.u32 %p1, %r4, 0;
            and.b32 %r0, %t, 16; shl.b32 %r5, 0xffff, %r0;
            mov.b32 %r6, %s; mov.b32 %r0, 0; setp.eq.u32 %p0, %t, 0; @%p0 st.shared.b32 [%r6], 0; bar.sync 0;
            {sequence};
            selp.b32 %r1, 1, 0, %p0; mad.wide.u32 %d0, %t, 8, %g; st.global.v2.b32 [%d0], {{%r0, %r1}};"
        );
        let buffer = Random::for_probe(&sequence).bytes(24 * THREADS);
        Probe { threads: THREADS as u32, ..Probe::new(sequence, body, buffer, observed) }
    })
}
