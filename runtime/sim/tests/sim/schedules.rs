//! The order in which blocks run.

use mgpu_sim::Options;

use crate::kernel::Kernel;

/// Each block takes a ticket when it starts, and another after a loop of `trips`.
fn tickets(trips: u32, options: Options) -> Vec<[u32; 2]> {
    let body = format!(
        "mad.wide.u32 %d0, blk, 8, g; atom.global.add.u32 %r0, [g], 1; mov.b32 %r1, 0;
        again: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, {trips}; @%p0 bra again;
        atom.global.add.u32 %r1, [g], 1; st.global.v2.b32 [%d0+8], {{%r0, %r1}};"
    );
    let mut buffer = vec![0; 8 + 8 * 20];
    assert_eq!(Kernel::new(1, &body).blocks(20).run(&mut buffer, &options).finding, None);
    let words: Vec<_> = buffer[8..].as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    words.as_chunks().0.to_vec()
}

#[test]
fn only_seed_0_runs_blocks_one_at_a_time() {
    for checks in [false, true] {
        let options = Options::default().with_checks(checks);
        assert_eq!(tickets(100, options), (0..20).map(|block| [2 * block, 2 * block + 1]).collect::<Vec<_>>());
        for seed in 1..6 {
            let taken = tickets(100, options.with_seed(seed));
            assert!(taken.windows(2).any(|pair| pair[0][0] < pair[1][0] && pair[1][1] < pair[0][1]), "{taken:?}");
            assert_eq!(taken, tickets(100, options.with_seed(seed)));
            assert_ne!(taken, tickets(100, options.with_seed(seed + 1)));
        }
    }
}

#[test]
fn blocks_that_take_turns_each_have_the_whole_budget() {
    for seed in 0..4 {
        assert_eq!(tickets(100_000, Options::default().with_seed(seed).with_step_budget(301_000)).len(), 20);
    }
}
