//! Faults that are left when the process ends.

use mgpu_runtime::{Gpu, Stream};

use crate::contexts::SEPARATE;
use crate::{in_child, in_context, launch, load, signature, variant};

/// Checks the status of a process that runs `test`, and the lines of the faults that it prints.
fn assert_ends(flags: &[&str], status: i32, lines: &[u32], test: impl FnOnce()) -> Option<String> {
    let output = in_child(Some(flags), test)?;
    let said = String::from_utf8(output.stderr).unwrap();
    let faults = said.lines().filter_map(|line| line.split_once(":1: error: out of bounds")?.0.strip_prefix("k.mlir:"));
    let printed: Vec<u32> = faults.map(|line| line.parse().unwrap()).collect();
    assert_eq!((output.status.code(), &printed[..]), (Some(status), lines), "{said}");
    Some(said)
}

fn fault(line: u32) {
    launch(load(&variant(line)).unwrap(), &[1], 9).unwrap();
}

#[test]
fn the_fault_of_each_gpu_is_printed() {
    assert_ends(&[], 3, &[5, 6], || {
        fault(5);
        launch(Gpu::open(1).unwrap().load(&signature(), &variant(6)).unwrap(), &[1], 9).unwrap();
    });
}

#[test]
fn a_reported_fault_is_not_printed() {
    assert_ends(&[], 0, &[], || {
        fault(5);
        Gpu::open(0).unwrap().wait(Stream::DEFAULT).unwrap_err();
    });
}

#[test]
fn a_running_kernel_is_waited_for() {
    assert_ends(&["-DSLOW"], 3, &[5], || {
        let gpu = Gpu::open(0).unwrap();
        in_context(SEPARATE, || fault(5));
        assert!(!gpu.has_fault());
    });
}

#[test]
fn a_kernel_that_never_ends_does_not_keep_the_process() {
    let said = assert_ends(&["-DHANG"], 3, &[5], || fault(5));
    assert!(said.is_none_or(|said| said.contains("waited 10s")));
}

#[test]
fn a_failing_status_is_kept() {
    assert_ends(&[], 7, &[5], || {
        fault(5);
        std::process::exit(7);
    });
}

#[test]
fn earlier_exit_handlers_still_run() {
    extern "C" fn farewell() {
        // SAFETY: the text has that many bytes.
        unsafe { libc::write(2, c"farewell".as_ptr().cast(), 8) };
    }
    let said = assert_ends(&[], 3, &[5], || {
        // SAFETY: the handler only writes.
        unsafe { libc::atexit(farewell) };
        fault(5);
    });
    assert!(said.is_none_or(|said| said.ends_with("farewell")));
}

#[test]
fn a_child_of_fork_leaves_the_fault_to_its_parent() {
    assert_ends(&[], 3, &[5], || {
        fault(5);
        let mut status = -1;
        // SAFETY: the child only exits, and the pointer is to a local.
        unsafe {
            match libc::fork() {
                0 => libc::exit(0),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
    });
}
