//! A launch ends with an error when its caller asks, or when the host's memory is short.

use std::ops::ControlFlow;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use mgpu_sim::{Launch, Memory, Options, Program, SimError, Watch};

use crate::kernel::{BUFFER, module};

fn launch(blocks: u32, threads: u32) -> Launch<'static> {
    Launch { entry: "k", grid: [blocks, 1, 1], threads, params: &[BUFFER], ..Launch::default() }
}

#[test]
fn a_poll_on_the_calling_thread_stops_a_launch() {
    let endless_in =
        |block: u32| format!("setp.ne.u32 %p0, blk, {block}; @%p0 ret; again: add.u32 %r0, %r0, 1; bra again;");
    // Whichever core takes the endless block, and where no block is long.
    let launches = [(endless_in(0), 1), (endless_in(0), 9), (endless_in(5000), 5001), (String::new(), i32::MAX as u32)];
    for (body, blocks) in launches {
        let program = Program::parse(&module("", &body)).unwrap();
        for checks in [false, true] {
            let (caller, polls) = (thread::current().id(), AtomicU32::new(0));
            let poll = || {
                assert_eq!(thread::current().id(), caller);
                if polls.fetch_add(1, Ordering::Relaxed) < 2 {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            };
            let options = Options::default().with_checks(checks).with_step_budget(u64::MAX);
            let watch = Watch::default().with_poll(&poll);
            let ended = program.run_watched(&launch(blocks, 1), &mut Memory::new(), &options, watch);
            assert_eq!((ended, polls.into_inner()), (Err(SimError::Stopped), 3));
        }
    }
}

#[test]
fn too_little_memory_is_an_error() {
    const INSIDE: &str = "MGPU_TEST_HAS_MEMORY_LIMIT";
    if std::env::var_os(INSIDE).is_none() {
        let limited = ["-c", "ulimit -v 500000 && exec \"$0\" --exact stopping::too_little_memory_is_an_error"];
        let done = Command::new("sh").args(limited).arg(std::env::current_exe().unwrap()).env(INSIDE, "1").output();
        let done = done.unwrap();
        assert!(done.status.success() && String::from_utf8_lossy(&done.stdout).contains("1 passed"), "{done:?}");
        return;
    }
    let run = |body: &str, launch: Launch<'_>, checks| {
        let (mut buffer, mut memory) = (vec![0; 32 << 20], Memory::new());
        memory.map(BUFFER, &mut buffer);
        Program::parse(&module("", body)).unwrap().run(&launch, &mut memory, &Options::default().with_checks(checks))
    };
    // One byte in each KiB, for which the checks keep 48 KiB.
    let scatter = "mad.lo.u32 %r0, blk, 32, t; mad.wide.u32 %d0, %r0, 1024, g; st.global.b8 [%d0], 1;";
    assert_eq!(run(scatter, launch(1024, 32), true), Err(SimError::OutOfMemory { checks: true }));
    assert_eq!(run(scatter, launch(1024, 32), false).unwrap().finding, None);
    // A clock for each address that is released through.
    let release = "mad.lo.u32 %r0, blk, 1024, t; mad.wide.u32 %d0, %r0, 4, g; st.release.gpu.global.b32 [%d0], 1;";
    assert_eq!(run(release, launch(8192, 1024), true), Err(SimError::OutOfMemory { checks: true }));
    let local = ".local .b8 frame[500000]; st.local.b8 [frame], 1;";
    for checks in [false, true] {
        assert_eq!(run(local, launch(4, 1024), checks), Err(SimError::OutOfMemory { checks }));
    }
}
