//! `mgpu run` and `mgpu bench`.

use std::path::{Path, PathBuf};

use mgpu::artifact::Shape;
use mgpu::command::{self, Files, InputFile, Output};
use mgpu::formats::{Format, array_file::Saves};
use mgpu::{Device, Error, Grid, Job, Kernel, Param, Profiler, Signature, SimOptions, Value};

use crate::arguments::Arguments;
use crate::failure::Failure;
use crate::input::{Extents, Input};
use crate::watch;

#[derive(clap::Args)]
struct Launch {
    #[command(flatten)]
    input: Input,
    /// How many blocks run along each axis
    #[arg(long, value_name = "X[,Y[,Z]]", default_value = "1", value_parser = Extents::parse)]
    grid: Extents,
    /// One for each argument: a number, FILE.npy, FILE.safetensors[:NAME], or zeros, count or random, as in random:64x128
    #[arg(long = "arg", value_name = "VALUE", allow_hyphen_values = true)]
    args: Vec<PathBuf>,
    /// Write the PTX of the variant that runs
    #[arg(long, value_name = "FILE")]
    dump_ptx: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    launch: Launch,
    /// `auto` is a GPU if there is one that can run the kernel, and otherwise the simulator
    #[arg(long, value_name = "auto|gpu|sim", default_value = "auto")]
    device: Device,
    /// Write an argument as .npy or .safetensors[:NAME] after a successful run; without this, the arrays that the kernel wrote are printed
    #[arg(long = "save", value_name = "POSITION=FILE", value_parser = parse_save)]
    saves: Vec<(usize, PathBuf)>,
    /// Picks the order in which the simulator runs warps and blocks
    #[arg(long, value_name = "N", default_value_t = SimOptions::default().seed)]
    sim_seed: u64,
    /// How many steps the simulator lets one block take
    #[arg(long, value_name = "N", default_value_t = SimOptions::default().step_budget)]
    sim_steps: u64,
    /// Simulate faster and on all cores, without looking for races and uninitialised reads
    #[arg(long)]
    no_sim_checks: bool,
    /// Run in the simulator, and print the bank conflicts and uncoalesced sectors of each source line
    #[arg(long)]
    sim_counts: bool,
    /// Time the kernel's ranges, print a table of them, and write a trace for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// How many blocks to profile, from the first
    #[arg(long, value_name = "N", requires = "profile", default_value_t = Profiler::DEFAULT_BLOCKS)]
    profile_blocks: u32,
    /// How many ranges those blocks can record in all
    #[arg(long, value_name = "N", requires = "profile", default_value_t = Profiler::DEFAULT_RANGES)]
    profile_ranges: u32,
}

#[derive(clap::Args)]
pub struct BenchFlags {
    #[command(flatten)]
    launch: Launch,
    /// How many bursts of launches to time
    #[arg(long, value_name = "N", default_value_t = 31, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    samples: u32,
    /// First find the fastest plan for this launch, and keep it in the cache for later ones
    #[arg(long)]
    tune: bool,
}

fn parse_save(text: &str) -> Result<(usize, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(_, file)| !file.is_empty());
    let save = parts.and_then(|(position, file)| Some((position.parse().ok()?, file.into())));
    save.ok_or("expected an argument's position, from 0, and a file, as in 1=out.npy")
}

struct Outputs {
    saves: Saves,
    ptx: Option<Output>,
    trace: Option<Output>,
}

impl Launch {
    /// Only an array may take the place of an argument, and nothing that of the input or of another kind of output.
    fn open(&self, saves: &[(usize, PathBuf)], trace: Option<&Path>) -> Result<(InputFile, Outputs), Failure> {
        let mut files = Files::default();
        let input = self.input.read(&mut files)?;
        let source = |position: usize| self.args.get(position).map(PathBuf::as_path);
        let saves = files.saves(saves.iter().map(|(position, name)| (&**name, source(*position))))?;
        files.arguments(self.args.iter().map(|name| &**name));
        let ptx = self.dump_ptx.as_ref().map(|name| files.output(name, Format::Ptx, "the PTX")).transpose()?;
        let trace = trace.map(|name| files.output(name, Format::Trace, "the trace")).transpose()?;
        Ok((input, Outputs { saves, ptx, trace }))
    }

    fn load(&self, input: InputFile, profile: bool) -> Result<(Kernel, Grid, Arguments), Failure> {
        let module = self.input.load(input, profile)?;
        let kernel = module.only_kernel().map_err(|error| Failure::from(error).with_note("name one with --kernel"))?;
        let grid = self.grid.of(&kernel)?;
        let arguments = Arguments::read(kernel.signature(), &self.args)?;
        Ok((kernel, grid, arguments))
    }

    fn prepare<'a>(
        &self,
        kernel: &'a Kernel,
        device: Device,
        args: &'a Arguments,
        outputs: &Outputs,
    ) -> Result<Job<'a>, Failure> {
        let job = kernel.prepare_for_grid(device, self.grid.of(kernel)?, &args.values);
        let job = job.map_err(|error| in_kernel(kernel, error))?;
        self.input.show_remarks([job.specialization()]);
        self.input.show_times();
        // Before the run, since the PTX is most wanted when that goes wrong.
        if let Some(ptx) = &outputs.ptx {
            ptx.write(job.specialization().variant().ptx.as_bytes())?;
        }
        Ok(job)
    }
}

fn in_kernel(kernel: &Kernel, error: Error) -> Failure {
    Failure::at(&kernel.signature().location, error)
}

pub fn run(flags: &RunFlags) -> Result<(), Failure> {
    let (input, outputs) = flags.launch.open(&flags.saves, flags.profile.as_deref())?;
    let (kernel, grid, arguments) = flags.launch.load(input, flags.profile.is_some())?;
    let profiler =
        Profiler::new(flags.profile_blocks, flags.profile_ranges).map_err(|error| in_kernel(&kernel, error))?;
    let mut saves = Vec::new();
    for (position, _) in &flags.saves {
        let Some(Value::Array(array)) = arguments.values.get(*position) else {
            let problem =
                if *position < arguments.values.len() { "is no array" } else { "does not exist (they count from 0)" };
            return Err(kernel
                .signature()
                .refuse(*position, format_args!("{problem}, so --save cannot write it"))
                .into());
        };
        saves.push((array, arguments.unsigned[*position]));
    }

    let mut options = SimOptions::default();
    (options.seed, options.step_budget) = (flags.sim_seed, flags.sim_steps);
    options.checks &= !flags.no_sim_checks;
    options.counts = flags.sim_counts;
    let device = match flags.device {
        Device::Gpu if flags.sim_counts => {
            let problem = "only the simulator gives --sim-counts; leave out --device gpu";
            return Err(Failure::in_file(Path::new(&*kernel.signature().location.file), problem));
        }
        _ if flags.sim_counts => Device::Sim,
        device => device,
    };
    let job = flags.launch.prepare(&kernel, device, &arguments, &outputs)?.with_sim_options(options);
    let job = if flags.profile.is_some() { job.with_profiler(&profiler) } else { job };
    // Said last, so that standard error starts with the error, if there is one.
    let choice = (flags.device == Device::Auto).then(|| match (job.gpu(), job.why_no_gpu()) {
        (Some(gpu), _) => format!("ran on GPU {}, {}", gpu.ordinal(), gpu.name()),
        (None, Some(reason)) => format!("ran in the simulator, because {reason}"),
        (None, None) => "ran in the simulator".to_owned(),
    });
    let finish = || {
        let ended = match job.gpu() {
            Some(_) => job.run(grid).map(|()| Vec::new()),
            None => watch::with_progress(grid.blocks(), |progress| job.simulate(grid, progress)),
        };
        let counts = ended.map_err(|error| in_kernel(&kernel, error))?;
        if flags.sim_counts {
            // Standard output may be taken by a saved array.
            command::say(watch::table(&counts));
        }
        let mut contents = outputs.saves.holding(&saves)?;
        contents.extend(outputs.trace.as_ref().map(|trace| trace.holding(profiler.to_json())));
        command::write_all(contents)?;
        if flags.profile.is_some() {
            command::say(&profiler);
        }
        if saves.is_empty() && !outputs.trace.as_ref().is_some_and(Output::is_standard) {
            print_written(kernel.signature(), &arguments)?;
        }
        Ok::<_, Failure>(())
    };
    match (finish(), choice) {
        (done, None) => done,
        (Err(failure), Some(choice)) => Err(failure.with_note(choice)),
        (Ok(()), Some(choice)) => {
            command::say(format_args!("note: {choice}"));
            Ok(())
        }
    }
}

fn print_written(signature: &Signature, arguments: &Arguments) -> Result<(), Failure> {
    for (position, pair) in signature.params.iter().zip(&arguments.values).enumerate() {
        if let (Param::Array(param), Value::Array(array)) = pair
            && param.written
        {
            let (element, shape) = (array.element(), Shape(array.extents()));
            let values = array.shown(arguments.unsigned[position]);
            command::print(&format!("argument {position}: {element}, shape {shape}\n{values}\n"))?;
        }
    }
    Ok(())
}

pub fn bench(flags: &BenchFlags) -> Result<(), Failure> {
    let (input, outputs) = flags.launch.open(&[], None)?;
    let (kernel, grid, arguments) = flags.launch.load(input, false)?;
    if flags.tune {
        let tuning = kernel.prepare_for_grid(Device::Gpu, grid, &arguments.values).and_then(|job| job.tune(grid));
        command::say(format_args!("note: {}", tuning.map_err(|error| in_kernel(&kernel, error))?));
    }
    let job = flags.launch.prepare(&kernel, Device::Gpu, &arguments, &outputs)?;
    let times = job.time(grid, flags.samples as usize).map_err(|error| in_kernel(&kernel, error))?;
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|rank| times[rank].as_secs_f64() * 1e6);
    let (name, gpu) = (kernel.signature().name.escape_debug(), job.gpu().map_or("", |gpu| gpu.name()));
    let spread = format!("{least:.2} to {most:.2} over {} samples", times.len());
    let plan = &job.specialization().variant().plan;
    let plan = if plan.is_empty() { String::new() } else { format!("plan: {plan}\n") };
    Ok(command::print(&format!("{name}: median {median:.2} µs ({spread}) on {gpu}\n{plan}"))?)
}
