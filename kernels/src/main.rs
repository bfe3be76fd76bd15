//! The `mgpu-kernels` command.

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use mgpu::artifact::Shape;
use mgpu::whole_file::{self, Staged};
use mgpu::{Array, Device, Element, Profiler, array_file};
use mgpu_kernels::{ENTRIES, Entry, Launch, Setting};

type Outcome<T> = Result<T, Box<dyn Error>>;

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
    /// Each array, outputs too: TYPE:FILE.npy, TYPE:FILE.safetensors[:NAME], or for zeros TYPE:SHAPE[:STRIDES], as in bf16:64x128 or f32:8x8:1,8
    #[arg(value_name = "ARRAY")]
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

fn parse_array(text: &str) -> Outcome<Array> {
    let (name, rest) = text.split_once(':').ok_or("expected TYPE:FILE.npy or TYPE:SHAPE, as in f32:64x128")?;
    let element = Element::ALL.into_iter().find(|element| element.name() == name);
    let element =
        element.ok_or_else(|| format!("expected a type from {}", Element::ALL.map(Element::name).join(", ")))?;
    if array_file::is_named(Path::new(rest)) {
        let file = array_file::read(Path::new(rest), element)?;
        let array = Array::zeros(element, &file.extents)?;
        array.set_bytes(&file.bytes)?;
        return Ok(array);
    }
    let numbers = |list: &str, separator| {
        let numbers = list.split_terminator(separator).map(str::parse).collect::<Result<Vec<i64>, _>>();
        numbers.map_err(|_| "expected a .npy or .safetensors file, a shape such as 64x128, or a shape and strides such as 64x128:1,64")
    };
    Ok(match rest.split_once(':') {
        None => Array::zeros(element, &numbers(rest, 'x')?)?,
        Some((shape, strides)) => Array::strided(element, &numbers(shape, 'x')?, &numbers(strides, ',')?, 0)?,
    })
}

fn parse_setting(text: &str) -> Setting<'_> {
    text.parse().map(Setting::Integer).or(text.parse().map(Setting::Float)).unwrap_or(Setting::Name(text))
}

impl Call {
    fn read(&self) -> Outcome<(&'static Entry, Vec<Array>)> {
        let array = |text: &String| parse_array(text).map_err(|problem| format!("{text}: {problem}"));
        Ok((mgpu_kernels::entry(&self.kernel)?, self.arrays.iter().map(array).collect::<Result<_, _>>()?))
    }

    fn options(&self) -> Vec<(&str, Setting<'_>)> {
        let target = self.target.as_deref().map(|name| ("target", Setting::Name(name)));
        self.options.iter().map(|(name, value)| (name.as_str(), parse_setting(value))).chain(target).collect()
    }

    fn show(&self, text: impl Fn(&Launch) -> Result<String, mgpu::Error>) -> Outcome<String> {
        let (entry, arrays) = self.read()?;
        let plan = entry.plan(None, &arrays.iter().map(Array::as_arg).collect::<Vec<_>>(), &self.options())?;
        let show = |launch: &Launch| Ok(format!("// grid {:?}\n{}\n", launch.grid().extents(), text(launch)?));
        plan.launches().iter().map(show).collect()
    }

    fn run<'a>(&self, device: Device, saves: &'a [(String, String)], trace: Option<&Path>) -> Outcome<String> {
        let (entry, arrays) = self.read()?;
        let named = || entry.arrays().iter().zip(&arrays);
        let find = |(name, file): &'a (String, String)| {
            let found = named().find(|(spec, _)| spec.name == name).map(|(_, array)| (Path::new(file), array, false));
            found.ok_or_else(|| format!("--save: this call has no array {name:?}; `mgpu-kernels list` has their names"))
        };
        let saves = saves.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let given: Vec<_> = arrays.iter().collect();
        let profiler = Profiler::default();
        if let Some(path) = trace {
            let read = self.arrays.iter().filter_map(|text| Some((Path::new(text.split_once(':')?.1), "an argument")));
            let names = read.chain(saves.iter().map(|&(name, ..)| (name, "a saved array")));
            whole_file::check_apart(path, names.map(|(name, what)| (array_file::file(name), what)))
                .map_err(|problem| format!("{}: {problem}", path.display()))?;
            entry.profile(&profiler, device, &given, &self.options())?;
            let _ = write!(io::stderr(), "{profiler}");
        } else {
            entry.run(device, &given, &self.options())?;
        }
        let mut files =
            array_file::encode(&saves).map_err(|(path, problem)| format!("{}: {problem}", path.display()))?;
        files.extend(trace.map(|path| (path, profiler.to_json().into_bytes())));
        write_all(&files)?;
        let shown = named().filter(|(spec, _)| saves.is_empty() && spec.written && !spec.optional);
        Ok(shown
            .map(|(spec, x)| format!("{}: {}, shape {}\n{x}\n", spec.name, x.element(), Shape(x.extents())))
            .collect())
    }
}

/// No file changes unless all can be written.
fn write_all(files: &[(&Path, Vec<u8>)]) -> Result<(), String> {
    let refusal = |path: &Path, error| format!("{}: cannot write the file: {error}", path.display());
    let mut staged = Vec::new();
    for (path, bytes) in files {
        staged.push((path, Staged::new(path, bytes).map_err(|error| refusal(path, error))?));
    }
    staged.into_iter().try_for_each(|(path, file)| file.commit().map_err(|error| refusal(path, error)))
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
    let facts = launch.kernel().signature().bind(&launch.args())?.facts();
    Ok(launch.kernel().specialize(&facts)?.variant().ptx.clone())
}

fn execute(command: &Command) -> Outcome<()> {
    let text = match command {
        Command::List => ENTRIES.iter().map(|entry| describe(entry)).collect::<Vec<_>>().join("\n"),
        Command::Mlir(call) => call.show(|launch| Ok(String::from_utf8_lossy(launch.source().bytes()).into()))?,
        Command::Ptx(call) => call.show(ptx)?,
        Command::Run { call, device, saves, profile } => call.run(*device, saves, profile.as_deref())?,
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn main() -> ExitCode {
    let Err(error) = execute(&Command::parse()) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "mgpu-kernels: {}", error.to_string().trim_end());
    let faulted = matches!(error.downcast_ref(), Some(mgpu_kernels::Error::Kernel(cause)) if cause.is_fault());
    ExitCode::from(if faulted { 3 } else { 1 })
}
