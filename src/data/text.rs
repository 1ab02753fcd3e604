//! Text files as people save them.

use std::borrow::Cow;
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use super::fault::{file_error, quoted};
use crate::Result;
use crate::file::read_at_most;

/// For a file about one photo, or that lists classes or splits.
pub const SMALL_FILE_MIB: u64 = 16;
/// For a file about a whole split.
pub const LARGE_FILE_MIB: u64 = 1024;

/// UTF-8, or UTF-16 with a byte order mark. Other bytes become U+FFFD, which matters only in a name that we use.
pub fn read(path: &Path, most_mib: u64) -> Result<String> {
    let bytes = read_at_most(path, most_mib << 20).map_err(|error| file_error(path, error))?;
    let bytes = bytes.ok_or_else(|| file_error(path, format_args!("such a file may take {most_mib} MiB at most")))?;
    // A large file is not copied unless it has to be changed.
    let text = match encoding_rs::UTF_8.decode(&bytes).0 {
        Cow::Borrowed(text) if text.len() == bytes.len() => String::from_utf8(bytes).expect("it needed no change"),
        text => text.into_owned(),
    };
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// The lines that are not blank, trimmed, each with its number.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// Tells the line of each of a rising series of byte offsets.
pub fn line_counter(text: &str) -> impl FnMut(usize) -> usize {
    let (mut line, mut counted) = (1, 0);
    move |offset| {
        line += text.as_bytes()[counted..offset].iter().filter(|&&byte| byte == b'\n').count();
        counted = offset;
        line
    }
}

/// The same for names that differ only in letter case, or in how an accent or a space is stored, as they do between
/// systems.
pub fn fold(name: &str) -> String {
    name.nfkc().collect::<String>().to_lowercase()
}

pub fn number(text: &str) -> Result<f64, String> {
    let hint =
        if text.contains([',', ';']) { " (decimals take a point, and nothing but spaces parts numbers)" } else { "" };
    let parsed = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    parsed.ok_or_else(|| format!("{} is not a number{hint}", quoted(text)))
}
