//! Reads and writes a model as a safetensors file.

use std::collections::HashMap;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::weights::Weights;
use crate::weights::stored::{check_finite, damaged};
use crate::{Architecture, Error, ImageSize, Model, Result};

/// The newest `format` that this version understands, and the one it writes. A file without that key is format 1.
const FORMAT: u32 = 1;
/// Several times as many as the largest model has.
pub(super) const MAX_TENSORS: usize = 8192;
/// Room for that many tensors, and for the most classes with long names.
const MAX_HEADER_MIB: u64 = 8;

/// What a file says of itself.
#[derive(Debug, Default)]
pub(crate) struct Metadata {
    pub architecture: Option<Architecture>,
    pub names: Option<Vec<String>>,
    pub image_size: Option<ImageSize>,
}

fn check_header_length(file: &[u8]) -> Result<()> {
    // A length that passes the file's end is no limit's business: such a file is damaged, or of another kind.
    let header_bytes = file.first_chunk().map_or(0, |length| u64::from_le_bytes(*length));
    if ((MAX_HEADER_MIB << 20) + 1..file.len() as u64).contains(&header_bytes) {
        return Err(Error::Weights(format!("a safetensors header may take {MAX_HEADER_MIB} MiB at most")));
    }
    Ok(())
}

pub(super) fn read_safetensors(bytes: &[u8]) -> Result<Model> {
    check_header_length(bytes)?;
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    if header.offset_keys().len() > MAX_TENSORS {
        return Err(Error::Weights(format!("weights may have {MAX_TENSORS} tensors at most")));
    }
    let keys = header.metadata().clone().unwrap_or_default();
    // PyTorch's own tools write "pt" under the same key.
    if let Some(format) = keys.get("format").and_then(|format| format.parse::<u32>().ok())
        && format > FORMAT
    {
        return Err(Error::Weights(format!("weights format {format} needs a newer gdfc; this one reads {FORMAT}")));
    }
    let metadata = Metadata {
        architecture: parse_key(&keys, "model", str::parse)?,
        names: parse_key(&keys, "names", |names| serde_json::from_str(names))?,
        image_size: parse_key(&keys, "imgsz", str::parse)?,
    };
    Model::described(Weights::from_safetensors(bytes)?, metadata)
}

fn parse_key<T, E: std::error::Error>(
    keys: &HashMap<String, String>,
    key: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let parsed = keys.get(key).map(|text| parse(text)).transpose();
    parsed.map_err(|error| Error::Weights(format!("metadata `{key}`: {error}")))
}

pub(super) fn write_safetensors(model: &Model) -> Result<Vec<u8>> {
    let failed = |error: &dyn std::error::Error| Error::Weights(format!("cannot write the weights: {error}"));
    let keys = [
        ("format", FORMAT.to_string()),
        ("model", model.architecture().to_string()),
        ("names", serde_json::json!(model.names()).to_string()),
        ("imgsz", model.image_size().to_string()),
    ];
    let stored = model.weights().iter().map(|(name, tensor)| {
        check_finite(name, tensor)?;
        Ok((name, tensor.shape(), narrow(tensor.values())))
    });
    let stored: Vec<_> = stored.collect::<Result<_>>()?;
    let views = stored.iter().map(|(name, shape, (dtype, data))| {
        Ok((name, TensorView::new(*dtype, shape.to_vec(), data).map_err(|error| failed(&error))?))
    });
    let keys = keys.map(|(key, value)| (key.into(), value)).into();
    let mut bytes =
        safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(keys)).map_err(|error| failed(&error))?;
    check_header_length(&bytes)?;
    sort_header(&mut bytes).map_err(|error| failed(&error))?;
    Ok(bytes)
}

/// The library writes the metadata in a random order, and equal models should give equal files.
fn sort_header(file: &mut [u8]) -> serde_json::Result<()> {
    let (length, rest) = file.split_at_mut(size_of::<u64>());
    let header = &mut rest[..u64::from_le(bytemuck::pod_read_unaligned(length)) as usize];
    let mut sorted: serde_json::Value = serde_json::from_slice(header)?;
    sorted.sort_all_objects();
    serde_json::to_writer(header, &sorted)
}

/// The values in the smallest type that holds every one of them exactly.
fn narrow(values: &[f32]) -> (Dtype, Vec<u8>) {
    exactly_as::<f16>(values)
        .map(|data| (Dtype::F16, data))
        .or_else(|| Some((Dtype::BF16, exactly_as::<bf16>(values)?)))
        .unwrap_or_else(|| (Dtype::F32, bytemuck::cast_slice(values).into()))
}

/// Whole slices convert several values an instruction.
fn exactly_as<Half: bytemuck::Pod>(values: &[f32]) -> Option<Vec<u8>>
where
    [Half]: HalfFloatSliceExt,
{
    let (mut data, mut halves, mut back) = (Vec::with_capacity(2 * values.len()), [Half::zeroed(); 256], [0.0; 256]);
    for values in values.chunks(halves.len()) {
        let (halves, back) = (&mut halves[..values.len()], &mut back[..values.len()]);
        halves.convert_from_f32_slice(values);
        halves.convert_to_f32_slice(back);
        (*back == *values).then(|| data.extend_from_slice(bytemuck::cast_slice(halves)))?;
    }
    Some(data)
}
