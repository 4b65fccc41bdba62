//! Where a trial's work went: a part of its result.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub commit: String,
    pub branch: String,
    /// Without credentials.
    pub remote: String,
}
