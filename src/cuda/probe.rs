//! What driver and cards this machine has, and whether our kernels can run on them.

use super::images;
use crate::{Error, Result};

/// The oldest CUDA whose driver has every function that we call, apart from those of dependent launch.
const OLDEST_DRIVER: u32 = 12;
const OLDEST_CARD: (u32, u32) = (7, 5);

/// The NVIDIA driver and the cards that it sees.
#[derive(Clone, Debug)]
pub struct Driver {
    /// The newest CUDA that it supports, as major and minor.
    pub cuda_version: (u32, u32),
    pub cards: Vec<Card>,
}

#[derive(Clone, Debug)]
pub struct Card {
    /// The `N` of `cuda:N`.
    pub ordinal: usize,
    pub name: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    pub multiprocessors: usize,
    pub memory_bytes: usize,
    /// The most that one block may ask for.
    pub shared_bytes_per_block: usize,
}

impl Card {
    #[cfg(test)]
    pub(super) fn h100() -> Self {
        Self {
            ordinal: 0,
            name: "H100".into(),
            compute_capability: (9, 0),
            multiprocessors: 132,
            memory_bytes: 80 << 30,
            shared_bytes_per_block: 227 << 10,
        }
    }

    /// The test suite's stand-in driver computes right results, but its times mean nothing.
    pub fn is_simulated(&self) -> bool {
        self.name.contains("simulator")
    }

    /// Whether it is a Hopper card, and this build has the kernels that only those run.
    pub(super) fn has_wgmma(&self) -> bool {
        self.compute_capability == (9, 0) && images::ARCHITECTURES.contains(&"90a")
    }
}

/// The architectures of this build's kernels, such as `75` and `90a`. Empty if it was built without nvcc.
pub fn compiled_architectures() -> Vec<&'static str> {
    images::ARCHITECTURES.to_vec()
}

/// Fails if there is no driver, or one too old to ask.
pub fn driver() -> Result<Driver> {
    let missing = || unavailable("no NVIDIA driver is installed (libcuda was not found)".into());
    let cuda_version = super::driver::version().ok_or_else(missing)?;
    check_driver(cuda_version, OLDEST_DRIVER)?;
    Ok(Driver { cuda_version, cards: super::driver::cards()? })
}

/// The card of this number, or why our kernels cannot run on it.
pub fn usable_card(ordinal: usize) -> Result<Card> {
    let driver = driver()?;
    let card = driver.cards.get(ordinal).ok_or_else(|| match driver.cards.len() {
        0 => unavailable("the NVIDIA driver sees no card".into()),
        count => unavailable(format!("there is no cuda:{ordinal}; the last card is cuda:{}", count - 1)),
    })?;
    let (name, (major, minor)) = (&card.name, card.compute_capability);
    if card.compute_capability < OLDEST_CARD {
        return Err(unavailable(format!(
            "{name} has compute capability {major}.{minor}; the kernels need 7.5 or later"
        )));
    }
    if images::ARCHITECTURES.is_empty() {
        return Err(unavailable(
            "this build has no CUDA kernels: run scripts/install-tools to get nvcc, then build again".into(),
        ));
    }
    check_driver(driver.cuda_version, images::TOOLKIT_VERSION.0)?;
    if !images::ARCHITECTURES.iter().any(|architecture| serves(architecture, 10 * major + minor)) {
        return Err(unavailable(format!(
            "this build has kernels for {}, but none for {name}: build again with GDFC_CUDA_ARCHS={major}{minor}",
            images::ARCHITECTURES.join(", ")
        )));
    }
    // A driver runs machine code from any toolkit of its major version, but compiles only PTX that is no newer than
    // itself.
    let toolkit = images::TOOLKIT_VERSION;
    if driver.cuda_version < toolkit
        && !images::ARCHITECTURES.iter().any(|built| serves_natively(built, 10 * major + minor))
    {
        return Err(unavailable(format!(
            "the NVIDIA driver is older than this build's CUDA {}.{}, so it cannot compile the kernels for {name}: \
             update it, or build again with GDFC_CUDA_ARCHS={major}{minor}",
            toolkit.0, toolkit.1
        )));
    }
    Ok(card.clone())
}

/// The lowest-numbered card that works, or why the first does not.
pub fn first_usable_card() -> Result<Card> {
    let others = 1..driver()?.cards.len();
    usable_card(0).or_else(|why| others.into_iter().find_map(|ordinal| usable_card(ordinal).ok()).ok_or(why))
}

/// Whether this card runs kernels that were built for Hopper or later, on a driver that can overlap them in a graph.
pub(super) fn supports_dependent_launch(card: &Card) -> bool {
    let capability = 10 * card.compute_capability.0 + card.compute_capability.1;
    let waits = |architecture: &&str| serves(architecture, capability) && !serves(architecture, 89);
    images::ARCHITECTURES.iter().any(waits) && super::driver::version() >= Some((12, 3))
}

fn check_driver((major, minor): (u32, u32), needed: u32) -> Result<()> {
    if major >= needed {
        return Ok(());
    }
    let needed = needed.max(images::TOOLKIT_VERSION.0);
    let other_cure = if major >= OLDEST_DRIVER { format!(", or build with nvcc {major}") } else { String::new() };
    Err(unavailable(format!(
        "the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and this build needs {needed}.0; \
         update it{other_cure}"
    )))
}

/// Kernels run on their own architecture and, as PTX, on later ones, unless a letter ties them to one.
fn serves(architecture: &str, capability: u32) -> bool {
    let number = architecture.trim_end_matches(char::is_alphabetic);
    number.parse().is_ok_and(|own: u32| own == capability || (own < capability && number == architecture))
}

/// Machine code serves the later cards of its major version, but for the Orin, as Tegra chips need their own.
fn serves_natively(architecture: &str, capability: u32) -> bool {
    let own = architecture.trim_end_matches(char::is_alphabetic).parse::<u32>();
    serves(architecture, capability)
        && own.is_ok_and(|own| own == capability || (own / 10 == capability / 10 && capability != 87))
}

fn unavailable(why: String) -> Error {
    Error::CudaUnavailable(why)
}

#[cfg(test)]
mod tests {
    use super::{serves, serves_natively};

    #[test]
    fn kernels_serve_later_cards_unless_tied_to_one() {
        assert!(serves("80", 80) && serves("80", 87) && serves("80", 120) && serves("90a", 90));
        assert!(!serves("80", 75) && !serves("90a", 100) && !serves("90a", 89));
        assert!(
            serves_natively("80", 89)
                && serves_natively("90a", 90)
                && !serves_natively("80", 87)
                && !serves_natively("80", 120)
        );
    }
}
