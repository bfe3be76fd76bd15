//! Picks among configurations by timing them, and remembers the choice.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io};

use mgpu::{ArrayArg, Gpu, Stream};

use crate::error::require;
use crate::{Entry, Error, Plan, Setting};

/// The options that a [`Tuner`] adds to a call.
pub type Choice = &'static [(&'static str, Setting<'static>)];

macro_rules! candidates {
    ($({$($name:ident: $number:literal),*})*) => {
        &[$(&[$((stringify!($name), Setting::Integer($number))),*]),*]
    };
}

/// What a candidate leaves open is chosen by shape. One that does not suit a call is passed over.
const CANDIDATES: &[Choice] = candidates! {
    {}
    { stages: 3 }
    { cluster: 1, band: 16 }
    { band: 4 }
    { tile_m: 128, tile_n: 256, consumers: 2 }
    { tile_m: 256, tile_n: 128, consumers: 2, band: 4 }
    { tile_m: 256, tile_n: 160, consumers: 2, side_by_side: 1, transposed: 1 }
    { tile_m: 128, tile_n: 192, consumers: 2 }
    { tile_m: 128, tile_n: 128, consumers: 2 }
    { tile_m: 128, tile_n: 128, consumers: 2, ping_pong: 1 }
    { tile_m: 64, tile_n: 256, consumers: 2, ping_pong: 1, band: 16 }
    { tile_m: 64, tile_n: 64, consumers: 1, cluster: 1 }
    { tile_k: 256 }
};

/// The candidates take turns, so that a GPU that warms up favours none.
const ROUNDS: usize = 5;
const LAUNCHES_IN_A_ROUND: u32 = 4;

/// Finds the fastest configuration of a product, once for each problem and model of GPU.
#[derive(Debug, Default)]
pub struct Tuner {
    file: Option<PathBuf>,
    chosen: Mutex<HashMap<String, Choice>>,
}

impl Tuner {
    /// A tuner that also keeps its choices in a text file, which several processes may share. A file that holds
    /// something else is refused.
    pub fn with_file(file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..Self::default() }
    }

    /// The options that, added to `options`, make this call fastest. Unless the answer is known, it runs the call
    /// many times and waits for `stream`.
    ///
    /// # Safety
    /// The arrays must be memory of `gpu`.
    #[expect(unsafe_code, reason = "a driver call")]
    pub unsafe fn tune(
        &self,
        entry: &Entry,
        gpu: &'static Gpu,
        stream: Stream,
        arrays: &[ArrayArg<'_>],
        options: &[(&str, Setting<'_>)],
    ) -> Result<Choice, Error> {
        let run = |plan: &Plan| {
            // SAFETY: a plan's views lie within the arrays, which the caller vouches for, and `time` waits for them.
            plan.launches()
                .iter()
                .try_for_each(|one| unsafe { one.kernel().launch(gpu, stream, one.grid(), &one.args()) })
        };
        let time = |plan: &Plan| -> Result<Duration, mgpu::Error> {
            // This launch compiles the kernel, and keeps the GPU busy while the timed ones are enqueued.
            run(plan)?;
            let start = gpu.record(stream)?;
            (0..LAUNCHES_IN_A_ROUND).try_for_each(|_| run(plan))?;
            let end = gpu.record(stream)?;
            gpu.wait(stream)?;
            Ok(end.since(&start)?)
        };
        self.tune_by(entry, Some(gpu), arrays, options, |plan| Ok(time(plan)?))
    }

    /// As [`Self::tune`], with the caller's own measure of a plan.
    pub fn tune_by(
        &self,
        entry: &Entry,
        gpu: Option<&Gpu>,
        arrays: &[ArrayArg<'_>],
        options: &[(&str, Setting<'_>)],
        mut time: impl FnMut(&Plan) -> Result<Duration, Error>,
    ) -> Result<Choice, Error> {
        let shapes: Vec<_> = arrays.iter().map(|x| (x.element.name(), x.extents, x.strides, x.address % 16)).collect();
        let (version, device) = (env!("CARGO_PKG_VERSION"), gpu.map_or("simulator", Gpu::name));
        let problem = format!("{version} {device:?} {} {shapes:?} {options:?}: ", entry.name());
        let chosen = || self.chosen.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&choice) = chosen().get(&problem) {
            return Ok(choice);
        }
        let choice = match self.saved(&problem)? {
            Some(choice) => choice,
            None => {
                let mut trials = Vec::new();
                for &choice in CANDIDATES {
                    match entry.plan(gpu, arrays, &[options, choice].concat()) {
                        Err(Error::Refused(_)) if !choice.is_empty() => {}
                        plan => trials.push((choice, plan?, Vec::new())),
                    }
                }
                for _ in 0..ROUNDS {
                    for (_, plan, times) in &mut trials {
                        times.push(time(plan)?);
                        times.sort();
                    }
                }
                let &(fastest, ..) = trials.iter().min_by_key(|(.., times)| times[ROUNDS / 2]).expect("the default");
                self.save(&problem, fastest)?;
                fastest
            }
        };
        chosen().insert(problem, choice);
        Ok(choice)
    }

    fn saved(&self, problem: &str) -> Result<Option<Choice>, Error> {
        let Some(file) = &self.file else { return Ok(None) };
        let text = match fs::read_to_string(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => {
                text.map_err(|error| Error::Refused(format!("{}: cannot read the file: {error}", file.display())))?
            }
        };
        let is_ours = text.trim().is_empty() || text.lines().any(|line| line.contains("]: {") && line.ends_with('}'));
        require!(is_ours, "{}: this is no file of a tuner's choices; name a new file", file.display());
        let named = |line: &str| CANDIDATES.iter().copied().find(|choice| spelling(choice) == line);
        Ok(text.lines().filter_map(|line| line.strip_prefix(problem)).find_map(named))
    }

    fn save(&self, problem: &str, choice: Choice) -> Result<(), Error> {
        let Some(path) = &self.file else { return Ok(()) };
        // One write in append mode, so that the lines of two processes do not mix.
        let (line, file) =
            (format!("{problem}{}\n", spelling(choice)), fs::File::options().create(true).append(true).open(path));
        let written = file.and_then(|mut file| io::Write::write_all(&mut file, line.as_bytes()));
        written.map_err(|error| Error::Refused(format!("{}: cannot write the file: {error}", path.display())))
    }
}

fn spelling(choice: Choice) -> String {
    format!("{{{}}}", choice.iter().map(|(name, setting)| format!("{name}={setting}")).collect::<Vec<_>>().join(" "))
}
