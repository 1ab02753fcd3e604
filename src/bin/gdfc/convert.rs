//! `gdfc convert`: a checkpoint as safetensors.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::json;

use crate::files::{create_folder, is_same_file, write_together};
use crate::options::{WrongUsage, load_weights};
use crate::terminal;

/// Extensions that promise another format of model.
const OTHER_FORMATS: [&str; 8] = ["onnx", "engine", "trt", "plan", "pt", "pth", "torchscript", "tflite"];

/// Turn an Ultralytics YOLO11 or YOLOv8 checkpoint into safetensors, with its class names and image size
#[derive(Args)]
#[command(after_help = "Example:\n  gdfc convert best.pt best.safetensors")]
pub struct Convert {
    /// A .pt file, or any other that --weights takes
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The safetensors file to write
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// Replace OUT if it exists. IN is never replaced
    #[arg(long)]
    overwrite: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let Self { input, output, overwrite, json } = self;
        let extension = output.extension().unwrap_or_default();
        if let Some(other) = OTHER_FORMATS.iter().find(|other| extension.eq_ignore_ascii_case(other)) {
            bail!(WrongUsage(format!("convert writes only safetensors, not .{other}: end OUT with .safetensors")));
        }
        let model = load_weights(Some(&input))?;
        // First, since a path such as `new/../best.pt` leads nowhere until then, and would pass the checks below.
        output.parent().map(create_folder).transpose()?;
        let is_input = is_same_file(&input, &output);
        ensure!(!is_input, WrongUsage(format!("{} is the file being read: choose another OUT", output.display())));
        let is_free = overwrite || output.symlink_metadata().is_err();
        ensure!(is_free, "{} exists already: choose another OUT, or add --overwrite", output.display());

        write_together([(output.clone(), model.to_safetensors()?)], overwrite)?;
        let (architecture, classes, size) = (model.architecture(), model.names().len(), model.image_size());
        terminal::note(format_args!("wrote {}: {architecture}, {classes} classes, imgsz {size}", output.display()));
        if json {
            terminal::print_json(&json!({
                "file": output.to_string_lossy(),
                "model": architecture.to_string(),
                "names": model.names(),
                "imgsz": [size.height(), size.width()],
            }))?;
        }
        Ok(())
    }
}
