//! Runs work that may crash, hang or exhaust the memory in a child process.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, ErrorKind, Seek, Write},
    os::{fd::AsRawFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    ptr::null_mut,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{crash, system};
use crate::bug;

/// The limit on the clock's time ends a child that is blocked. It leaves room for a very busy machine.
const WALL_SECONDS_PER_CPU_SECOND: u64 = 60;

pub(super) struct Budget {
    pub cpu_seconds: u64,
    /// Beyond what the process has mapped already.
    pub bytes: u64,
}

/// Why a child gave no answer.
pub(super) enum Loss {
    /// It crashed, or passed its budget.
    Work,
    Machine(io::Error),
}

/// `work` runs on a copy of this thread, and nothing that it changes is seen here.
pub(super) fn run<T: Serialize + DeserializeOwned>(budget: &Budget, work: impl FnOnce() -> T) -> Result<T, Loss> {
    // A pipe would not end while a child that the host forked meanwhile had it open.
    let mut answer = system::memory_file().map_err(Loss::Machine)?;
    let child = match unsafe { libc::fork() } {
        ..0 => return Err(Loss::Machine(io::Error::last_os_error())),
        0 => {
            let done = bug::catch(|| serve(budget, &answer, work)).unwrap_or_else(|_| std::process::abort());
            unsafe { libc::_exit(i32::from(done.is_err())) }
        }
        child => child,
    };
    let status = wait(child);
    answer.rewind().map_err(Loss::Machine)?;
    serde_json::from_reader(BufReader::new(answer)).map_err(|_| match status {
        Some(status)
            if !status.signal().is_some_and(|signal| signal == libc::SIGXCPU || crash::SIGNALS.contains(&signal)) =>
        {
            Loss::Machine(io::Error::other(format!("its process ended with {status}")))
        }
        _ => Loss::Work,
    })
}

fn serve<T: Serialize>(budget: &Budget, answer: &File, work: impl FnOnce() -> T) -> io::Result<()> {
    let answer = system::duplicate(answer.as_raw_fd())?;
    let lower = |resource, most: u64| {
        let mut limit = system::limit(resource);
        limit.rlim_cur = limit.rlim_cur.min(most);
        unsafe { libc::setrlimit(resource, &limit) };
    };
    lower(libc::RLIMIT_CPU, budget.cpu_seconds);
    if let Some([mapped, _]) = system::mapped_bytes() {
        lower(libc::RLIMIT_AS, mapped + budget.bytes);
    }
    unsafe {
        // A crash is to run none of the host's handlers, leave no core, and print nothing.
        for signal in 1..libc::SIGRTMIN() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), null_mut());
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::close(libc::STDERR_FILENO);
        libc::alarm((budget.cpu_seconds * WALL_SECONDS_PER_CPU_SECOND) as u32);
    }
    let mut writer = BufWriter::new(answer);
    serde_json::to_writer(&mut writer, &work())?;
    writer.flush()
}

/// It returns when the child has ended; without a status if the host ignores or reaps its children.
fn wait(child: libc::pid_t) -> Option<ExitStatus> {
    let mut status = 0;
    while unsafe { libc::waitpid(child, &mut status, 0) } != child {
        if io::Error::last_os_error().kind() != ErrorKind::Interrupted {
            return None;
        }
    }
    Some(ExitStatus::from_raw(status))
}
