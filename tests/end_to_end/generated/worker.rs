//! Runs kernels in a child process, so that a crash or a hang is the failure of one kernel only.
//!
//! The child is this binary. It reads a line of numbers for each [`Trial`], and answers with one line.

use std::{
    cell::Cell,
    collections::BTreeSet,
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, RecvTimeoutError, channel},
    time::Duration,
};

use mgpu::Device;

use super::{features, generate};
use crate::harness::{DEVICE, ok};
use crate::script::{Failure, Route, Script};

tests![a_crash_or_a_hang_fails_one_trial];

const FLAG: &str = "--serve-generated";
const PATIENCE: Duration = Duration::from_secs(300);

/// One run of one kernel.
#[derive(Clone)]
pub struct Trial {
    pub seed: u64,
    /// The statements that are left out.
    pub cuts: BTreeSet<usize>,
}

impl Trial {
    /// There is none if a statement is cut that nothing can stand in for.
    pub fn script(&self) -> Option<Script> {
        Script::without(&self.cuts, |s| drop(generate(self.seed, s)))
    }

    pub fn route(&self) -> Route {
        match self.seed % 8 {
            0 | 2 | 4 => Route::Specialised,
            1 => Route::General,
            3 => Route::Canonicalised,
            rest => Route::Shuffled { seed: self.seed, knows_facts: rest > 5 },
        }
    }

    /// Gives the features that the kernel uses.
    fn run(&self) -> Result<Vec<String>, Failure> {
        let notes = Cell::default();
        let script = Script::without(&self.cuts, |s| notes.set(generate(self.seed, s))).expect("cuts that can be made");
        let (text, route) = (script.text(), self.route());
        let mut features = features::used(&text, &route.to_string(), script.judge(&text, route)?.as_ref());
        features.extend(notes.take().into_iter().map(String::from));
        Ok(features)
    }
}

/// Whether this process was started as a child, and has done its work.
pub fn serve_if_asked() -> bool {
    if !std::env::args().any(|argument| argument == FLAG) {
        return false;
    }
    for line in std::io::stdin().lines() {
        let numbers: Vec<u64> = ok(line).split(' ').map(|number| ok(number.parse())).collect();
        let cuts = numbers[1..].iter().map(|&number| number as usize).collect();
        match (Trial { seed: numbers[0], cuts }).run() {
            Ok(features) => println!("ok\t{}", features.join("\t")),
            Err(failure) => println!("{}\t{}", failure.kind, failure.details.replace('\n', "\t")),
        }
    }
    true
}

pub struct Worker {
    command: Command,
    patience: Duration,
    running: Option<Running>,
}

struct Running {
    child: Child,
    answers: Receiver<String>,
}

impl Drop for Running {
    fn drop(&mut self) {
        ok(self.child.kill());
        ok(self.child.wait());
    }
}

impl Worker {
    pub fn new() -> Self {
        let mut command = Command::new(ok(std::env::current_exe()));
        command.arg(FLAG);
        Self { command, patience: PATIENCE, running: None }
    }

    fn start(&mut self) -> Running {
        let mut child = ok(self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn());
        let (output, (sender, answers)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Running { child, answers }
    }

    /// Gives the features that the kernel uses.
    pub fn run(&mut self, trial: &Trial) -> Result<Vec<String>, Failure> {
        let mut running = self.running.take().unwrap_or_else(|| self.start());
        let cuts: String = trial.cuts.iter().map(|number| format!(" {number}")).collect();
        let request = format!("{}{cuts}\n", trial.seed);
        let sent = running.child.stdin.as_mut().unwrap().write_all(request.as_bytes());
        let answer =
            match sent.map_or(Err(RecvTimeoutError::Disconnected), |()| running.answers.recv_timeout(self.patience)) {
                Ok(answer) => answer,
                Err(RecvTimeoutError::Timeout) => {
                    return Err(Failure::new("hang", format!("no end in {:?}", self.patience)));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::new(&format!("crash, {}", ok(running.child.wait())), "see standard error"));
                }
            };
        let (kind, rest) = answer.split_once('\t').expect("an answer");
        // A bad kernel can leave a GPU's context unusable.
        self.running = (kind == "ok" || *DEVICE == Device::Sim).then_some(running);
        match kind {
            "ok" => Ok(rest.split('\t').map(String::from).collect()),
            _ => Err(Failure::new(kind, rest.replace('\t', "\n"))),
        }
    }
}

fn a_crash_or_a_hang_fails_one_trial() {
    let mut command = Command::new("sh");
    let child =
        r"while read seed _; do case $seed in 1) kill -KILL $$;; 2) read _;; *) printf 'ok\tfine\n';; esac; done";
    command.args(["-c", child]);
    let mut worker = Worker { command, patience: PATIENCE, running: None };
    let mut run = |seed, patience| {
        worker.patience = patience;
        worker.run(&Trial { seed, cuts: BTreeSet::new() }).map_err(|failure| failure.kind)
    };
    assert_eq!(run(1, PATIENCE), Err("crash, signal: 9 (SIGKILL)".into()));
    assert_eq!(run(0, PATIENCE), Ok(vec!["fine".into()]));
    assert_eq!(run(2, Duration::from_millis(20)), Err("hang".into()));
    assert_eq!(run(0, PATIENCE), Ok(vec!["fine".into()]));
}
