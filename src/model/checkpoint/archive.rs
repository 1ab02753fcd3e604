//! The zip file that `torch.save` writes: one pickle, and beside it the storages that its tensors are views of.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use safetensors::Dtype;
use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive};

use super::pickle::Object;
use super::{MAX_PATH_BYTES, refuse};
use crate::weights::Tensor;
use crate::weights::stored::widen;
use crate::{Error, Model, Result};

const MAX_PICKLE_BYTES: u64 = 16 << 20;
const MAX_AXES: usize = 8;

pub struct Archive<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    /// The one folder that holds everything, with its slash.
    folder: String,
    storages: HashMap<String, Vec<f32>>,
    /// Entries may overlap and views may repeat a value, so a small file could otherwise claim any amount of memory.
    bytes_left: u64,
    values_left: usize,
}

impl<'a> Archive<'a> {
    /// The archive and its pickle.
    pub fn open(bytes: &'a [u8]) -> Result<(Self, Vec<u8>)> {
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let zip = ZipArchive::with_config(config, Cursor::new(bytes));
        let zip =
            zip.map_err(|error| Error::Weights(format!("not a whole checkpoint; it may be cut off ({error})")))?;
        let folder_of = |name: &str| name.strip_suffix("/data.pkl").map(|folder| format!("{folder}/"));
        let Some(folder) = zip.file_names().flatten().find_map(|name| folder_of(&name)) else {
            refuse!("a zip file, but not a PyTorch checkpoint; if one is inside, unpack it first");
        };
        let values_left = bytes.len().min(Model::MAX_FILE_BYTES as usize / size_of::<f32>());
        let mut archive = Self { zip, folder, storages: HashMap::new(), bytes_left: bytes.len() as u64, values_left };
        if archive.holds("constants.pkl") {
            refuse!("a TorchScript export, which is a program: give the checkpoint that it was exported from");
        }
        if archive.holds("byteorder") && archive.read("byteorder", 16)? != b"little" {
            refuse!("saved on a big-endian machine: load it in PyTorch on this one and save it again");
        }
        let pickle = archive.read("data.pkl", MAX_PICKLE_BYTES)?;
        Ok((archive, pickle))
    }

    /// The values of a pickled tensor or parameter, in row-major order.
    pub fn tensor(&mut self, name: &str, pickled: Object) -> Result<Tensor> {
        let Some(view) = View::of(pickled) else { refuse!("{name:?} is not a plain tensor") };
        let count = view.shape.iter().try_fold(1usize, |count, &side| count.checked_mul(side));
        let Some(values_left) = count.and_then(|count| self.values_left.checked_sub(count)) else {
            refuse!("with {name:?} of shape {:?}, the tensors claim more values than the file can hold", view.shape);
        };
        self.values_left = values_left;
        if !self.storages.contains_key(view.storage) {
            let dtype = match view.storage_class {
                "HalfStorage" => Dtype::F16,
                "BFloat16Storage" => Dtype::BF16,
                "FloatStorage" => Dtype::F32,
                other => refuse!("tensor {name:?} is in a {}, not F16, BF16 or F32", other.escape_debug()),
            };
            let bytes = self.read(&format!("data/{}", view.storage.escape_debug()), Model::MAX_FILE_BYTES)?;
            self.storages.insert(view.storage.into(), widen(name, dtype, &bytes)?);
        }
        let Some(values) = view.gather(&self.storages[view.storage]) else {
            refuse!("tensor {name:?} reaches past the end of its storage");
        };
        Tensor::new(view.shape, values)
    }

    fn holds(&self, name: &str) -> bool {
        self.zip.index_for_name(&format!("{}{name}", self.folder)).is_some()
    }

    fn read(&mut self, name: &str, most: u64) -> Result<Vec<u8>> {
        let damaged = |error: &dyn std::error::Error| Error::Weights(format!("{name} in the checkpoint: {error}"));
        let entry = self.zip.by_name(&format!("{}{name}", self.folder)).map_err(|error| damaged(&error))?;
        let size = entry.compressed_size();
        if size > most {
            refuse!("{name} in the checkpoint may take {most} bytes at most");
        }
        let Some(bytes_left) = self.bytes_left.checked_sub(size) else {
            refuse!("the checkpoint's parts claim more bytes than the file has");
        };
        if entry.compression() != CompressionMethod::Stored {
            refuse!("{name} in the checkpoint is compressed, which torch.save never does");
        }
        self.bytes_left = bytes_left;
        let mut bytes = Vec::with_capacity(size as usize);
        { entry }.read_to_end(&mut bytes).map_err(|error| damaged(&error))?;
        Ok(bytes)
    }
}

/// Where a tensor's values lie in a storage.
struct View<'a> {
    storage: &'a str,
    storage_class: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'a> View<'a> {
    fn of(pickled: Object<'a>) -> Option<Self> {
        let tensor = match pickled.class()? {
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state") => {
                *pickled.arguments()?.elements(4)?.first()?
            }
            _ => pickled,
        };
        tensor.class().filter(|&class| class == ("torch._utils", "_rebuild_tensor_v2"))?;
        // A seventh argument would say that the values are to be negated.
        let [storage, offset, shape, strides, _gradient, _hooks] = tensor.arguments()?.elements(6)?[..] else {
            return None;
        };
        let [_tag, class, key, _device, _length] = storage.persistent_id()?.elements(5)?[..] else { return None };
        let counts = |list: Object| list.elements(MAX_AXES)?.into_iter().map(Object::count).collect::<Option<Vec<_>>>();
        let view = Self {
            storage: key.text().filter(|key| key.len() <= MAX_PATH_BYTES)?,
            storage_class: class.name()?.1,
            offset: offset.count()?,
            shape: counts(shape)?,
            strides: counts(strides)?,
        };
        (view.shape.len() == view.strides.len()).then_some(view)
    }

    fn gather(&self, storage: &[f32]) -> Option<Vec<f32>> {
        if self.shape.contains(&0) {
            return Some(Vec::new());
        }
        let mut axes: Vec<_> = self.shape.iter().copied().zip(self.strides.iter().copied()).collect();
        // The innermost axes that lie side by side are copied as one run: in the usual tensor, all of them.
        let mut run = 1;
        while let Some((side, _)) = axes.pop_if(|&mut (side, stride)| side == 1 || stride == run) {
            run *= side;
        }
        let runs = axes.iter().map(|&(side, _)| side).product();
        let mut values = Vec::with_capacity(runs * run);
        for mut index in 0..runs {
            let mut start = self.offset;
            for &(side, stride) in axes.iter().rev() {
                start = start.checked_add((index % side).checked_mul(stride)?)?;
                index /= side;
            }
            values.extend_from_slice(storage.get(start..)?.get(..run)?);
        }
        Some(values)
    }
}
