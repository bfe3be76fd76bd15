//! The `mgpu-kernels` command.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use mgpu::artifact::Shape;
use mgpu::command::{self, Files, Output};
use mgpu::formats::{Format, array_file};
use mgpu::{Array, Device, Element, Profiler, Value};
use mgpu_kernels::{ENTRIES, Entry, Launch, MOVERS, Setting};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Where scratch space is taken to lie in a call that is only shown: apart from all of the host's memory.
const IMAGINARY_SCRATCH: u64 = 1 << 60;

/// Lists, shows and runs the kernels of mgpu's library.
#[derive(Parser)]
#[command(name = "mgpu-kernels", version, after_help = AFTER_HELP)]
enum Command {
    /// Describe each kernel, with its arrays and options
    List,
    /// Print the MLIR of the kernels that a call launches
    Mlir(Call),
    /// Print the PTX of the kernels that a call launches
    Ptx(Call),
    /// Run a call on a GPU or in the simulator
    Run {
        #[command(flatten)]
        call: Call,
        /// `auto` is a GPU if there is one that can run the kernel, and otherwise the simulator
        #[arg(long, value_name = "auto|gpu|sim", default_value = "auto")]
        device: Device,
        /// Write an array as .npy or .safetensors[:NAME] after a successful run; without this, the outputs are printed
        #[arg(long = "save", value_name = "ARRAY=FILE", value_parser = parse_pair)]
        saves: Vec<(String, String)>,
        /// Time the kernels' ranges, print a table of them, and write a trace for ui.perfetto.dev
        #[arg(long, value_name = "FILE")]
        profile: Option<PathBuf>,
    },
}

const AFTER_HELP: &str = "Exit status: 0 done; 1 input refused; 2 flags that do not parse; 3 the kernel faulted.";

#[derive(clap::Args)]
struct Call {
    /// One that `list` shows
    kernel: String,
    /// Each array: TYPE:FILE.npy, TYPE:FILE.safetensors[:NAME], or for zeros TYPE:SHAPE[:STRIDES], as in bf16:64x128 or f32:8x8:1,8.
    /// Some may be numbers. Outputs and optional arrays may be left out at the end, or be `none`
    #[arg(value_name = "ARRAY", allow_negative_numbers = true)]
    arrays: Vec<String>,
    /// An option of the kernel, as in op=add
    #[arg(long = "set", value_name = "OPTION=VALUE", value_parser = parse_pair)]
    options: Vec<(String, String)>,
    /// The architecture to plan and compile for; without this, that of the GPU that runs the call, or else sm_90a
    #[arg(long)]
    target: Option<String>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(_, value)| !value.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("expected a name, = and a value")
}

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// Of zeros, which are both.
    Open,
    Signed,
    /// With whether each value is that of a signed integer too.
    Unsigned {
        fits_signed: bool,
    },
}

fn parse_array(text: &str) -> Outcome<(Array, Sign)> {
    let (name, rest) = text.split_once(':').ok_or("expected TYPE:FILE.npy or TYPE:SHAPE, as in f32:64x128")?;
    let element = Element::ALL.into_iter().find(|element| element.name() == name);
    let element =
        element.ok_or_else(|| format!("expected a type from {}", Element::ALL.map(Element::name).join(", ")))?;
    if array_file::is_named(Path::new(rest)) {
        let file = array_file::read(Path::new(rest), element)?;
        let array = Array::zeros(element, &file.extents)?;
        array.set_bytes(&file.bytes)?;
        let (size, sign_bit) = (element.stored_bytes() as usize, 1 << ((element.bits() - 1) % 8));
        let fits_signed = || file.bytes.chunks_exact(size).all(|value| value[size - 1] & sign_bit == 0);
        return Ok((array, if file.unsigned { Sign::Unsigned { fits_signed: fits_signed() } } else { Sign::Signed }));
    }
    let numbers = |list: &str, separator| {
        let numbers = list.split_terminator(separator).map(str::parse).collect::<Result<Vec<i64>, _>>();
        numbers.map_err(|_| "expected a .npy or .safetensors file, a shape such as 64x128, or a shape and strides such as 64x128:1,64")
    };
    let zeros = match rest.split_once(':') {
        None => Array::zeros(element, &numbers(rest, 'x')?)?,
        Some((shape, strides)) => Array::strided(element, &numbers(shape, 'x')?, &numbers(strides, ',')?, 0)?,
    };
    Ok((zeros, Sign::Open))
}

fn parse_operand(text: &str) -> Outcome<(Option<Value>, Sign)> {
    Ok(match Setting::parse(text) {
        Setting::Name("none") => (None, Sign::Open),
        Setting::Integer(number) => (Some(number.into()), Sign::Signed),
        Setting::Float(number) => (Some(number.into()), Sign::Signed),
        _ => parse_array(text).map(|(array, sign)| (Some(Value::Array(array)), sign))?,
    })
}

fn array(operand: &Option<Value>) -> Option<&Array> {
    if let Some(Value::Array(array)) = operand { Some(array) } else { None }
}

/// A call with its arrays read, and the outputs allocated that it left out.
struct Loaded<'a> {
    entry: &'static Entry,
    operands: Vec<Option<Value>>,
    options: Vec<(&'a str, Setting<'a>)>,
    /// Whether the first and the last array hold unsigned integers afterwards.
    moves_unsigned: bool,
}

impl Call {
    fn read(&self) -> Outcome<Loaded<'_>> {
        let (entry, mut options) = (mgpu_kernels::entry(&self.kernel)?, self.options());
        let operand = |text: &String| parse_operand(text).map_err(|problem| format!("{text}: {problem}"));
        let (mut operands, mut signs): (Vec<_>, Vec<_>) = self.arrays.iter().map(operand).collect::<Result<_, _>>()?;
        entry.allocate(&mut operands, &mut options)?;
        signs.resize(operands.len(), Sign::Open);
        let (last, element) = (operands.len() - 1, |position: usize| array(&operands[position]).map(Array::element));
        let moves_unsigned = MOVERS.contains(&entry.name())
            && matches!(signs[..], [Sign::Unsigned { .. }, .., Sign::Unsigned { .. } | Sign::Open])
            && element(0) == element(last);
        for (position, (&sign, spec)) in signs.iter().zip(entry.arrays()).enumerate() {
            let problem = match sign {
                _ if moves_unsigned && [0, last].contains(&position) => continue,
                Sign::Unsigned { .. } if spec.written => "is an output",
                Sign::Unsigned { fits_signed: false } => "has values that no signed integer of its width holds",
                _ => continue,
            };
            let (text, rule) = (&self.arrays[position], "the library computes with signed integers");
            return Err(
                format!("{text}: it is unsigned and {problem}, but {rule}; save it as a wider signed type").into()
            );
        }
        Ok(Loaded { entry, operands, options, moves_unsigned })
    }

    fn options(&self) -> Vec<(&str, Setting<'_>)> {
        let target = self.target.as_deref().map(|name| ("target", Setting::Name(name)));
        self.options.iter().map(|(name, value)| (name.as_str(), Setting::parse(value))).chain(target).collect()
    }

    fn show(&self, text: impl Fn(&Launch) -> Result<String, mgpu::Error>) -> Outcome<String> {
        let Loaded { entry, operands, options, .. } = self.read()?;
        let args: Vec<_> = operands.iter().map(|operand| operand.as_ref().map(Value::as_arg)).collect();
        let plan = entry.prepare(None, &args, &options)?.with_scratch(IMAGINARY_SCRATCH);
        let show = |launch: &Launch| Ok(format!("// grid {:?}\n{}\n", launch.grid().extents(), text(launch)?));
        plan.launches().iter().map(show).collect()
    }

    fn run(&self, device: Device, saves: &[(String, String)], trace: Option<&Path>) -> Outcome<String> {
        let mut files = Files::default();
        let specs = mgpu_kernels::entry(&self.kernel)?.arrays();
        let sources: Vec<_> = self.arrays.iter().map(|text| Some(Path::new(text.split_once(':')?.1))).collect();
        let source = |array: &str| *specs.iter().zip(&sources).find(|(spec, _)| spec.name == array)?.1;
        let outputs = files.saves(saves.iter().map(|(array, name)| (Path::new(name), source(array))))?;
        files.arguments(sources.into_iter().flatten());
        let trace = trace.map(|name| files.output(name, Format::Trace, "the trace")).transpose()?;

        let Loaded { entry, operands, options, moves_unsigned } = self.read()?;
        let is_unsigned = |position| moves_unsigned && [0, operands.len() - 1].contains(&position);
        let named = || {
            let all = entry.arrays().iter().zip(&operands).enumerate();
            all.filter_map(|(at, (spec, operand))| Some((spec, (array(operand)?, is_unsigned(at)))))
        };
        let find = |(name, _): &(String, String)| {
            let found = named().find(|(spec, _)| spec.name == name).map(|(_, array)| array);
            found.ok_or_else(|| format!("--save: this call has no array {name:?}; `mgpu-kernels list` has their names"))
        };
        let saves = saves.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let profiler = Profiler::default();
        entry.run_with(trace.is_some().then_some(&profiler), device, &operands, &options)?;
        if trace.is_some() {
            command::say(&profiler);
        }
        let mut contents = outputs.holding(&saves)?;
        contents.extend(trace.as_ref().map(|trace| trace.holding(profiler.to_json())));
        command::write_all(contents)?;
        let prints = saves.is_empty() && !trace.as_ref().is_some_and(Output::is_standard);
        let shown = named().filter(|(spec, _)| prints && spec.is_output());
        Ok(shown
            .map(|(spec, (x, unsigned))| {
                format!("{}: {}, shape {}\n{}\n", spec.name, x.element(), Shape(x.extents()), x.shown(unsigned))
            })
            .collect())
    }
}

fn describe(entry: &Entry) -> String {
    let names =
        entry.arrays().iter().map(|spec| if spec.optional { format!("[{}]", spec.name) } else { spec.name.into() });
    let options =
        entry.options().map(|option| format!("    {} ({}): {}\n", option.name, option.domain, option.summary));
    let (names, options) = (names.collect::<Vec<_>>().join(" "), options.collect::<String>());
    format!("{} {names}\n  {}\n{options}", entry.name(), entry.summary())
}

fn ptx(launch: &Launch) -> Result<String, mgpu::Error> {
    let facts = launch.kernel().signature().bind(&launch.args())?.on_grid(launch.grid())?.facts();
    Ok(launch.kernel().specialize(&facts)?.variant().ptx.clone())
}

fn execute(command: &Command) -> Outcome<()> {
    let text = match command {
        Command::List => ENTRIES.iter().map(|entry| describe(entry)).collect::<Vec<_>>().join("\n"),
        Command::Mlir(call) => call.show(|launch| Ok(String::from_utf8_lossy(launch.source().bytes()).into()))?,
        Command::Ptx(call) => call.show(ptx)?,
        Command::Run { call, device, saves, profile } => call.run(*device, saves, profile.as_deref())?,
    };
    Ok(command::print(&text)?)
}

#[global_allocator]
static ALLOCATOR: command::Allocator = command::Allocator;

fn main() -> ExitCode {
    let parsed = Command::parse();
    command::run("mgpu-kernels", || {
        let Err(error) = execute(&parsed) else { return ExitCode::SUCCESS };
        command::say(format_args!("mgpu-kernels: {error}"));
        let faulted = matches!(error.downcast_ref(), Some(mgpu_kernels::Error::Kernel(cause)) if cause.is_fault());
        ExitCode::from(if faulted { 3 } else { 1 })
    })
}
