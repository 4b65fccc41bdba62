//! YAML to a validated plan. The only user of serde_yaml.

mod plan;
mod suggest;

pub use plan::*;
pub use suggest::did_you_mean;
