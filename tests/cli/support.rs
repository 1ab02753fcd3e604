//! Running the command in a scratch folder, and making its inputs.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use gdfc::graph::BATCH_NORM_EPSILON;
use gdfc::weights::Weights;
use gdfc::{Model, Photo};
use half::{bf16, f16};
use image::{DynamicImage, ImageFormat, RgbImage};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;
use tempfile::TempDir;

/// The shipped model finds one leaf spot in it.
pub const LEAF: &[u8] = include_bytes!("../../samples/drawn-leaf.jpg");

pub fn leaf_pixels() -> RgbImage {
    pixels(&Photo::decode(LEAF).unwrap())
}

pub fn pixels(photo: &Photo) -> RgbImage {
    RgbImage::from_raw(photo.width() as u32, photo.height() as u32, photo.rgb().into()).unwrap()
}

pub fn encode(pixels: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    pixels.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// A PNG in which the shipped model finds nothing.
pub fn blank() -> Vec<u8> {
    encode(RgbImage::from_pixel(40, 30, [114; 3].into()), ImageFormat::Png)
}

/// Tensors by name, as shape and values, to change and save.
pub struct Tensors(pub BTreeMap<String, (Vec<usize>, Vec<f32>)>);

impl Tensors {
    pub fn of(weights: &Weights) -> Self {
        Self(weights.iter().map(|(name, t)| (name.into(), (t.shape().into(), t.values().into()))).collect())
    }

    pub fn shipped() -> Self {
        Self::of(Model::shipped().unwrap().weights())
    }

    pub fn values(&mut self, name: &str) -> &mut [f32] {
        &mut self.0.get_mut(name).unwrap().1
    }

    /// Returns how many there were.
    pub fn fold_batch_norms(&mut self) -> usize {
        let layers = self.0.keys().filter_map(|name| name.strip_suffix(".conv.weight"));
        let layers: Vec<_> =
            layers.filter(|l| self.0.contains_key(&format!("{l}.bn.bias"))).map(String::from).collect();
        for layer in &layers {
            let [gain, mut bias, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
                .map(|part| self.0.remove(&format!("{layer}.bn.{part}")).unwrap().1);
            let filters = self.values(&format!("{layer}.conv.weight"));
            for (channel, filter) in filters.chunks_mut(filters.len() / gain.len()).enumerate() {
                let scale = gain[channel] / (variance[channel] + BATCH_NORM_EPSILON).sqrt();
                filter.iter_mut().for_each(|weight| *weight *= scale);
                bias[channel] -= mean[channel] * scale;
            }
            self.0.insert(format!("{layer}.conv.bias"), (vec![bias.len()], bias));
        }
        layers.len()
    }

    pub fn save(&self, dtype: Dtype, metadata: &[(&str, &str)]) -> Vec<u8> {
        let bytes = |values: &[f32]| -> Vec<u8> {
            match dtype {
                Dtype::F16 => values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect(),
                Dtype::BF16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()).collect(),
                _ => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            }
        };
        let stored: Vec<_> = self.0.iter().map(|(name, (shape, values))| (name, shape, bytes(values))).collect();
        let views =
            stored.iter().map(|(name, shape, data)| (name, TensorView::new(dtype, shape.to_vec(), data).unwrap()));
        let metadata: HashMap<_, _> = metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        safetensors::serialize(views, Some(metadata).filter(|keys| !keys.is_empty())).unwrap()
    }
}

/// A working folder that is deleted afterwards.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn with(files: &[(&str, &[u8])]) -> Self {
        let scratch = Self(TempDir::new().unwrap());
        for (name, bytes) in files {
            fs::create_dir_all(scratch.path(name).parent().unwrap()).unwrap();
            fs::write(scratch.path(name), bytes).unwrap();
        }
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Every file in it, hidden ones too, by name.
    pub fn files(&self) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.0.path()).sort_by_file_name().into_iter().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().is_file());
        files.map(|file| file.relative_path().to_string_lossy().into()).collect()
    }

    /// `gdfc` with arguments that are set apart by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gdfc"));
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    pub fn run_into_closed_pipe(&self, arguments: &str) -> Run {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        Run::of(self.command(arguments).stdout(writer))
    }

    pub fn predict(&self, arguments: &str) -> Run {
        self.run(&format!("predict --device cpu {arguments}"))
    }
}

#[derive(Debug)]
pub struct Run {
    status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { status: status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    /// Standard error holds this text exactly once.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert_eq!(self.stderr.matches(text).count(), 1, "{text:?} in {self:#?}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn images(&self) -> Vec<String> {
        self.json_lines().iter().map(|line| line["image"].as_str().unwrap().into()).collect()
    }
}

pub fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[track_caller]
pub fn assert_near(found: &[f64], expected: &[f64], tolerance: f64) {
    let near = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(near, "{found:?} is not within {tolerance} of {expected:?}");
}
