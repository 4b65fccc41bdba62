//! The facts' types, and facts to verdict. No I/O.

mod agent_facts;
mod result;

pub use agent_facts::*;
pub use result::*;
