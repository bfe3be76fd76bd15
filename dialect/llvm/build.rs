use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Those of mlir-sys and tblgen. Each runs `bin/llvm-config` under its prefix, or else the one on `PATH`.
const PREFIXES: [&str; 2] = ["MLIR_SYS_220_PREFIX", "TABLEGEN_220_PREFIX"];
const PACKAGES: &str =
    "build-essential libmlir-22-dev llvm-22-dev libpolly-22-dev libclang-22-dev libzstd-dev zlib1g-dev";

fn main() {
    for variable in PREFIXES {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    for variable in PREFIXES {
        let (program, remedy) = match env::var_os(variable) {
            Some(prefix) => (
                Path::new(&prefix).join("bin/llvm-config"),
                format!("set {} to its prefix (/usr/lib/llvm-22)", PREFIXES.join(" and ")),
            ),
            None => ("llvm-config".into(), "put it first on PATH (`export PATH=/usr/lib/llvm-22/bin:$PATH`)".into()),
        };
        if let Err(problem) = check(&program) {
            println!(
                "cargo::error=mgpu needs LLVM 22 with MLIR, but `{}` {problem}. Install it (on Debian: \
                 `apt-get install {PACKAGES}`), and {remedy}.",
                program.display()
            );
            return;
        }
    }
}

fn check(program: &Path) -> Result<(), String> {
    let ask = |question: &str| match Command::new(program).args(question.split(' ')).output() {
        Ok(answer) if answer.status.success() => Ok(String::from_utf8_lossy(&answer.stdout).trim().to_owned()),
        Ok(answer) => Err(format!("fails on {question} ({})", answer.status)),
        Err(error) => Err(format!("cannot be run: {error}")),
    };
    let version = ask("--version")?;
    if !version.starts_with("22.") {
        return Err(format!("is of version {}", version.escape_debug()));
    }
    let header = PathBuf::from(ask("--includedir")?).join("mlir-c/IR.h");
    if !header.exists() {
        return Err(format!("comes without MLIR: there is no {}", header.display()));
    }
    // It fails on a missing library, such as Polly's, which Debian packs apart.
    ask("--link-static --libnames").map(drop)
}
