//! What `mgpu run` shows of a simulation: its progress, and the cost of its accesses.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use mgpu::{AccessCost, LineCounts};

/// Shorter runs show no bar.
const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

/// Calls `run`, which reports blocks as they end, under a bar on standard error if that is a terminal.
pub fn with_progress<T>(blocks: u64, run: impl FnOnce(&(dyn Fn(u64) + Sync)) -> T) -> T {
    let style = ProgressStyle::with_template("simulating {wide_bar} {human_pos} of {human_len} blocks, {elapsed}");
    let bar = &ProgressBar::with_draw_target(Some(blocks), ProgressDrawTarget::hidden());
    bar.set_style(style.expect("a valid template"));
    let (running, ended) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let began = Instant::now();
        // A machine that has no thread to spare shows no bar.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            let is_running = || ended.recv_timeout(TICK) == Err(std::sync::mpsc::RecvTimeoutError::Timeout);
            while is_running() {
                if began.elapsed() >= PATIENCE && bar.is_hidden() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                bar.tick();
            }
            bar.finish_and_clear();
        });
        let _running = running;
        run(&|ended| bar.inc(ended))
    })
}

/// A row for each line.
pub fn table(counts: &[LineCounts]) -> String {
    let heads = ["shared accesses", "passes", "bank conflicts", "global accesses", "sectors", "uncoalesced"];
    let cells = |cost: AccessCost| {
        [cost.requests, cost.taken, cost.excess()].map(|n| if cost.requests == 0 { "-".into() } else { n.to_string() })
    };
    let mut rows = vec![(heads.map(String::from).to_vec(), "line".to_owned())];
    rows.extend(counts.iter().map(|line| {
        ([cells(line.shared), cells(line.global)].concat(), format!("{}:{}", line.file.escape_debug(), line.line))
    }));
    let widths: [_; 6] = std::array::from_fn(|at| rows.iter().map(|(cells, _)| cells[at].len()).max().unwrap_or(0));
    let row = |(cells, line): &(Vec<String>, String)| {
        let cells: String = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}  ")).collect();
        format!("{cells}{line}\n")
    };
    rows.iter().map(row).collect()
}
