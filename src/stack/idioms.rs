//! How source in each language can cheat its tests.

pub(super) trait Idioms {}

impl Idioms for super::make::Make {}
impl Idioms for super::sh::Sh {}
