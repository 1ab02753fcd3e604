//! Reading a file whose size nobody vouches for.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// `None` if it has more than `most` bytes. A pipe or a device has no length to check, and is read only that far.
pub fn read_at_most(path: &Path, most: u64) -> io::Result<Option<Vec<u8>>> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    if length > most {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length as usize)?;
    file.take(most + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= most).then_some(bytes))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused_and_one_of_just_the_limit_is_read() {
        assert_eq!(read_at_most(Path::new("/dev/zero"), 100).unwrap(), None);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "abc").unwrap();
        assert_eq!([2, 3].map(|most| read_at_most(file.path(), most).unwrap()), [None, Some(b"abc".into())]);
    }
}
