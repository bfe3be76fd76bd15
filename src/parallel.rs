//! Compiles several variants at once.

use std::sync::Mutex;
use std::thread;

use mgpu_dialect::ir;

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Does `work` for each item, on as many threads as the cores and the memory that is left allow, and keeps the order.
pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let pending = Mutex::new(items.iter().enumerate());
    let next = || pending.lock().expect("no work is done under the lock").next();
    let drain = || Vec::from_iter(std::iter::from_fn(next).map(|(position, item)| (position, work(item))));
    let threads = cores().min(items.len());
    let mut done = thread::scope(|scope| {
        let helpers = (2..=threads as u64).take_while(|&count| ir::has_room_for(count)).count();
        let helpers: Vec<_> =
            (0..helpers).map_while(|_| thread::Builder::new().spawn_scoped(scope, drain).ok()).collect();
        let mut done = drain();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|&(position, _)| position);
    done.into_iter().map(|(_, result)| result).collect()
}
