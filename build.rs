//! Compiles `kernels/*.cu` into fat binaries for the library to embed. It never downloads: without nvcc it warns, and
//! the crate builds with its CPU path alone. `kernels/train/*.cu` join them with the `train` feature.
//!
//! `GDFC_CUDA_ARCHS` lists the architectures, such as `87` or `75,80,90a`, or is `none`.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

/// The `80` kernels also serve 8.6 to 8.9 and, as PTX, every later card.
const DEFAULT_ARCHS: &str = "75,80,90a";
const LOCAL_TOOLS: &str = ".tools/cuda";
const TRAINING_FOLDER: &str = "train/";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

macro_rules! kernel_constants {
    ($($(#[$doc:meta])* $name:ident = $value:literal;)*) => {
        const CONSTANTS: &[(&str, usize)] = &[$((stringify!($name), $value)),*];
    };
}

macro_rules! kernel_variants {
    ($($(#[$doc:meta])* $name:ident: $width:literal = [$([$($value:literal),*]),* $(,)?];)*) => {
        const VARIANTS: &[(&str, &[&str])] = &[$((stringify!($name), &[$(stringify!($($value),*)),*])),*];
    };
}

macro_rules! kernel_structs {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* })*) => {
        const STRUCTS: &[(&str, &[(&str, &str)])] =
            &[$((stringify!($name), &[$((stringify!($kind), stringify!($field))),*])),*];
    };
}

/// Stands in for the constants or variants of a file that has none.
mod nothing {
    pub const CONSTANTS: &[(&str, usize)] = &[];
    pub const VARIANTS: &[(&str, &[&str])] = &[];
}

/// A file of parameters as C++.
macro_rules! header {
    ($($path:expr),*) => {{
        mod stated {
            #[allow(unused_imports)]
            pub use crate::nothing::*;
            include!(concat!($($path),*));
            pub fn header() -> String {
                crate::params_header(CONSTANTS, VARIANTS, STRUCTS)
            }
        }
        stated::header()
    }};
}

/// Each becomes `params/NAME.cuh`, and only the kernels that include it depend on it.
macro_rules! training_headers {
    ($($name:literal),*) => { [$(($name, header!("src/cuda/train/params/", $name, ".rs"))),*] };
}

fn main() -> Result<()> {
    for variable in ["GDFC_CUDA_ARCHS", "NVCC", "CUDA_HOME"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    println!("cargo::rerun-if-changed=kernels");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let setting = env::var("GDFC_CUDA_ARCHS").unwrap_or(DEFAULT_ARCHS.into());
    let mut archs: Vec<_> = setting.split(',').map(str::trim).filter(|&arch| arch != "none").collect();

    let (mut modules, mut version) = (Vec::new(), (0, 0));
    match find_nvcc().filter(|_| !archs.is_empty()) {
        Some(nvcc) => (version, modules) = compile_all(&nvcc, &archs, &out)?,
        None if archs.is_empty() => {}
        None => {
            println!("cargo::warning=no nvcc found, so this build is CPU-only; scripts/install-tools gets one");
            // That script touches this file once the compiler is in place.
            println!("cargo::rerun-if-changed=build.rs");
            println!("cargo::rerun-if-env-changed=PATH");
            archs.clear();
        }
    }

    let mut code = format!("pub const ARCHITECTURES: &[&str] = &{archs:?};\n");
    writeln!(code, "pub const TOOLKIT_VERSION: (u32, u32) = {version:?};")?;
    // Tuning results hold with and without the training kernels.
    let tuned = modules.iter().filter(|name| !name.starts_with(TRAINING_FOLDER));
    let stamps = tuned.map(|name| fs::read(out.join(format!("{name}.stamp"))));
    writeln!(code, "pub const STAMP: &[u8] = &{:?};", stamps.collect::<std::io::Result<Vec<_>>>()?.concat())?;
    writeln!(code, "pub static MODULES: &[(&str, &Aligned<[u8]>)] = &[")?;
    for name in modules {
        writeln!(code, "({name:?}, &Aligned(*include_bytes!({:?}))),", out.join(format!("{name}.fatbin")))?;
    }
    Ok(fs::write(out.join("images.rs"), code + "];\n")?)
}

fn find_nvcc() -> Option<PathBuf> {
    let name = format!("nvcc{}", env::consts::EXE_SUFFIX);
    let path = env::var_os("PATH").unwrap_or_default();
    let homes = env::var_os("CUDA_HOME").into_iter().chain(["/usr/local/cuda".into(), LOCAL_TOOLS.into()]);
    let folders = env::split_paths(&path).chain(homes.map(|home| Path::new(&home).join("bin")));
    env::var_os("NVCC").map(PathBuf::from).or_else(|| folders.map(|folder| folder.join(&name)).find(|f| f.is_file()))
}

/// Returns the toolkit's version and the modules' names.
fn compile_all(nvcc: &Path, archs: &[&str], out: &Path) -> Result<((u32, u32), Vec<String>)> {
    let banner = run(Command::new(nvcc).arg("--version"))?;
    let release = banner.split("release ").nth(1).and_then(|rest| rest.split(',').next()?.split_once('.'));
    let (major, minor) = release.ok_or("nvcc --version names no release")?;

    let header = header!("src/cuda/params.rs");
    fs::write(out.join("params.cuh"), &header)?;
    [TRAINING_FOLDER, "params"].iter().try_for_each(|folder| fs::create_dir_all(out.join(folder)))?;
    for (name, header) in training_headers!(
        "arrays",
        "attention",
        "collage",
        "common",
        "conv",
        "depthwise",
        "elementwise",
        "max_pool",
        "norm",
        "sample",
        "score",
        "sums",
        "update"
    ) {
        fs::write(out.join(format!("params/{name}.cuh")), format!("#pragma once\n{header}"))?;
    }
    let mut flags: Vec<_> = ["-fatbin", "-std=c++17", "-O3", "-lineinfo", "-Ikernels"].map(String::from).into();
    flags.push(format!("-I{}", out.display()));
    flags.extend(archs.iter().map(|arch| format!("-gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]")));

    let mut names = Vec::new();
    for folder in [""].into_iter().chain(env::var_os("CARGO_FEATURE_TRAIN").map(|_| TRAINING_FOLDER)) {
        for entry in fs::read_dir(Path::new("kernels").join(folder))? {
            let file = entry?.file_name();
            names.extend(file.to_str().and_then(|file| file.strip_suffix(".cu")).map(|name| format!("{folder}{name}")));
        }
    }
    names.sort();
    let queue = Mutex::new(names.iter());
    let work = || -> Result<()> {
        while let Some(name) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            let source = PathBuf::from(format!("kernels/{name}.cu"));
            let mut inputs = DefaultHasher::new();
            (&banner, &flags, with_used_params(with_includes(&source, out)?, &header)).hash(&mut inputs);
            let (stamp, stamp_file) = (inputs.finish().to_le_bytes(), out.join(format!("{name}.stamp")));
            if fs::read(&stamp_file).is_ok_and(|old| old == stamp) {
                continue;
            }
            // Or an interrupted compilation, and undoing the edit, would leave the old stamp on another binary.
            fs::write(&stamp_file, "")?;
            run(Command::new(nvcc).args(&flags).arg(source).arg("-o").arg(out.join(format!("{name}.fatbin"))))?;
            fs::write(stamp_file, stamp)?;
        }
        Ok(())
    };
    let jobs: usize = env::var("NUM_JOBS")?.parse()?;
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a compiler thread panicked")?)
    })?;
    Ok(((major.parse()?, minor.parse()?), names))
}

/// Kernels name their headers from the `kernels` folder, and those made here from `out`.
fn with_includes(source: &Path, out: &Path) -> Result<String> {
    let text = fs::read_to_string(source)?;
    let includes = text.lines().filter_map(|line| line.strip_prefix("#include \"")?.strip_suffix('"'));
    let folder = |include: &str| if include.starts_with("params/") { out } else { Path::new("kernels") };
    let included = includes.map(|include| with_includes(&folder(include).join(include), out));
    Ok(included.collect::<Result<String>>()? + &text)
}

/// Adds the header's lines whose names the text has, so that a new or changed struct recompiles only its users. A line
/// can name only those before it.
fn with_used_params(text: String, header: &str) -> String {
    header.lines().rev().fold(text, |text, line| {
        let name = line.split([' ', '(']).find(|word| word.starts_with(char::is_uppercase));
        if name.is_none_or(|name| text.contains(name)) { text + line } else { text }
    })
}

fn params_header(
    constants: &[(&str, usize)],
    variants: &[(&str, &[&str])],
    structs: &[(&str, &[(&str, &str)])],
) -> String {
    let constants = constants.iter().map(|(name, value)| format!("constexpr int {name} = {value};\n"));
    let variants = variants.iter().map(|(name, rows)| {
        format!("#define FOR_EACH_{name}(X) {}\n", rows.iter().map(|row| format!("X({row}) ")).collect::<String>())
    });
    let structs = structs.iter().map(|(name, fields)| {
        format!(
            "struct {name} {{ {}}};\n",
            fields.iter().map(|(kind, field)| format!("{kind} {field}; ")).collect::<String>()
        )
    });
    constants.chain(variants).chain(structs).collect()
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        return Err(format!("{command:?} failed").into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
