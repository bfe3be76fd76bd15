//! What the environment says of the cache.

use std::env;
use std::ffi::OsString;
use std::path::{self, PathBuf};

use etcetera::BaseStrategy;

use super::Store;
use crate::Error;

const SWITCH: &str = "MGPU_CACHE";
const FOLDER: &str = "MGPU_CACHE_DIR";
const SIZE: &str = "MGPU_CACHE_SIZE";
const DEFAULT_SIZE: u64 = 1 << 30;

/// None where the cache is off, or the user has no home.
pub fn store() -> Result<Option<Store>, Error> {
    match variable(SWITCH) {
        Some(value) if value == "off" || value == "0" => return Ok(None),
        Some(value) if value != "on" && value != "1" => return Err(refuse(SWITCH, &value, "`on` or `off`")),
        _ => {}
    }
    let limit = match variable(SIZE) {
        None => DEFAULT_SIZE,
        Some(value) => parse_size::parse_size(value.as_encoded_bytes())
            .map_err(|_| refuse(SIZE, &value, "a size such as `500MB` or `2GiB`"))?,
    };
    let usual = || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("mgpu"));
    // Variants are compiled later, when the working directory may be another.
    let folder = variable(FOLDER).map(PathBuf::from).or_else(usual).and_then(|folder| path::absolute(folder).ok());
    Ok(folder.map(|folder| Store { folder, limit }))
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn refuse(variable: &'static str, value: &OsString, expected: &'static str) -> Error {
    Error::Environment { variable, value: value.to_string_lossy().into_owned(), expected }
}
