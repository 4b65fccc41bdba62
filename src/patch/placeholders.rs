//! Puts a placeholder where a patch holds a secret's value, so that it can be stored and shown.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::error::{Problem, Result};
use crate::secrets::Secrets;
use crate::workspace::{Blob, Patch};

/// The patch with placeholders, and the variables that they stand for. A value that a file held
/// before, there or under the name that it was moved from, is the repository's and stays.
pub fn conceal(patch: &Patch, baseline: &Path, secrets: &Secrets) -> Result<(Patch, Vec<String>)> {
    let (mut patch, mut variables) = (patch.clone(), BTreeSet::new());
    if secrets.longest() == 0 {
        return Ok((patch, Vec::new()));
    }
    let held_by = |blob: &Option<Blob>| -> Result<Vec<String>> {
        Ok(secrets.found_in(&blob.as_ref().map(Blob::read).transpose()?.unwrap_or_default()))
    };
    let mut moved = Vec::new();
    for deleted in patch.files.iter().filter(|file| file.after.is_none()) {
        moved.extend(held_by(&deleted.before)?);
    }
    for file in &mut patch.files {
        let Some(after) = &file.after else { continue };
        let content = after.read()?;
        let mut leaked = secrets.found_in(&content);
        if !leaked.is_empty() {
            let held = if file.before.is_some() { held_by(&file.before)? } else { moved.clone() };
            leaked.retain(|variable| !held.contains(variable));
        }
        if !leaked.is_empty() {
            file.after = Some(after.with_bytes(replaced(content, &leaked, secrets)));
        }
        let (old_folder, new_part) = split_at_new(&file.path, baseline);
        let named = secrets.found_in(&new_part);
        if !named.is_empty() {
            file.path = old_folder.join(OsString::from_vec(replaced(new_part, &named, secrets)));
        }
        variables.extend(leaked.into_iter().chain(named));
    }
    patch.files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok((patch, variables.into_iter().collect()))
}

/// Undoes [`conceal`], with the values that the variables have now.
pub fn reveal(mut patch: Patch, variables: &[String]) -> Result<Patch> {
    for variable in variables {
        let placeholder = placeholder(variable);
        let value = || {
            value_of(variable).ok_or_else(|| {
                Problem::new(format!("the patch holds the value of ${variable}, which is not set"))
                    .help(format!("export {variable}"))
            })
        };
        for file in &mut patch.files {
            let Some(after) = &file.after else { continue };
            let (content, path) = (after.read()?, file.path.as_os_str().as_bytes());
            if content.contains_str(&placeholder) {
                file.after = Some(after.with_bytes(content.replace(&placeholder, value()?)));
            }
            if path.contains_str(&placeholder) {
                file.path = OsString::from_vec(path.replace(&placeholder, value()?)).into();
            }
        }
    }
    patch.files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(patch)
}

fn placeholder(variable: &str) -> String {
    format!("[redacted:{variable}]")
}

fn value_of(variable: &str) -> Option<Vec<u8>> {
    std::env::var_os(variable).map(|value| value.as_bytes().trim_ascii().to_vec()).filter(|it| !it.is_empty())
}

fn replaced(mut bytes: Vec<u8>, variables: &[String], secrets: &Secrets) -> Vec<u8> {
    let mut values: Vec<_> = variables.iter().filter_map(|name| Some((name, value_of(name)?))).collect();
    // Longest first, in case one holds another.
    values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    for (variable, value) in values {
        bytes = bytes.replace(value, placeholder(variable));
    }
    // A value in another spelling, such as JSON's, cannot be put back, but must not stay either.
    let remains = secrets.found_in(&bytes).iter().any(|variable| variables.contains(variable));
    if remains { secrets.mask(&bytes) } else { bytes }
}

/// The start of `path` that the baseline has, and the rest.
fn split_at_new(path: &Path, baseline: &Path) -> (PathBuf, Vec<u8>) {
    let old = path.ancestors().find(|start| baseline.join(start).symlink_metadata().is_ok());
    let old = old.unwrap_or(Path::new(""));
    (old.into(), path.strip_prefix(old).unwrap_or(path).as_os_str().as_bytes().into())
}
