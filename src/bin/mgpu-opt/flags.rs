//! The command line.

use std::{ffi::OsString, path::PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser};
use mgpu_dialect::ir::PrintOptions;

use crate::steps::{self, Step};

const PIPELINE: &str = "pass-pipeline";
const AFTER_HELP: &str = "\
Passes run in the order of their flags. The module is verified on input and after each pass.
Set MGPU_LOG to `debug` to trace each pass.

Exit status: 0 done; 1 input refused; 2 flags that do not parse.";

/// Verifies mgpu IR and runs passes on it.
#[derive(Debug, Parser)]
#[command(name = "mgpu-opt", version, after_help = AFTER_HELP, args_override_self = true)]
pub struct Flags {
    /// MLIR text or bytecode; `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub input: PathBuf,
    /// Write the result here, whole or not at all; `-` is standard output
    #[arg(short, value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    /// Write bytecode instead of text
    #[arg(long, conflicts_with = "split_input_file")]
    pub emit_bytecode: bool,
    /// Treat each part between lines of MARKER as a file of its own
    #[arg(long, value_name = "MARKER", num_args = 0..=1, require_equals = true, default_missing_value = "// -----")]
    pub split_input_file: Option<String>,
    /// Check the diagnostics against the `expected-*` comments of the input
    #[arg(long)]
    pub verify_diagnostics: bool,
    /// Show the remarks of the passes
    #[arg(long)]
    pub remarks: bool,
    /// Print the module to standard error after each pass
    #[arg(long)]
    pub mlir_print_ir_after_all: bool,
    /// Print locations
    #[arg(long)]
    mlir_print_debuginfo: bool,
    /// Print every op in the generic form
    #[arg(long)]
    mlir_print_op_generic: bool,
    /// Print without aliases
    #[arg(long)]
    mlir_print_local_scope: bool,
    /// Report the time of each step to standard error
    #[arg(long)]
    pub mlir_timing: bool,
    /// Accepted for scripts written for mlir-opt; unknown ops are refused all the same
    #[arg(long)]
    allow_unregistered_dialect: bool,
    #[arg(skip)]
    pub steps: Vec<Step>,
}

impl Flags {
    /// Exits with status 2 where the flags do not parse.
    pub fn from_command_line() -> Self {
        let command = with_passes(Self::command());
        let arguments: Vec<_> = std::env::args_os().map(|argument| with_two_dashes(&command, argument)).collect();
        let matches = command.get_matches_from(arguments);
        let flags = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        Self { steps: steps_in_order(&matches), ..flags }
    }

    pub fn print_options(&self) -> PrintOptions {
        PrintOptions {
            generic: self.mlir_print_op_generic,
            locations: self.mlir_print_debuginfo,
            local_scope: self.mlir_print_local_scope,
        }
    }
}

fn with_passes(command: Command) -> Command {
    // clap keeps the position of each occurrence only for a flag with a value, so each has its own name as that.
    let pass = |(name, summary)| {
        let flag = Arg::new(name).long(name).help(summary).action(ArgAction::Append);
        flag.num_args(0).default_missing_value(name).value_parser(|name: &str| steps::find(name).map(|step| vec![step]))
    };
    let pipeline = Arg::new(PIPELINE)
        .long(PIPELINE)
        .value_name("PIPELINE")
        .help("Run the passes of `builtin.module(PASS, func.func(PASS, ...), ...)`")
        .action(ArgAction::Append)
        .value_parser(steps::parse_pipeline);
    command.next_help_heading("Passes").args(steps::catalogue().map(pass)).arg(pipeline)
}

/// LLVM's tools also take `-cse` for `--cse`.
fn with_two_dashes(command: &Command, argument: OsString) -> OsString {
    let name = argument.to_str().and_then(|text| text.strip_prefix('-')?.split('=').next());
    let mut long_names = command.get_arguments().filter_map(Arg::get_long).chain(["help", "version"]);
    if long_names.any(|long| Some(long) == name) { OsString::from_iter(["-".into(), argument]) } else { argument }
}

fn steps_in_order(matches: &ArgMatches) -> Vec<Step> {
    let occurrences = |name| {
        let positions = matches.indices_of(name).into_iter().flatten();
        positions.zip(matches.get_many::<Vec<Step>>(name).into_iter().flatten())
    };
    let mut asked: Vec<_> = steps::catalogue().map(|(name, _)| name).chain([PIPELINE]).flat_map(occurrences).collect();
    asked.sort_by_key(|&(position, _)| position);
    asked.into_iter().flat_map(|(_, steps)| steps).copied().collect()
}
