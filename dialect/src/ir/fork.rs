//! Keeps the compiler usable in a child of `fork`.
//!
//! A child has only the thread that forked, so a lock that another thread held stays locked in it. MLIR, LLVM and the C++
//! runtime have locks that we cannot reach. So `fork` waits until no thread is compiling or within a [`Lock`].

use std::{
    cell::Cell,
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

static COMPILING: RwLock<()> = RwLock::new(());
/// `fork` takes this last, so that launches go on while it waits for a compilation.
static LOCKING: RwLock<()> = RwLock::new(());

thread_local! {
    /// Whether this thread has a [`Hold`], or works for one that has.
    static IS_HELD: Cell<bool> = const { Cell::new(false) };
    static FORKING: Cell<Option<[RwLockWriteGuard<'static, ()>; 2]>> = const { Cell::new(None) };
}

/// It runs when the library is loaded, since a registration on first use could itself be cut short by a `fork`.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER: extern "C" fn() = {
    extern "C" fn register() {
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) };
    }
    register
};

extern "C" fn before_fork() {
    // It would wait for itself.
    if !IS_HELD.get() {
        let guards = [&COMPILING, &LOCKING].map(|lock| lock.write().unwrap_or_else(PoisonError::into_inner));
        let _ = FORKING.try_with(|forking| forking.set(Some(guards)));
    }
}

extern "C" fn after_fork() {
    let _ = FORKING.try_with(Cell::take);
}

/// While it lives, `fork` waits.
#[must_use]
pub struct Hold(Option<RwLockReadGuard<'static, ()>>);

/// Holds may nest. The holder must not wait for a thread that takes its own, since that one queues behind a `fork`.
pub fn hold() -> Hold {
    Hold((!IS_HELD.replace(true)).then(|| COMPILING.read().unwrap_or_else(PoisonError::into_inner)))
}

impl Drop for Hold {
    fn drop(&mut self) {
        IS_HELD.set(self.0.is_none());
    }
}

/// Lets `work` share this thread's hold, on another thread that this one waits for.
pub(super) fn share_hold<R>(work: impl FnOnce() -> R) -> impl FnOnce() -> R {
    let is_held = IS_HELD.get();
    move || {
        IS_HELD.set(is_held);
        work()
    }
}

/// An `RwLock` that a child of `fork` always finds free. The work under it must be short, and take no other `Lock` and
/// no [`hold`].
#[derive(Debug, Default)]
pub struct Lock<T>(RwLock<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(RwLock::new(value))
    }

    #[inline]
    pub fn read<R>(&self, work: impl FnOnce(&T) -> R) -> R {
        let _no_fork = LOCKING.read();
        work(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn write<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _no_fork = LOCKING.read();
        work(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
}
