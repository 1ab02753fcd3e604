//! Memory for a whole photo.

use image::RgbImage;

/// A black picture, in huge pages where it is large enough and the system gives them on request. Faulting in a
/// 12-megapixel photo 4 KiB at a time takes as long as decoding it.
pub fn blank(width: usize, height: usize) -> RgbImage {
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
    let mut pixels = RgbImage::new(width as u32, height as u32);
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(&mut pixels);
    pixels
}

#[cfg(target_os = "linux")]
fn ask_for_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let lead = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let length = bytes.len().saturating_sub(lead) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range is whole pages within `bytes`, and this advice changes no content. A refusal is harmless.
        unsafe { libc::madvise(bytes[lead..].as_mut_ptr().cast(), length, libc::MADV_HUGEPAGE) };
    }
}
