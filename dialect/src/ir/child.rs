//! Runs work that may crash, hang or exhaust the memory in a child process.
//!
//! The child comes from a bare `clone`. `fork` would run the handlers of the host's other libraries, and that of OpenBLAS
//! hangs while another thread multiplies matrices. So the child may inherit a lock, such as `malloc`'s, in the instant in
//! which another thread has it. It has no other reason to sleep, so one that sleeps is replaced.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Seek, Write},
    os::{fd::AsRawFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    ptr::null_mut,
    thread,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{crash, system};
use crate::bug;

const POLL: Duration = Duration::from_micros(500);
/// A child that is found asleep this many times in a row waits for a lock.
const MOST_POLLS_ASLEEP: u32 = 20;
const MOST_ATTEMPTS: u32 = 200;
/// Where `/proc` shows no child, a limit on the clock's time ends one that sleeps. It leaves room for a very busy machine.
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
pub(super) fn run<T: Serialize + DeserializeOwned>(budget: &Budget, work: impl Fn() -> T) -> Result<T, Loss> {
    for _ in 0..MOST_ATTEMPTS {
        // Unlike a pipe, it needs no reader while the child runs.
        let mut answer = system::memory_file().map_err(Loss::Machine)?;
        // Without `SIGCHLD` among the flags, the host neither hears of this child nor reaps it.
        let child = match unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) } {
            ..0 => return Err(Loss::Machine(io::Error::last_os_error())),
            0 => {
                let done = bug::catch(|| serve(budget, &answer, &work)).unwrap_or_else(|_| std::process::abort());
                unsafe { libc::_exit(i32::from(done.is_err())) }
            }
            child => child as libc::pid_t,
        };
        let Some(status) = wait(child).map_err(Loss::Machine)? else { continue };
        return match status.signal() {
            None if status.success() => {
                answer.rewind().map_err(Loss::Machine)?;
                serde_json::from_reader(BufReader::new(answer)).map_err(|_| Loss::Work)
            }
            Some(signal) if signal == libc::SIGXCPU || crash::SIGNALS.contains(&signal) => Err(Loss::Work),
            _ => Err(Loss::Machine(io::Error::other(format!("its process ended with {status}")))),
        };
    }
    Err(Loss::Machine(io::Error::other("its process waits for a lock each time")))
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

/// None for a child that slept, and so was killed.
fn wait(child: libc::pid_t) -> io::Result<Option<ExitStatus>> {
    let (mut status, mut polls_asleep) = (0, 0);
    loop {
        match unsafe { libc::waitpid(child, &mut status, libc::WNOHANG | libc::__WALL) } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => thread::sleep(POLL),
            _ => return Ok((polls_asleep < MOST_POLLS_ASLEEP).then(|| ExitStatus::from_raw(status))),
        }
        if polls_asleep < MOST_POLLS_ASLEEP {
            polls_asleep = if is_asleep(child) { polls_asleep + 1 } else { 0 };
        }
        if polls_asleep == MOST_POLLS_ASLEEP {
            unsafe { libc::kill(child, libc::SIGKILL) };
        }
    }
}

fn is_asleep(child: libc::pid_t) -> bool {
    let stat = fs::read_to_string(format!("/proc/{child}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('S'))
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    const BUDGET: Budget = Budget { cpu_seconds: 1, bytes: 256 << 20 };

    #[test]
    fn a_child_that_inherits_a_lock_is_replaced() {
        let number = Mutex::new(7);
        thread::scope(|scope| {
            let guard = number.lock().unwrap();
            let answer = scope.spawn(|| run(&BUDGET, || *number.lock().unwrap()).ok());
            thread::sleep(Duration::from_millis(100));
            drop(guard);
            assert_eq!(answer.join().unwrap(), Some(7));
        });
    }

    #[test]
    fn a_crash_a_hang_and_a_huge_allocation_end_only_the_child() {
        let works: [fn() -> usize; 3] = [
            || std::process::abort(),
            || std::iter::repeat_with(|| std::hint::black_box(0)).sum(),
            || std::hint::black_box(vec![1u8; 1 << 30]).len(),
        ];
        for work in works {
            assert!(matches!(run(&BUDGET, work), Err(Loss::Work)));
        }
    }
}
