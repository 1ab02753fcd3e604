//! What the compiler made of the kernels, for every architecture of this build.

use std::process::Command;

const TRAINS: bool = cfg!(feature = "train");

/// Each kernel's name and its part of `cuobjdump`'s listing, once an architecture.
fn dump(file: &str, option: &str) -> Vec<(String, String)> {
    let output = Command::new("cuobjdump").arg(option).arg(format!("{}/{file}.fatbin", env!("OUT_DIR"))).output();
    let listing = String::from_utf8(output.expect("cuobjdump is on the PATH").stdout).unwrap();
    let name = |part: &str| part.trim_start_matches([' ', ':']).split([':', '\n']).next().unwrap().to_string();
    listing.split("Function").skip(1).map(|part| (name(part), part.to_string())).collect()
}

#[test]
#[ignore = "needs nvcc and cuobjdump: run scripts/test"]
fn matrix_products_run_on_tensor_cores() {
    let training = ["train/conv", "train/conv_filter_gradient", "train/attention"].into_iter().filter(|_| TRAINS);
    for file in ["conv_implicit_gemm", "conv_chain", "attention", "dysample"].into_iter().chain(training) {
        let mut kernels = dump(file, "-sass");
        kernels.retain(|(name, _)| name != "pack_filter" && name != "attention_notes");
        assert!(kernels.len() >= gdfc::cuda::compiled_architectures().len().max(1), "{file}");
        kernels.iter().for_each(|(name, code)| assert!(code.contains("HMMA") || code.contains("HGMMA"), "{name}"));
    }
}

#[test]
#[ignore = "needs nvcc and cuobjdump: run scripts/test"]
fn no_kernel_spills() {
    let files = |folder: &'static str| {
        let sources = std::fs::read_dir(format!("{}/kernels/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        sources.filter_map(move |entry| {
            Some(format!("{folder}{}", entry.unwrap().file_name().to_str()?.strip_suffix(".cu")?))
        })
    };
    let all = files("").chain(files("train/").filter(|_| TRAINS));
    let kernels: Vec<_> = all.flat_map(|file| dump(&file, "-res-usage")).collect();
    assert_eq!(kernels.iter().any(|(name, _)| name == "norm_gradient"), TRAINS);
    let spilling: Vec<_> =
        kernels.iter().filter(|(_, usage)| !usage.contains("STACK:0 ") || !usage.contains("LOCAL:0 ")).collect();
    assert!(kernels.len() > 20 && spilling.is_empty(), "of {}: {spilling:#?}", kernels.len());
}
