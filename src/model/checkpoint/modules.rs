//! A pickled PyTorch model as a flat list of its modules.

use super::pickle::Object;
use super::{MAX_PATH_BYTES, MAX_TENSORS, refuse};
use crate::Result;

// With these limits the walk is short whatever the pickle shares, and a cycle ends at the longest path.
const MAX_MODULES: usize = 4096;
const MAX_ATTRIBUTES: usize = 256;

pub struct Module<'a> {
    /// Such as `model.2.cv1`. The whole model's is empty.
    pub path: String,
    /// The Python module that defines the class.
    pub package: &'a str,
    pub class: &'a str,
    pub attributes: Object<'a>,
    pub is_leaf: bool,
}

impl<'a> Module<'a> {
    /// Parents come before their children. A module that is used in two places is listed twice.
    pub fn list(model: Object<'a>) -> Result<Vec<Self>> {
        let mut modules = vec![Self::new(String::new(), model)?];
        let mut next = 0;
        while let Some(parent) = modules.get(next) {
            for (path, child) in parent.members("_modules")? {
                modules.push(Self::new(path, child)?);
            }
            if modules.len() > MAX_MODULES {
                refuse!("a checkpoint's model may have {MAX_MODULES} modules at most");
            }
            next += 1;
        }
        Ok(modules)
    }

    /// Every parameter and buffer by name, as `state_dict` would give them.
    pub fn tensors(modules: &[Self]) -> Result<Vec<(String, Object<'a>)>> {
        let mut tensors = Vec::new();
        for module in modules {
            tensors.extend(module.members("_parameters")?);
            tensors.extend(module.members("_buffers")?);
            if tensors.len() > MAX_TENSORS {
                refuse!("a checkpoint's model may have {MAX_TENSORS} tensors at most");
            }
        }
        Ok(tensors)
    }

    fn new(path: String, attributes: Object<'a>) -> Result<Self> {
        let Some((package, class)) = attributes.class() else { refuse!("{path:?} is not a PyTorch module") };
        if attributes.entries().len() > MAX_ATTRIBUTES {
            refuse!("module {path:?} may have {MAX_ATTRIBUTES} attributes at most");
        }
        let is_leaf = attributes.get("_modules").is_none_or(|children| children.entries().len() == 0);
        Ok(Self { path, package, class, attributes, is_leaf })
    }

    /// The entries of one of PyTorch's tables, each under its full path.
    fn members(&self, table: &str) -> Result<Vec<(String, Object<'a>)>> {
        let Some(entries) = self.attributes.get(table).map(Object::entries) else { return Ok(Vec::new()) };
        if entries.len() > MAX_ATTRIBUTES {
            refuse!("module {:?} may have {MAX_ATTRIBUTES} entries in {table} at most", self.path);
        }
        let dot = if self.path.is_empty() { "" } else { "." };
        let members = entries.filter_map(|(key, member)| Some((key, member.present()?))).map(|(key, member)| {
            let Some(key) = key.text().filter(|key| self.path.len() + key.len() < MAX_PATH_BYTES) else {
                refuse!("a path under {:?} is not text of at most {MAX_PATH_BYTES} bytes", self.path);
            };
            // Errors quote it, and no real one needs escaping.
            Ok((format!("{}{dot}{}", self.path, key.escape_debug()), member))
        });
        members.collect()
    }
}
